"""Write the manifests and trial lists of docs/papers.md from public corpora."""

import argparse
import io
import itertools
import json
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import soundfile

import superfactor as sf
from benchmarks.archive_inputs import read_git_files
from superfactor.io.manifests.spreadsheets import write_manifest
from superfactor.io.trials import write_trials
from superfactor.training.protocol import make_trials

#: A side has about 14 s of speech, so this many approach the duration of an SRE08 recording.
JOINED_SIDE_COUNT = 10
UTTERANCES_PER_CHAPTER = 8


def write_test_list(recordings, directory, name):
    """Write `name`.tsv, and `name`.txt with every pair of `recordings` from different sessions."""
    manifest = sf.Manifest(recordings)
    write_manifest(manifest, directory / f"{name}.tsv")
    write_trials(make_trials(manifest, ["session"]).trials, directory / f"{name}.txt")


def list_sides(repository):
    """Return the paths in `repository` of the even speaker ids' sides, by (speaker id, date)."""
    calls = map(json.loads, read_git_files(repository, "data/metadata").values())
    paths = defaultdict(list)
    for call in sorted(calls, key=lambda call: call["start_time_ms"]):
        date = datetime.fromtimestamp(call["start_time_ms"] / 1000, UTC).date()
        for role in "agent", "caller":
            if (speaker_id := call[role]["speaker_id"]) % 2 == 0:
                paths[speaker_id, date].append(f"data/audio/{role}/{call['sid']}.wav")
    return paths


def write_recording(path, sides, labels):
    """Concatenate the WAV files' contents in `sides` to `path`, and return its recording."""
    samples, rates = zip(*(soundfile.read(io.BytesIO(side)) for side in sides), strict=True)
    soundfile.write(path, np.concatenate(samples), rates[0])
    return sf.Recording(path.stem, path, labels=labels)


def prepare_calls(repository, training_data, directory):
    """Write Harper Valley's test lists, and train.tsv: `training_data` plus its other speakers.

    Speaker ids that divide by 4 are tested. A session is one speaker's calls of one date.
    """
    training, single, joined = list(sf.read_manifest(training_data)), [], []
    (audio_directory := directory / "audio").mkdir(exist_ok=True)
    for (speaker_id, date), paths in sorted(list_sides(repository).items()):
        session = f"bank{speaker_id}-{date}"
        labels = {"speaker": f"bank{speaker_id}", "session": session, "source": "calls"}
        contents = read_git_files(repository, *paths)
        sides, is_test = [contents[path] for path in paths], speaker_id % 4 == 0
        (single if is_test else training).extend(
            write_recording(audio_directory / f"{session}-{index}.wav", [side], labels)
            for index, side in enumerate(sides[:JOINED_SIDE_COUNT] if is_test else sides)
        )
        joined.extend(
            write_recording(audio_directory / f"{session}-joined-{index}.wav", group, labels)
            for index, group in enumerate(itertools.batched(sides, JOINED_SIDE_COUNT, strict=False))
            if is_test and len(group) == JOINED_SIDE_COUNT
        )
    write_manifest(sf.Manifest(training), directory / "train.tsv")
    write_test_list(single, directory, "sides")
    write_test_list(joined, directory, "joined")


def prepare_librispeech(subset, directory):
    """Write the test list of LibriSpeech's `subset`, with the genders in SPEAKERS.TXT beside it."""
    lines = (subset / ".." / "SPEAKERS.TXT").read_text(encoding="utf-8").splitlines()
    rows = (line.replace(" ", "").split("|") for line in lines if not line.startswith(";"))
    genders = {row[0]: row[1].lower() for row in rows}
    chapters = defaultdict(list)
    for recording in sf.read_manifest(subset):
        labels = {**recording.labels, "gender": genders[recording.labels["speaker"]]}
        chapters[recording.source.parent].append(replace(recording, labels=labels))
    recordings = [item for items in chapters.values() for item in items[:UTTERANCES_PER_CHAPTER]]
    write_test_list(recordings, directory, subset.name)


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.papers", description=__doc__)
    commands = parser.add_subparsers(required=True)
    calls = commands.add_parser("calls", help="write train.tsv, and lists `sides` and `joined`")
    calls.add_argument("repository", help="a clone of cricketclub/gridspace-stanford-harper-valley")
    calls.add_argument("training_data", help="a directory or manifest that the calls are added to")
    calls.set_defaults(prepare=prepare_calls)
    librispeech = commands.add_parser("librispeech", help="write a list named after the subset")
    librispeech.add_argument("subset", type=Path, help="such as LibriSpeech/test-clean")
    librispeech.set_defaults(prepare=prepare_librispeech)
    for command in calls, librispeech:
        command.add_argument("-o", dest="directory", type=Path, required=True)
    options = vars(parser.parse_args(arguments))
    options["directory"].mkdir(parents=True, exist_ok=True)
    options.pop("prepare")(**options)


if __name__ == "__main__":
    main()
