import csv
from dataclasses import replace

import numpy as np
import pytest

from superfactor.backend.options import Scoring
from superfactor.data import Audio, Manifest, Recording
from superfactor.errors import SuperfactorError
from superfactor.evaluation.metrics import measure
from superfactor.experiments.compare import compare
from superfactor.experiments.demo import demo, synthesize_corpus
from superfactor.experiments.evaluation import evaluate
from superfactor.experiments.run import run
from superfactor.experiments.study import study
from superfactor.training.protocol import make_trials

SMALL_SETTINGS = ["ubm.gaussians=8", "scoring.clusters=2"]
#: One front end and no augmentation, since other tests train the full `default` recipe.
SINGLE_VIEW_SETTINGS = [*SMALL_SETTINGS, "views={}", "augment={}"]


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    return demo(tmp_path_factory.mktemp("demo"), settings=SINGLE_VIEW_SETTINGS)


@pytest.fixture(scope="module")
def unknown_speakers():
    return Manifest(
        [
            replace(
                recording,
                labels={
                    **recording.labels,
                    "speaker": f"new {index // 6}",
                    "take": recording.id[-1],
                },
            )
            for index, recording in enumerate(synthesize_corpus(speakers=8, seconds=3, seed=1))
        ]
    )


def read_table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_demo_marks_data_synthetic_and_outputs_reproduce_eer(demo_run):
    directory, eer = demo_run.output_directory, demo_run.evaluation.metrics.eer
    assert 0 < eer < 0.35
    assert "synthetic" in demo_run.report.read_text("utf-8")
    reevaluated = evaluate(
        directory / "scores.txt", directory / "trials.txt", data=directory / "tested.tsv"
    )
    assert reevaluated.metrics.eer == pytest.approx(eer, abs=1e-3)


def test_run_splits_single_recordings_and_lists_skipped(tmp_path):
    corpus = synthesize_corpus(speakers=10, sessions=1, takes=1, seconds=24)
    unusable = [
        Recording("lost", tmp_path / "ann" / "lost.wav", labels={"speaker": "ann"}),
        Recording("hush", Audio(np.zeros(32_000), 16_000), labels={"speaker": "synthetic00"}),
    ]
    result = run(
        Manifest([*corpus, *unusable]),
        tmp_path / "out",
        recipe="superfactors",
        settings=SMALL_SETTINGS,
    )
    page = result.report.read_text("utf-8")
    assert all(text in page for text in ("cut into chunks", "Left out: 2", "lost.wav", "hush"))
    assert str(tmp_path) not in page


def test_study_cells_match_direct_scoring(demo_run, unknown_speakers, tmp_path):
    system = demo_run.system.equalize_cohorts()
    result = study(unknown_speakers, demo_run.system, by="take")
    result.write(tmp_path / "page.html")
    rows = {(row["enroll"], row["test"]): row for row in read_table(tmp_path / "page.tsv")}
    trials, takes = result.protocol.trials, np.array(unknown_speakers.get_column("take"))
    trials = trials[(takes[trials.enroll] == "0") & (takes[trials.test] == "1")]
    for column, compensate in ("eer_before", False), ("eer_after", None):
        scores = system.score(
            unknown_speakers, trials, scoring=Scoring(compensate=compensate, raw=True)
        )
        expected = measure(scores.values, trials.target).eer
        assert float(rows["0", "1"][column]) == pytest.approx(expected, abs=1e-5)
    assert rows["0", "1"]["targets"] == str(8 * 3 * 2)
    assert list(result.groups) == ["matched", "take mismatched"]
    with pytest.raises(SuperfactorError, match="no 'mood' column"):
        study(unknown_speakers, system, by="mood")


def test_compare_covers_all_scorers_and_cluster_sweep(demo_run, unknown_speakers, tmp_path):
    system, trials = demo_run.system, make_trials(unknown_speakers, ["session"]).trials
    compare(unknown_speakers, trials, system).write(tmp_path / "page.html")
    rows = {row["scorer"]: row for row in read_table(tmp_path / "page.tsv")}
    assert {name.split(",")[0] for name in rows} == set(system.scorers)
    scores = system.score(
        unknown_speakers, trials, scoring=Scoring(scorer="linear", residual=False)
    )
    expected = measure(scores.values, trials.target).eer
    assert float(rows["linear, D = 0"]["eer"]) == pytest.approx(expected, abs=1e-5)
    sweep = read_table(tmp_path / "page.clusters.tsv")
    assert [row["clusters"] for row in sweep] == list("12481248")
    assert int(sweep[2]["dimension"]) == 4 * int(sweep[0]["dimension"])
