"""A list is always finished, and the recordings that gave no evidence are named."""

import json
import shutil
import subprocess
import sys
import threading
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile

import superfactor as sf
from superfactor.io.checksums import CHECKSUM_FILE
from superfactor.pipeline import extraction

GOOD, OTHER, SILENT = "s0/day0/0.wav", "s0/day1/0.wav", "s2/day1/0.wav"
COMMANDS = {
    "score": "score data trials.txt -o out.txt",
    "extract": "extract data -o out.npz",
    "compare": "compare data trials.txt --scorer linear -o out.html",
    "study": "study data --by session --differ none -o out.html",
}


@pytest.fixture
def run_command(run_cli, speaker_directory, model_path):
    """Run a command in a directory with `data`: four speakers, of which one file is silent."""
    for speaker in range(4):
        shutil.copytree(speaker_directory / f"s{speaker}", f"data/s{speaker}")
    soundfile.write(f"data/{SILENT}", np.zeros(32_000), 16_000)
    return lambda line, status=0: run_cli(*line.split(), "--model", model_path, status=status)


def fail_on_read(monkeypatch, name, error):
    read_chunks = extraction.read_chunks

    def read_or_fail(recording):
        if recording.id == name:
            raise error
        return read_chunks(recording)

    monkeypatch.setattr(extraction, "read_chunks", read_or_fail)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_finishes_and_names_recording_without_speech(run_command, command):
    assert f"1 recording had too little speech ('{SILENT}')" in run_command(COMMANDS[command]).err
    if command in ("compare", "study"):
        assert SILENT in Path("out.html").read_text("utf-8")


@pytest.mark.parametrize("command", COMMANDS)
def test_command_finishes_with_status_3_after_late_damage(run_command, monkeypatch, command):
    fail_on_read(monkeypatch, OTHER, sf.UnreadableAudioError("It is damaged."))
    assert f"{OTHER}: It is damaged." in run_command(COMMANDS[command], status=3).err
    output = Path(COMMANDS[command].split()[-1])
    assert str(Path.cwd()).encode() not in output.read_bytes()


@pytest.mark.parametrize("command", ["score", "extract", "compare"])
def test_command_finds_unreadable_file_before_extraction(run_command, monkeypatch, command):
    Path("data", OTHER).write_text("This is not audio.")
    monkeypatch.setattr(extraction, "read_chunks", lambda _: pytest.fail("Extraction began."))
    assert OTHER in run_command(COMMANDS[command], status=1).err


@pytest.mark.parametrize("scoring", [sf.Scoring(), sf.Scoring("svm", norm="none")])
def test_score_leaves_other_trials_unchanged(run_command, calibrated_system, scoring):
    models = {"both": [SILENT, GOOD], "silent": [SILENT], "good": [GOOD]}
    usable = [("good", f"s{speaker}/day1/1.wav") for speaker in range(4)]
    pairs = [("silent", OTHER), ("good", SILENT), ("both", usable[0][1]), *usable]
    scores, expected = (
        calibrated_system.score("data", sf.Trials.from_pairs(rows), enroll=models, scoring=scoring)
        for rows in (pairs, usable)
    )
    np.testing.assert_allclose(scores.values[2:], expected.values[[0, 0, 1, 2, 3]], atol=1e-3)
    neutral = 0 if scores.calibrated else np.median(scores.values[2:])
    assert scores.values[0] == scores.values[1] == neutral <= 0
    assert any(SILENT in warning for warning in scores.warnings)
    assert not any(SILENT in warning for warning in expected.warnings)
    assert not scores.errors


def test_score_gives_zero_to_music_tones_and_typing(shared_directory):
    manifest = sf.read_manifest(shared_directory / "cases/no-speech")
    scores = sf.load("bundled").score(manifest, sf.Trials.from_pairs(combinations(manifest.ids, 2)))
    assert scores.values.tolist() == [0] * 28
    assert all(name in scores.warnings[-1] for name in manifest.ids)


def test_extract_gives_zero_vector_that_scores_as_no_evidence(
    run_command, run_cli, calibrated_system, monkeypatch
):
    ids, vectors = calibrated_system.extract("data")
    assert ids == sf.read_manifest("data").ids
    assert vectors.any(axis=1).tolist() == [name != SILENT for name in ids]
    run_command(COMMANDS["extract"])
    with np.load("out.npz") as arrays:
        np.testing.assert_array_equal(arrays["vectors"], vectors)
    monkeypatch.delenv("SUPERFACTOR_MODEL", raising=False)
    assert SILENT in run_cli(*COMMANDS["score"].split(), "--embeddings", "out.npz").err


def test_eval_reports_model_calibration_and_warnings_of_score(run_command, run_cli):
    Path("data/s0").rename("data/synthetic00")
    Path("trials.txt").write_text(Path("trials.txt").read_text().replace("s0/", "synthetic00/"))
    assert "training speaker ('synthetic00')" in run_command(COMMANDS["score"]).err
    assert not {"synthetic00", SILENT} & set(Path(CHECKSUM_FILE).read_text().split("'"))
    arguments = ["eval", "out.txt", "trials.txt", "--json", "--report", "out.html"]
    result, page = json.loads(run_cli(*arguments).out), Path("out.html").read_text("utf-8")
    assert (result["model"], result["calibrated"], len(result["warnings"])) == ("model.sf", True, 2)
    for text in "out.txt (model model.sf)", "are calibrated", "training speaker", "little speech":
        assert text in page
    Path("out.txt").write_text(Path("out.txt").read_text() + "\n")
    result = json.loads(run_cli(*arguments).out)
    assert (result["model"], result["calibrated"], result["warnings"]) == (None, None, [])


def test_extraction_stops_at_next_chunk_when_cancelled(calibrated_system, monkeypatch):
    event, chunk = threading.Event(), sf.Audio(np.zeros(16_000, np.float32), 16_000)

    def read_chunks(_):
        yield chunk
        event.set()
        yield chunk
        pytest.fail("Extraction went on after it was cancelled.")

    monkeypatch.setattr(extraction, "read_chunks", read_chunks)
    with sf.cancel_on(event), pytest.raises(sf.CancelledError):
        calibrated_system.statistics_extractor.extract_variants(sf.Recording("long"))


INTERRUPTED_PROGRAM = """
import os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
import polars  # Its handler makes the system restart an interrupted wait.
from superfactor.cancellation import check_cancelled
from superfactor.parallel import ThreadExecutor

def run_until_cancelled(index):
    if index:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)
    while True:
        check_cancelled()
        time.sleep(0.01)

list(ThreadExecutor(2).map(run_until_cancelled, [0, 1]))
"""


def test_interrupt_stops_threads_after_list_is_read():
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_PROGRAM], capture_output=True, check=False, timeout=60
    )
    assert b"KeyboardInterrupt" in process.stderr
