import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from speakers import list_speaker_files

import superfactor
from superfactor.cli import COMMANDS


def test_train_info_score_and_eval_commands_work_together(run_cli, speaker_directory, tmp_path):
    trained = run_cli(
        "train",
        speaker_directory,
        "-o",
        "m.sf",
        "--recipe",
        "superfactors",
        "--set",
        "ubm.gaussians=8",
        "--set",
        "seed=2",
        "--jobs",
        1,
    )
    assert not trained.out
    assert "Reduced" in trained.err
    assert "no audio, frames, paths or speaker names" in run_cli("info", "m.sf").out
    assert json.loads(run_cli("info", "m.sf", "--json").out)["parts"][0]["gaussians"] == 8
    scored = run_cli(
        "score",
        speaker_directory,
        "trials.txt",
        "-o",
        "scores.txt",
        "--model",
        "m.sf",
        "--clusters",
        2,
        "--norm",
        "s",
    )
    assert "4 raw scores" in scored.err
    rows = [line.split() for line in (tmp_path / "scores.txt").read_text().splitlines()]
    assert [row[:2] for row in rows] == [
        line.split()[:2] for line in (tmp_path / "trials.txt").read_text().splitlines()
    ]
    expected = superfactor.load("m.sf").score(
        speaker_directory, "trials.txt", scoring=superfactor.Scoring(clusters=2, norm="s")
    )
    np.testing.assert_allclose([float(row[2]) for row in rows], expected.values, rtol=1e-5)
    metrics = json.loads(run_cli("eval", "scores.txt", "trials.txt", "--json").out)
    assert (metrics["targets"], metrics["nontargets"]) == (2, 2)


def test_extract_writes_vectors_and_fuse_reapplies_weights(
    run_cli, speaker_directory, model_path, tmp_path
):
    run_cli("extract", speaker_directory, "-o", "vectors.npz", "--model", model_path)
    with np.load(tmp_path / "vectors.npz") as saved:
        assert saved["vectors"].shape == (
            48,
            sum(scorer.dimension for scorer in superfactor.load(model_path).get_matcher().scorers),
        )
    assert (
        "calibrated"
        in run_cli(
            "score", speaker_directory, "trials.txt", "-o", "a.txt", "--model", model_path
        ).err
    )
    run_cli(
        "score",
        speaker_directory,
        "trials.txt",
        "-o",
        "b.txt",
        "--model",
        model_path,
        "--scorer",
        "linear",
        "--no-residual",
    )
    run_cli(
        "fuse", "a.txt", "b.txt", "--trials", "trials.txt", "--save", "w.json", "-o", "fitted.txt"
    )
    run_cli("fuse", "a.txt", "b.txt", "--weights", "w.json", "-o", "applied.txt")
    assert (tmp_path / "fitted.txt").read_text() == (tmp_path / "applied.txt").read_text()


def test_verify_enroll_identify_and_gallery_commands_work_together(
    run_cli, speaker_directory, model_path
):
    first, second = speaker_directory / "s0/day0/0.wav", speaker_directory / "s0/day0/1.wav"
    verdict = json.loads(
        run_cli("verify", first, second, "--model", model_path, "--json", "--prior", 0.5).out
    )
    assert verdict["same_speaker"] is (verdict["llr"] >= 0)
    assert all(1 < seconds <= 2 for seconds in verdict["seconds"])
    assert "times more likely" in run_cli("verify", first, second, "--model", model_path).out
    assert (
        "No decision"
        in run_cli("verify", first, second, "--model", model_path, "--clusters", 1).out
    )
    assert (
        "Ann: 2 recordings"
        in run_cli("enroll", "g.db", "Ann", first, second, "--model", model_path).out
    )
    assert json.loads(run_cli("identify", "g.db", first, "--json").out)["speaker"] == "Ann"
    assert run_cli("identify", "g.db", first).out.startswith("Ann")
    assert run_cli("gallery", "list", "g.db").out.startswith("Ann")
    run_cli("gallery", "remove", "g.db", "Ann")
    assert json.loads(run_cli("gallery", "list", "g.db", "--json").out) == []


