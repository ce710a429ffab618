"""Fixtures shared by the tests and the doctests."""

import os
import shutil
from itertools import combinations, groupby, islice
from pathlib import Path

import numpy as np
import pytest
import soundfile

import superfactor as sf

ENVIRONMENT_VARIABLES = (
    "SUPERFACTOR_MODEL",
    "SUPERFACTOR_TOKEN",
    "SUPERFACTOR_CACHE",
    "SUPERFACTOR_CACHE_GB",
    "SUPERFACTOR_ENCODER",
)
#: The prefixes of the file names in the workspace.
EXAMPLE_FILE_PREFIXES = (
    "ann",
    "bob.",
    "unknown.",
    "speakers",
    "trials.",
    "scores.",
    "corpus",
    "interview.",
    "archive",
)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Isolate the tests from the user's models, cache and environment variables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        for name in ENVIRONMENT_VARIABLES:
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of real speech and edge-case audio files beside the checkout."""
    directory = Path(__file__).resolve().parents[1] / "shared"
    if not directory.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs {directory}")
        pytest.skip("../shared is absent")
    return directory


def group_by_label(recordings, label):
    return [
        list(group) for _, group in groupby(recordings, lambda recording: recording.labels[label])
    ]


def write_clips(recordings, path, seconds):
    """Write the first `seconds` of each recording to `path`, concatenated."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rate = soundfile.info(recordings[0].source).samplerate
    clips = [soundfile.read(recording.source, seconds * rate)[0] for recording in recordings]
    soundfile.write(path, np.concatenate(clips), rate)


def write_speakers(speakers, directory, takes, seconds):
    """Write DIRECTORY/SPEAKER/SESSION/TAKE.wav, and return the labels by recording id."""
    rows = {}
    for sessions in speakers:
        for session, take in takes:
            recording = sessions[session][take]
            name = f"{recording.labels['speaker']}/day{session + 1}/{take + 1}.wav"
            write_clips([recording], directory / name, seconds)
            rows[name] = recording.labels
    return rows


@pytest.fixture(scope="session")
def example_directory(shared_directory, tmp_path_factory):
    """The files that examples name, cut from read speech. `workspace` gives a copy to change."""
    root = tmp_path_factory.mktemp("examples")
    manifest = sf.read_manifest(shared_directory / "speech/read/recordings.tsv")
    all_speakers = (
        group_by_label(recordings, "session") for recordings in group_by_label(manifest, "speaker")
    )
    speakers = [
        sessions
        for sessions in all_speakers
        if len(sessions) > 1 and min(map(len, sessions[:2])) > 2
    ]
    women, men = (
        iter([sessions for sessions in speakers if sessions[0][0].labels["gender"] == gender])
        for gender in "fm"
    )

    ann, bob = next(women), next(men)
    for name, recording in zip(
        ("ann1", "ann2", "unknown", "bob"), (*ann[0][:3], bob[0][0]), strict=True
    ):
        write_clips([recording], root / f"{name}.wav", 10)
    takes = [(0, 0), (1, 0), (0, 1), (1, 1)]
    rows = write_speakers([*islice(women, 4), *islice(men, 4)], root / "speakers", takes[:3], 4)
    write_speakers([*islice(women, 6), *islice(men, 6)], root / "corpus", takes, 3)
    turns = [speaker[1][take] for take in range(3) for speaker in (ann, bob)]
    write_clips(turns, root / "interview.wav", 6)
    impostor = next(men)[0]
    write_clips([impostor[0], ann[1][0]], root / "archive/monday.wav", 6)
    write_clips([impostor[1], bob[1][0]], root / "archive/tuesday.wav", 6)

    table = ["id\tpath\tspeaker\tgender\tsession"] + [
        f"{name}\tspeakers/{name}\t{labels['speaker']}\t{labels['gender']}\t{labels['session']}"
        for name, labels in rows.items()
    ]
    trials = [
        f"{enroll} {test} {'non' * (rows[enroll]['speaker'] != rows[test]['speaker'])}target"
        for enroll, test in combinations(rows, 2)
    ]
    for name, lines in ("speakers.tsv", table), ("trials.txt", trials):
        (root / name).write_text("\n".join(lines) + "\n")
    scores = sf.load("bundled").score(root / "speakers", root / "trials.txt")
    sf.write_scores(scores, root / "scores.txt")
    return root


@pytest.fixture
def workspace(example_directory, tmp_path, monkeypatch):
    """The working directory of an example.

    ann1.wav, ann2.wav and unknown.wav are of one woman, and bob.wav is of a man. `speakers` holds
    24 recordings of eight others, with speakers.tsv, trials.txt and the bundled model's scores.txt.
    `corpus` holds 48 recordings of twelve more. The two take turns in interview.wav. In `archive`,
    another man is followed by her in monday.wav, and by him in tuesday.wav.
    """
    monkeypatch.chdir(directory := shutil.copytree(example_directory, tmp_path / "workspace"))
    return directory


@pytest.fixture(autouse=True)
def doctest_directory(request):
    if not isinstance(request.node, pytest.DoctestItem):
        return
    source = "".join(example.source for example in request.node.dtest.examples)
    if any(f'"{name}' in source for name in EXAMPLE_FILE_PREFIXES):
        request.getfixturevalue("workspace")
    else:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
