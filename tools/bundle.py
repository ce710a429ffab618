"""Build the bundled model: python -m tools.bundle SPEECH/train/recordings.tsv SOUNDS MORE

MORE holds the three further corpora that docs/model-card.md lists, each in a subdirectory,
and in `music` the tracks that train only the detector.
"""

import logging
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

import superfactor as sf
from superfactor.system.loading import BUNDLED_PATH
from tools.sounds import select_sounds

#: One-second words are joined into recordings of this many, and a speaker gets at most this many.
WORDS_PER_RECORDING, MAX_SPEAKER_RECORDINGS = 10, 6


def read_librispeech(directory):
    """Yield one recording for each speaker of train-clean-100, with the ids that `train` uses."""
    lines = next(directory.rglob("SPEAKERS.TXT")).read_text().splitlines()
    genders = {line.split()[0]: line.split()[2].lower() for line in lines if line[0] != ";"}
    for file in sorted(directory.rglob("*.flac")):
        speaker, chapter, _ = file.stem.split("-")
        labels = {"speaker": f"ls{speaker}", "session": f"ls{speaker}-{chapter}"}
        labels |= {"gender": genders[speaker], "source": "librispeech"}
        yield sf.Recording(f"ls100-{file.stem}", file, labels=labels)


def read_word_corpus(directory):
    """Yield concatenations of the files named SPEAKER_... Each speaker has one session."""
    files_by_speaker = defaultdict(list)
    for file in sorted(directory.rglob("*_*_*.wav")):
        files_by_speaker[f"{directory.name}-{file.name.partition('_')[0]}"].append(file)
    for speaker, files in files_by_speaker.items():
        files = np.random.default_rng(0).permutation(files)[
            : WORDS_PER_RECORDING * MAX_SPEAKER_RECORDINGS
        ]
        for index, batch in enumerate(np.array_split(files, -(-len(files) // WORDS_PER_RECORDING))):
            samples = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in batch])
            labels = {"speaker": speaker, "session": speaker, "source": directory.name}
            if len(batch) >= WORDS_PER_RECORDING // 2:
                yield sf.Recording(f"{speaker}-{index}", sf.Audio(samples, 16000), labels=labels)


def build_corpus(data, extra_directory):
    extra_recordings = [
        *read_librispeech(extra_directory / "librispeech"),
        *read_word_corpus(extra_directory / "commands"),
        *read_word_corpus(extra_directory / "arabic"),
    ]
    return sf.Manifest([*sf.read_manifest(data), *extra_recordings], "the training speech")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data, sounds, extra_directory = map(Path, sys.argv[1:])
    sessions = {"augment.sessions": [["any"]] * 4}
    model = sf.train(
        build_corpus(data, extra_directory),
        settings=sessions,
        sounds=select_sounds(sounds, held_out=False),
    )
    model.save(BUNDLED_PATH)