def test_verify_reads_stdin_in_subprocess(speaker_directory, model_path):
    file = speaker_directory / "s0/day0/0.wav"
    command = [
        sys.executable,
        "-m",
        "superfactor",
        "verify",
        "-",
        file,
        "--model",
        model_path,
        "--json",
    ]
    output = subprocess.run(
        command, input=file.read_bytes(), capture_output=True, check=True
    ).stdout
    assert json.loads(output)["llr"] == pytest.approx(
        superfactor.verify(file, file, model=model_path).llr
    )


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train nowhere -o m.sf", 1, "nowhere"),
        ("train {data} -o m.sf --recipe fancy", 1, "Choose from default"),
        ("train {data} -o m.sf --jobs 0", 1, "--jobs is 0"),
        ("train {data} -o .", 1, "is a directory"),
        ("train {data} -o m.sf --recipe embeddings", 1, "needs --embeddings"),
        ("score {data} trials.txt -o trials.txt --model {model}", 1, "is an input"),
        ("score {data}/s0 trials.txt -o s.txt --model {model}", 1, "s2/day"),
        ("score {data} trials.txt -o s.txt --model trials.txt", 1, "not a Superfactor model"),
        ("score {data} trials.txt -o s.txt --norm loud", 2, "--norm"),
        ("verify {data}/s0/day0/0.wav missing.wav --model {model}", 1, "missing.wav"),
        ("verify a b --prior 2", 1, "between 0 and 1"),
        ("identify g.db trials.txt --model {model}", 1, "no gallery"),
        ("fuse a b -o c", 1, "give --data"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_invalid_input_prints_short_error_and_writes_nothing(
    run_cli, speaker_directory, model_path, tmp_path, line, status, message
):
    before = (tmp_path / "trials.txt").read_text()
    output = run_cli(
        *(word.format(data=speaker_directory, model=model_path) for word in line.split()),
        status=status,
    )
    assert message in output.err
    assert len(output.err.splitlines()) <= 2
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run_cli, command):
    assert f"superfactor {command}" in run_cli(command, "--help").out


def test_verify_accepts_several_recordings_and_time_range(
    run_cli, speaker_directory, model_path, tmp_path
):
    def run_verify(*arguments):
        return json.loads(run_cli("verify", *arguments, "--model", model_path, "--json").out)

    first, *others = list_speaker_files(speaker_directory, 0)
    expected = superfactor.verify(first, others, model=model_path)
    assert run_verify(first, *others)["llr"] == pytest.approx(expected.llr)
    assert expected.seconds[1] > 2 * expected.seconds[0]
    clips = [
        soundfile.read(path)[0]
        for path in (
            list_speaker_files(speaker_directory, 1)[0],
            first,
            list_speaker_files(speaker_directory, 2)[0],
        )
    ]
    soundfile.write("long.wav", np.concatenate(clips), 16000)
    start, end = np.cumsum([len(clip) for clip in clips[:2]]) / 16000
    range_result = run_verify("long.wav", others[0], "--start", f"0:0{start}/", "--end", f"{end}/")
    assert range_result == run_verify(first, others[0])


def test_identify_escapes_name_outside_terminal_encoding(speaker_directory, model_path, tmp_path):
    file, path = list_speaker_files(speaker_directory, 0)[0], tmp_path / "g.db"
    superfactor.Gallery(path, model_path).enroll("Łukasz Müller", file)
    command = [sys.executable, "-m", "superfactor", "identify", path, file]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output(command, env=environment).decode("cp1252")
    assert "\\u0141ukasz Müller" in output
    result = json.loads(subprocess.check_output([*command, "--json"], env=environment))
    assert result["candidates"][0]["name"] == "Łukasz Müller"
