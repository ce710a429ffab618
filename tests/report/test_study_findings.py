"""The summary sentences of `study`, on cells with known error rates."""

from itertools import product

import numpy as np
import pytest

from superfactor.evaluation.estimates import SampledMetric
from superfactor.evaluation.intervals import Counts, Performance
from superfactor.experiments.pages.study import build_cells_table, summarize_findings
from superfactor.experiments.results.study import StudyCell, StudyResult

#: The EER before and after. Condition d has too few trials.
EERS = {
    "aa": (0.04, 0.04),
    "bb": (0.06, 0.06),
    "cc": (0.08, 0.08),
    "ab": (0.40, 0.30),
    "ba": (0.44, 0.20),
    "ac": (0.20, 0.15),
    "ca": (0.20, 0.15),
    "bc": (0.10, 0.12),
    "cb": (0.10, 0.12),
}


def make_performance(eer):
    if eer is None:
        return Performance(Counts(2, 2, 2))
    draws = eer + np.linspace(-0.01, 0.01, 21)
    return Performance(Counts(500, 5000, 30), {"eer": SampledMetric(eer, draws, 30)})


def make_study(eers):
    cells = [
        StudyCell(
            *map(make_performance, eers.get("abcd"[enroll] + "abcd"[test], (None, None))),
            *(enroll, test, "matched" if enroll == test else "mood mismatched"),
        )
        for enroll, test in product(range(4), repeat=2)
    ]
    unused = dict.fromkeys(["data", "protocol", "scoring", "model"])
    return StudyResult(
        by=["mood"],
        conditions=list("abcd"),
        overall=cells[0],
        cells=cells,
        compensates=True,
        warnings=(),
        draw_count=None,
        skipped=None,
        **unused,
    )


def test_findings_count_mirrored_cells_once_and_table_lists_both():
    study = make_study(EERS)
    text = " ".join(summarize_findings(study))
    assert "helps significantly in 2 of 6 pairs of conditions, most in a ↔ b: -17.0 points" in text
    assert "hurts significantly in 1 of 6 pairs" in text
    assert "for a figure: 4 of 10 pairs" in text
    assert all(phrase in text for phrase in ("worst in a ↔ b at 25.0%", "and b ↔ c at 12.0%"))
    rows = {row[0] + row[1]: row for row in build_cells_table(study).rows}
    assert (len(rows), rows["ab"][6].value, rows["ba"][6].value) == (16, 0.3, 0.2)


def test_correlation_uses_condition_pairs():
    before = np.array([0.04, 0.06, 0.08, 0.42, 0.2, 0.1])
    after = np.array([0.04, 0.06, 0.08, 0.25, 0.15, 0.12])
    expected = np.corrcoef(before, 1 - after / before)[0, 1]
    assert make_study(EERS).correlation.value == pytest.approx(expected)
    # Two conditions make four cells, but three points are too few.
    assert (
        make_study({name: eers for name, eers in EERS.items() if "c" not in name}).correlation
        is None
    )


def test_findings_omit_worst_condition_when_tied():
    assert "worst" not in " ".join(summarize_findings(make_study(dict.fromkeys(EERS, (0.0, 0.0)))))
