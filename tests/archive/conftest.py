"""An archive whose analysis is mocked, so that tests choose the voices exactly.

A mock recording lists the voice of each turn. Turn i runs from 10 i to 10 i + 8 seconds. A voice is
an axis of the embedding, or a weight for each of several axes.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import superfactor as sf
from superfactor.backend.calibration import Calibration
from superfactor.data import SubsystemStatistics
from superfactor.embedders.embeddings import make_weighted_stats
from superfactor.errors import UnreadableAudioError
from superfactor.storage.recordings import NewAppearance
from superfactor.system import RecordingStatistics, System
from superfactor.system.loading import create_cosine_model
from superfactor.tasks.archive import indexing
from superfactor.tasks.archive.analysis import AnalyzedFile

DIMENSION = 32


@pytest.fixture(scope="session")
def cosine_system():
    """A model with llr = 20 (cosine - 0.5). A cosine of 0.68 is a suggestion, and 0.8 a link."""
    manifest = sf.Manifest([sf.Recording("a", embedding=np.ones(DIMENSION))])
    calibration = Calibration(
        pivot=0.5, slope=20, offset=0, measures={}, targets=10**4, nontargets=10**5
    )
    return System.from_model(replace(create_cosine_model(manifest), calibration=calibration, id=""))


@pytest.fixture(scope="session")
def embed_voice(cosine_system):
    def compute_voiceprint(voice, seed=0):
        vector = 0.01 * np.random.default_rng(seed).standard_normal(DIMENSION)
        for axis, weight in [(voice, 1)] if isinstance(voice, int) else voice:
            vector[axis] += weight
        subsystem = SubsystemStatistics.from_recording(make_weighted_stats(vector, 8))
        statistics = RecordingStatistics(("",), np.array([8.0]), np.array([8000.0]), (subsystem,))
        return cosine_system.compute_voiceprint(statistics)

    return compute_voiceprint


@pytest.fixture
def analyzed_files(monkeypatch, embed_voice):
    """Mock the analysis, and return the list of the files that it is called on."""
    names = []

    def analyze_file(_, file):
        names.append(file[0])
        try:
            seed, voices = json.loads(file[1].read_text())
        except ValueError:
            return UnreadableAudioError(f"{file[0]} is not audio.")
        appearances = [
            NewAppearance(
                tuple(
                    sf.Segment(10 * i, 10 * i + 8) for i, item in enumerate(voices) if item == voice
                ),
                embed_voice(voice, [seed, index]),
                np.zeros(0, np.uint32),
            )
            for index, voice in enumerate(voices)
            if voice not in voices[:index]
        ]
        return AnalyzedFile(10.0 * len(voices), (), appearances, {})

    monkeypatch.setattr(indexing, "analyze_file", analyze_file)
    monkeypatch.setattr(indexing, "get_audio_pipeline", lambda _: None)
    return names


@pytest.fixture
def write_recording(tmp_path, monkeypatch, analyzed_files):
    """Return a function that writes calls/NAME.wav in the working directory."""
    (tmp_path / "project/calls").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    seeds = iter(range(1, 10**6))

    def write_file(name, *voices):
        (path := Path(f"calls/{name}.wav")).write_text(json.dumps([next(seeds), voices]))
        return str(path)

    return write_file


@pytest.fixture
def archive(write_recording, cosine_system):
    """Voice 1 is `unknown 1`, in a and b. Voice 2 is in a and c, and voice 3 in b."""
    write_recording("a", 1, 2, 1)
    write_recording("b", 1, 3)
    write_recording("c", 2)
    new_archive = sf.Archive("archive.db", cosine_system)
    new_archive.index("calls", jobs=1)
    return new_archive


@pytest.fixture
def list_owners():
    """Return a function that gives the speaker of each turn of an archive, by the file's stem."""

    def group_turns(archive):
        speakers_by_file = {}
        for turn in archive.list_turns():
            speakers_by_file.setdefault(Path(turn.file).stem, []).append(
                turn.speaker.removeprefix("unknown ")
            )
        return {stem: " ".join(names) for stem, names in speakers_by_file.items()}

    return group_turns


@pytest.fixture
def write_subtitles():
    def write_file(path, *cues):
        """Write an SRT file of (start, end, text) in whole seconds."""
        blocks = (
            f"{index}\n00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n"
            for index, (start, end, text) in enumerate(cues, 1)
        )
        Path(path).write_text("\n".join(blocks), "utf-8")

    return write_file
