import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from superfactor.cli import main
from superfactor.data import Manifest, Recording, Scores
from superfactor.errors import SuperfactorError
from superfactor.evaluation.metrics import measure
from superfactor.experiments.evaluation import evaluate
from superfactor.experiments.sre18 import PARTITION_COLUMNS
from superfactor.io.manifests import write_manifest
from superfactor.io.scores import write_scores
from superfactor.io.trials import write_trials
from superfactor.training.protocol import make_trials

MOODS = np.array(["calm", "calm", "calm", "<b>loud", "<b>loud", "rare"] * 10)
DATA = Manifest(
    [
        Recording(f"r{index}", labels={"speaker": f"s{index // 6}", "mood": str(mood)})
        for index, mood in enumerate(MOODS)
    ]
)
TRIALS = make_trials(DATA, [], both_ways=True).trials
VALUES = np.random.default_rng(0).normal(size=len(TRIALS)) + 2 * TRIALS.target - 1


@pytest.fixture
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    order = np.random.default_rng(0).permutation(len(TRIALS))
    write_scores(Scores(TRIALS[order], VALUES[order]), "scores.txt")
    write_scores(Scores(TRIALS, VALUES - TRIALS.target), "worse.txt")
    write_trials(TRIALS, "trials.txt")
    write_manifest(DATA, "data.tsv")
    return tmp_path


def test_evaluate_gives_same_metrics_for_all_input_types(input_directory):
    expected = measure(VALUES, TRIALS.target)
    assert evaluate(VALUES, TRIALS.target).metrics == expected
    assert evaluate(Scores(TRIALS, VALUES)).metrics == expected
    assert evaluate(VALUES, replace(TRIALS, target=None), data=DATA).metrics == expected
    inferred, labeled = (
        evaluate("scores.txt", "trials.txt", data=data) for data in (None, "data.tsv")
    )
    assert inferred.metrics.eer == pytest.approx(expected.eer)
    assert inferred.overall[0].counts == labeled.overall[0].counts
    assert "inferred" in inferred.speakers_note


