"""The reprs of result objects."""

from dataclasses import fields, is_dataclass

import numpy as np

from superfactor.backend.options import Scoring
from superfactor.data import Segment, Trials
from superfactor.evaluation import intervals
from superfactor.experiments import diarization_evaluation, evaluation
from superfactor.experiments.compare import Comparison
from superfactor.experiments.results.comparison import ScorerResult
from superfactor.experiments.results.study import CompensationEffect, StudyCell
from superfactor.experiments.run import Run
from superfactor.experiments.study import Study


def iter_results(value):
    """Yield every result dataclass reachable from `value`."""
    if is_dataclass(value) and not isinstance(value, Scoring):
        yield value
        yield from iter_results([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_results(item)


def test_result_reprs_fit_one_line(tmp_path):
    enroll, test = np.divmod(np.arange(400).repeat(5), 20)
    target, names = enroll == test, list(map(str, range(20)))
    trials = Trials(names, names, enroll, test, target, {"side": (["a", "b"], test % 2)})
    scores = np.random.default_rng(0).normal(target)
    result = evaluation.evaluate(scores, trials, by="side", against=-scores, point="sre18")
    systems = result.overall
    entry, cell = (
        ScorerResult(Scoring("linear"), "z", *systems, 9, 0.1),
        StudyCell(*systems, 0, 1, "matched"),
    )
    results = [
        Run(tmp_path, None, result, [], [], [], []),
        Comparison(
            "data", "model", (), systems[0].counts, [entry] * 9, [entry] * 20, "z", 0.1, "", 500
        ),
        Study(
            "data",
            "model",
            True,
            (),
            ["mood"],
            names,
            None,
            CompensationEffect(*systems),
            [cell] * 400,
            None,
            500,
            [],
        ),
        intervals.compare_eer(scores, -scores, target, enroll, test),
        diarization_evaluation.evaluate_diarization({}, {name: [Segment(0, 9)] for name in names}),
    ]
    texts = {repr(item) for item in iter_results(results)}
    assert "<Study data='data', by=['mood'], cells=400>" in texts
    assert [text for text in texts if len(text) > 80 or "\n" in text] == []
