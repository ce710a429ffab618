"""An option that can have no effect is an error, and embeddings need no model."""

from pathlib import Path

import numpy as np
import pytest

import superfactor as sf
from superfactor.io.vectors import write_vectors

SCORE = "score data trials.txt -o out.txt"
COMPARE = "compare data trials.txt -o out.html --model model.sf"
EMBEDDINGS = "--embeddings vectors.npz"


@pytest.fixture
def run_command(run_cli, speaker_directory, model_path, monkeypatch):
    monkeypatch.delenv("SUPERFACTOR_MODEL", raising=False)
    Path("data").symlink_to(speaker_directory)
    Path("model.sf").symlink_to(model_path)
    ids = sf.read_manifest("data").ids
    write_vectors(ids, np.random.default_rng(0).normal(size=(len(ids), 8)), "vectors.npz")
    Path("sides.csv").write_text("path,channel\ndata/s0/day0/0.wav,A\n")
    Path("turns.rttm").write_text("SPEAKER a 1 0 5 <NA> <NA> ann <NA> <NA>\n")
    sf.write_scores(sf.Scores(sf.read_trials("trials.txt"), np.array([2.0, -1, 1, 0])), "s.txt")
    return lambda command_line, status=0: run_cli(*command_line.split(), status=status)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"{SCORE} --model model.sf {EMBEDDINGS}", "--embeddings would have no effect"),
        (f"extract data -o out.npz --model model.sf {EMBEDDINGS}", "would have no effect"),
        (f"adapt data -o out.sf --model model.sf {EMBEDDINGS}", "would have no effect"),
        (f"fuse model.sf model.sf --data data -o out.sf {EMBEDDINGS}", "would have no effect"),
        (f"study data --by session -o out.html --model model.sf {EMBEDDINGS}", "no effect"),
        (f"{COMPARE} {EMBEDDINGS}", "would have no effect"),
        (f"{SCORE} {EMBEDDINGS} --channel A", "Leave out --channel."),
        (f"{SCORE} {EMBEDDINGS} --allow-commands", "Leave out --allow-commands."),
        (f"{SCORE} {EMBEDDINGS} --cache", "Leave out --cache"),
        (f"{SCORE} {EMBEDDINGS} --no-compensate", "no session compensation"),
        (f"{SCORE} {EMBEDDINGS} --encoder x.onnx", "Give only one"),
        (f"{SCORE} --model model.sf --encoder x.onnx", "Give only one"),
        (f"{SCORE} --model model.sf --jobs 1 --scheduler unused", "Leave out --jobs"),
        (f"{SCORE} --model model.sf --format sre08", "sex and side"),
        ("extract sides.csv -o out.npz --channel B", "selects its own channel"),
        ("extract data -o out.npz --norm s", "apply to scores"),
        ("extract data -o out.npz --raw", "apply to scores"),
        (f"train data -o out.sf {EMBEDDINGS} --encoder x.onnx", "Leave out --encoder"),
        (f"run data -o out {EMBEDDINGS} --sounds data", "Leave out --sounds"),
        ("fuse s.txt --trials trials.txt --data data -o out.txt", "cannot be mixed"),
        ("fuse model.sf --data data --save out.json -o out.sf", "cannot be mixed"),
        ("fuse s.txt --trials trials.txt -o out.txt --jobs 1", "without recordings"),
        (f"fuse s.txt --trials trials.txt -o out.txt {EMBEDDINGS}", "without recordings"),
        ("fuse s.txt --weights w.json --save out.json -o out.txt", "Leave out --save"),
        ("eval s.txt trials.txt --force", "none is given"),
        ("eval s.txt trials.txt --enroll trials.txt", "Give --data too"),
        ("eval s.txt trials.txt --data data", "leave out --data"),
        ("eval s.txt trials.txt --collar 0", "is for RTTM files"),
        ("eval s.txt trials.txt --operating-point sre10 --prior 0.01", "sets the prior"),
        ("eval turns.rttm turns.rttm --prior 0.01", "only --collar and --json"),
        ("eval turns.rttm turns.rttm --force", "only --collar and --json"),
        (f"{COMPARE} --norm none", "Leave out --norm none"),
        (f"{COMPARE} --scorer frames --norm s", "only T-norm"),
        (f"{COMPARE} --scorer linear --clusters 2", "only to scorer 'superfactors'"),
        ("study data --by session -o out.html --differ none --differ text", "keeps every pair"),
    ],
)
def test_option_without_effect_is_rejected(run_command, command_line, message):
    assert message in run_command(command_line, status=1).err
    assert not list(Path().glob("out*"))


def test_score_uses_cosine_for_embeddings_without_model(run_command):
    assert "raw scores of model cosine" in run_command(f"{SCORE} {EMBEDDINGS}").err
    with np.load("vectors.npz") as arrays:
        vectors = dict(zip(arrays["ids"], arrays["vectors"], strict=True))
    for enroll, test, score in map(str.split, Path("out.txt").read_text().splitlines()):
        left, right = vectors[enroll], vectors[test]
        expected = left @ right / np.linalg.norm(left) / np.linalg.norm(right)
        assert float(score) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "command_line",
    [
        "compare data trials.txt -o out.html",
        "study data --by session --differ none -o out.html",
        "adapt data -o out.sf",
    ],
)
def test_command_takes_embeddings_without_model(run_command, command_line):
    output = run_command(f"{command_line} {EMBEDDINGS}")
    assert "model cosine" in output.out + output.err


def test_eval_applies_costs(run_command):
    assert '"prior": 0.3' in run_command("eval s.txt trials.txt --prior 0.3 --json").out