def test_eval_reports_conditions_and_differences(input_directory, capsys):
    options = (
        f"--manifest data.tsv --by mood --against {input_directory}/worse.txt --report page.html "
        "--json"
    )
    assert main(["eval", "scores.txt", "trials.txt", *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    cells = {(cell["enroll"], cell["test"]): cell for cell in result["cells"]}
    rows = (MOODS[TRIALS.enroll] == "calm") & (MOODS[TRIALS.test] == "<b>loud")
    expected = measure(VALUES[rows], TRIALS.target[rows])
    assert cells["calm", "<b>loud"]["eer"] == pytest.approx(expected.eer)
    assert cells["rare", "rare"]["eer"] is None
    assert result["differences"]["eer"]["significant"]
    assert result["differences"]["eer"]["value"] < 0
    page = (input_directory / "page.html").read_text("utf-8")
    assert all(text in page for text in ("Tippett", "too few trials", "read as natural-log"))
    assert "<b>loud" not in page
    assert str(input_directory) not in page


def test_evaluate_names_files_as_given_and_warns_of_raw_scores(input_directory):
    write_scores(Scores(TRIALS, VALUES, calibrated=True, model="a.sf"), "a/scores.txt")
    write_scores(Scores(TRIALS, VALUES, calibrated=False, model="b.sf"), "b/scores.txt")
    result = evaluate("a/scores.txt", TRIALS, against=input_directory / "b/scores.txt")
    assert result.describe_systems() == "a/scores.txt (model a.sf) against scores.txt (model b.sf)"
    assert result.warnings == [
        "scores.txt holds raw scores, so its actual DCF and Cllr mean nothing."
    ]


def test_evaluate_reports_metrics_for_two_trials(tmp_path):
    result = evaluate(np.array([1.0, 1.0]), np.array([True, False]), calibrated=False)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["eer"] == 0.5
    result.write(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "too few trials for intervals" in page
    assert "Tippett" not in page


@pytest.mark.parametrize(
    ("shift", "notes"), [(0, []), (20, ["No errors"]), (-20, ["Beyond this corner"])]
)
def test_det_plot_annotates_out_of_range_curves(tmp_path, shift, notes):
    evaluate(VALUES + shift * TRIALS.target, TRIALS).write(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert re.findall(">(No errors|Beyond this corner)</text>", page) == notes
    assert not re.search(r"[>(]([\d.]+) to \1[<)]", page)


def test_evaluate_uses_trial_list_conditions_and_partitions():
    halves = (["a", "b"], (TRIALS.test % 2).astype(np.int16))
    keyed = replace(TRIALS, conditions=dict.fromkeys(PARTITION_COLUMNS, halves))
    result = evaluate(VALUES, keyed, by="gender", point="sre18")
    assert [cell.name for cell in result.cells] == ["a", "b"]
    assert not result.primary.pooled
    assert evaluate(VALUES, TRIALS, point="sre18").primary.pooled
    with pytest.raises(SuperfactorError, match="no column 'mood'"):
        evaluate(VALUES, keyed, by="mood")


def write_sre18_files(sources=("cmn2", "vast")):
    """Write a key and scores from rows of (partition and source, targets, non-targets)."""
    rows = [
        (f"1 N male pstn {sources[0]}", [9, 5], [0, 0, 0, 5]),
        (f"3 N female voip {sources[0]}", [9, 9, 9, 0], [0] * 8),
        (f"1 Y male pstn {sources[0]}", [9], []),
        (f"1 N male afv {sources[1]}", [4, 4, 4], [0] * 9 + [4]),
        (f"1 N female afv {sources[1]}", [2], [0] * 30),
    ]
    key = [f"modelid segmentid side targettype {' '.join(PARTITION_COLUMNS)} data_source"]
    output = ["modelid segmentid side LLR"]
    for columns, *classes in rows:
        for label, scores in zip(["target", "nontarget"], classes, strict=True):
            for score in scores:
                output.append(f"m1 s{len(key)}.sph a {score}")
                key.append(f"m1 s{len(key)}.sph a {label} {columns}")
    for name, lines in ("key.tsv", key), ("output.tsv", output):
        Path(name).write_text("\n".join(lines).replace(" ", "\t"))
    return ["eval", "output.tsv", "key.tsv", "--operating-point", "sre18"]


def test_sre18_cost_averages_data_sources(input_directory, capsys):
    # The thresholds are 4.6 and 5.3 for calls, and 2.9 for video, which has no partitions.
    calls = (1 / 4 / 3 + 99 * 1 / 4 / 2 + (1 / 2 + 1 / 4) / 3) / 2
    video = 1 / 4 + 19 * 1 / 40
    assert main([*write_sre18_files(), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["cprimary"]
    assert [cost["actual"] for cost in result["sources"].values()] == pytest.approx([calls, video])
    assert result["actual"] == pytest.approx((calls + video) / 2)
    assert result["minimum"] == pytest.approx((1 / 4 + 19 / 40) / 2)
    assert main(write_sre18_files()) == 0
    assert f"mean of cmn2 and vast: actual {(calls + video) / 2:.3f}" in capsys.readouterr().out


def test_sre18_cost_accepts_single_source_and_rejects_unknown(input_directory, capsys):
    assert main(write_sre18_files(["VAST", "vast"])) == 0
    cost = 2 / 11 + 19 * 2 / 52
    assert f"Cprimary of vast, pooled over all trials: actual {cost:.3f}" in capsys.readouterr().out
    assert main(write_sre18_files(["cmn2", "mls"])) == 1
    assert "data_source 'mls'" in capsys.readouterr().err


def test_enrolled_models_inherit_shared_labels():
    models = replace(TRIALS, enroll_ids=[f"m{index}" for index in range(60)])
    enroll = {f"m{index}": sorted({f"r{index}", f"r{index // 6 * 6}"}) for index in range(60)}
    result = evaluate(VALUES, models, data=DATA, enroll=enroll, by="mood")
    assert {cell.enroll for cell in result.cells} == {"calm", "(mixed)"}


def test_eval_does_not_import_report_libraries(input_directory):
    code = (
        "import sys; from superfactor import compare, run, study; "
        "from superfactor.cli import main; main(); print({'matplotlib', 'jinja2'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", code, "eval", "scores.txt", "trials.txt"]
    stdout = subprocess.check_output(command, text=True)
    assert "EER" in stdout
    assert stdout.endswith("set()\n")
