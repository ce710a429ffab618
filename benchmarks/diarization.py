"""The figures of docs/diarize.md, as Markdown.

python -m benchmarks.diarization SPEECH SOUNDS [--model MODEL] [STAGE...]

SPEECH holds `wild`, `conversations`, `read`, `emotion` and `train`, and SOUNDS holds `music`,
`noise` and `rooms`.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import soundfile

import superfactor as sf
from benchmarks import sherpa_diarization
from benchmarks.simulation import CONDITIONS, RATE, group_by_session, simulate_conversation
from benchmarks.tables import TablePrinter
from superfactor.features.acoustic_fingerprint import find_shared_frames
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_chunks, to_recording
from superfactor.pipeline.selection import has_distinct_speakers
from tools.sounds import select_sounds

CORPORA = ("read", "emotion")
#: The speaker count and the duration in seconds.
SHAPES = [(1, 60), (2, 20), (2, 120), (3, 45), (4, 120), (6, 90), (10, 400)]
#: No setting was tuned on conversations with this seed.
SEED = 101
#: Each set's files. sherpa-onnx is slow, so it gets one file in this many, up to these seconds.
SETS = {
    "Earnings calls": ("wild/earnings/*", 4, 180),
    "Hindi": ("wild/hindi/*", 5, 90),
    "Bank calls": ("wild/bank-calls/*", 5, 120),
    "Excerpts": ("conversations/real/*", 2, 120),
}
CROWD_SIZE = 60


def load_manifest(options, corpus):
    return sf.read_manifest(options.speech / corpus / "recordings.tsv")


def simulate_conversations(options, corpus, shapes):
    speaker_sessions = group_by_session(load_manifest(options, corpus))
    for index, (condition, shape) in enumerate(product(CONDITIONS, shapes)):
        yield (
            condition,
            simulate_conversation(
                speaker_sessions, *shape, condition, options.sounds, [SEED, index]
            ),
        )


def read_samples(recording):
    chunks = read_chunks(to_recording(recording))
    return np.concatenate([resample_audio(chunk, RATE).samples for chunk in chunks])


def read_reference(file):
    (turns,) = sf.read_rttm(file.with_suffix(".rttm")).values()
    return turns


def count_speakers(turns):
    return len({turn.speaker for turn in turns})


def time_diarization(model, audio):
    """Return the turns of `audio`, the CPU seconds that they took, and its duration."""
    start = time.process_time()
    result = sf.diarize(audio, model=model, jobs=1)
    return result.turns, time.process_time() - start, result.seconds


def summarize_results(name, results, references):
    """Return a table row for the `results` of `time_diarization`."""
    hypotheses, cpu_seconds, audio_seconds = zip(*results, strict=True)
    labelings = [
        {str(index): turns for index, turns in enumerate(side)} for side in (hypotheses, references)
    ]
    rates = sf.evaluate_diarization(*labelings, collar=0)
    signs = np.sign(
        [*map(count_speakers, hypotheses)] - np.array([*map(count_speakers, references)])
    )
    metrics = ("der", "missed", "false_alarm", "confusion")
    return {
        "Conversations": f"{name}, {len(references)}, {sum(audio_seconds) / 60:.0f} min",
        **{f"{metric} %": f"{100 * getattr(rates, metric):.1f}" for metric in metrics},
        "der with collar %": f"{100 * sf.evaluate_diarization(*labelings).der:.1f}",
        "too few / right / too many": " / ".join(str(np.sum(signs == sign)) for sign in (-1, 0, 1)),
        "x real time": f"{sum(audio_seconds) / sum(cpu_seconds):,.1f}",
    }


def evaluate_real(options, model):
    """Evaluate the real conversations. The time includes decoding Opus."""
    for name, (pattern, _, _) in SETS.items():
        files = sorted(options.speech.glob(f"{pattern}.opus"))
        results = [time_diarization(model, file) for file in files]
        yield summarize_results(name, results, [*map(read_reference, files)])


def compare_with_sherpa(options, model):
    """Run both on WAV files of a subset. Only sherpa-onnx is told the number of speakers."""
    for name, (pattern, stride, seconds) in SETS.items():
        files = sorted(options.speech.glob(f"{pattern}.opus"))[::stride]
        references = [
            [replace(turn, end=min(turn.end, seconds)) for turn in turns if turn.start < seconds]
            for turns in map(read_reference, files)
        ]
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"{file.stem}.wav") for file in files]
            for file, path in zip(files, paths, strict=True):
                soundfile.write(path, read_samples(file)[: seconds * RATE], RATE)
            results = [time_diarization(model, path) for path in paths]
            peer = sherpa_diarization.diarize_files(paths, map(count_speakers, references))
        yield summarize_results(name, results, references)
        peer_results = [(*row, result[2]) for row, result in zip(peer, results, strict=True)]
        yield summarize_results(f"{name}, sherpa-onnx", peer_results, references)


def evaluate_simulated(options, model):
    for corpus in CORPORA:
        results, references = [], []
        for _, conversation in simulate_conversations(options, corpus, SHAPES):
            results.append(time_diarization(model, conversation.audio))
            references.append(conversation.turns)
        yield summarize_results(f"Simulated from {corpus}", results, references)


def evaluate_single_speakers(options, model):
    """Count false splits, rejections, and audio matches with the speaker's previous recording."""
    for corpus in CORPORA:
        counts, last_codes = np.zeros(3, int), {}
        for recording in (
            recordings := load_manifest(options, corpus).recordings[:: options.stride]
        ):
            analysis = sf.analyze_recording(recording, model=model, voiceprints=False)
            codes, speaker = analysis.acoustic_fingerprint, recording.labels["speaker"]
            shares_audio = find_shared_frames(codes, last_codes.get(speaker, codes[:0])).any()
            is_rejected = has_distinct_speakers(model.pipeline, analysis)
            counts += [len(analysis.speakers) > 1, is_rejected, shares_audio]
            last_codes[speaker] = codes
        columns = zip(("split", "refused", "said to share audio"), counts, strict=True)
        yield {"Single voices": f"{corpus}, {len(recordings)}", **dict(columns)}


#: A child's peak memory starts at its parent's, so a small process starts the command.
RESOURCE_USAGE_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def write_crowd(options, path, seconds):
    """Write turns of `CROWD_SIZE` readers in random order, and return them. Audio may repeat."""
    read, train = (load_manifest(options, corpus).recordings for corpus in ("read", "train"))
    readers = [item for item in train if item.labels["source"] == "librispeech"]
    names = {item.labels["speaker"] for item in read}
    others = Counter(item.labels["speaker"] for item in readers).most_common(
        CROWD_SIZE - len(names)
    )
    recordings = [*read, *(item for item in readers if item.labels["speaker"] in dict(others))]
    turns = []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for row in cycle(np.random.default_rng(SEED).permutation(len(recordings))):
            if (start := file.frames / RATE) >= seconds:
                break
            file.write(read_samples(recordings[row]))
            turns.append(sf.Segment(start, file.frames / RATE, recordings[row].labels["speaker"]))
    return turns


def time_long_files(options, model):
    """Run the `diarize` command on a crowd. The turns include pauses, so only confusion counts."""
    for minutes in 20, 180:
        with tempfile.TemporaryDirectory() as directory:
            reference = write_crowd(options, path := Path(directory, "long.wav"), 60 * minutes)
            arguments = [path, "-o", path.with_suffix(".rttm"), "--model", options.model]
            command = [sys.executable, "-m", "superfactor", "diarize", *arguments]
            usage = subprocess.check_output([sys.executable, "-c", RESOURCE_USAGE_SCRIPT, *command])
            turns = read_reference(path)
        cpu_seconds, peak = map(float, usage.split())
        rates = sf.evaluate_diarization({"long": turns}, {"long": reference}, collar=0)
        yield {
            "Minutes": minutes,
            "speakers found": f"{count_speakers(turns)} for {count_speakers(reference)}",
            "confusion %": f"{100 * rates.confusion:.1f}",
            "x real time": f"{minutes * 60 / cpu_seconds:,.0f}",
            "peak MB": f"{peak * 1024 / 1e6:,.0f}",
        }


def main():
    # `long` is first, because a child's peak memory is never less than its parent's.
    stages = {
        "long": time_long_files,
        "real": evaluate_real,
        "sherpa": compare_with_sherpa,
        "simulated": evaluate_simulated,
        "single": evaluate_single_speakers,
    }
    parser = argparse.ArgumentParser("python -m benchmarks.diarization", description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("sounds", type=lambda directory: select_sounds(directory, held_out=True))
    parser.add_argument("stages", nargs="*", help=", ".join(stages))
    parser.add_argument("--model", default="bundled")
    parser.add_argument("--stride", type=int, default=1, help="`single` takes one file in so many")
    options, tables = parser.parse_intermixed_args(), TablePrinter()
    if unknown := set(options.stages) - set(stages):
        parser.error(f"no stage is called {', '.join(unknown)}")
    logging.disable(logging.WARNING)
    for name in options.stages or stages:
        for row in stages[name](options, sf.load(options.model)):
            tables.print_row(row)


if __name__ == "__main__":
    main()
