import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llreval.quick_eval import tarnon_2_eer_cllr_mincllr

from superfactor.errors import SuperfactorError
from superfactor.evaluation.costs import OperatingPoint, get_named_points
from superfactor.evaluation.metrics import compute_primary_cost, measure
from superfactor.evaluation.roc import Roc

# Few distinct values, so that ties within and between the classes are common.
tied_scores = st.lists(st.integers(-6, 6).map(float), min_size=1, max_size=25)


def join_classes(targets, nontargets):
    scores = np.concatenate([targets, nontargets]).astype(float)
    return scores, np.arange(len(scores)) < len(targets)


def sweep_thresholds(targets, nontargets):
    return [
        (np.mean(np.less(targets, threshold)), np.mean(np.greater_equal(nontargets, threshold)))
        for threshold in [*targets, *nontargets, np.inf]
    ]


def test_measure_matches_worked_example():
    result = measure(*join_classes([-1, 1, 2, 5], [-4, -3, -2, 0, 1]))
    assert result.eer == pytest.approx(2 / 9)
    assert result.cllr == pytest.approx(0.634827, abs=1e-6)
    assert result.min_cllr == pytest.approx(0.445984, abs=1e-6)
    assert result.min_dcf == pytest.approx(0.5)
    assert (result.miss_rate, result.false_accept_rate, result.act_dcf) == (0.75, 0, 0.75)
    assert (result.targets, result.nontargets) == (4, 5)


@pytest.mark.parametrize(
    ("targets", "nontargets", "eer", "min_cost"),
    [([3] * 2, [3] * 18, 0.5, 1), ([1], [0], 0, 0), ([0], [1], 0.5, 1), ([900], [-900], 0, 0)],
)
def test_measure_handles_extreme_scores(targets, nontargets, eer, min_cost):
    result = measure(*join_classes(targets, nontargets))
    assert (result.eer, result.min_dcf, result.min_cllr) == pytest.approx((eer, min_cost, min_cost))
    assert np.isfinite(result.cllr)


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_measure_matches_llreval(decimals):
    rng = np.random.default_rng(decimals)
    targets = rng.normal(2, 2, 3000).round(decimals)
    nontargets = rng.normal(-2, 1.5, 70_000).round(decimals)
    result = measure(*join_classes(targets, nontargets))
    expected = tarnon_2_eer_cllr_mincllr(targets, nontargets)
    assert (result.eer, result.cllr, result.min_cllr) == pytest.approx(expected, abs=1e-6)


@given(tied_scores, tied_scores)
def test_eer_equals_best_mixture_of_two_thresholds(targets, nontargets):
    points = sweep_thresholds(targets, nontargets)
    crossings = [
        miss + (other_miss - miss) * (accept - miss) / (accept - miss + other_miss - other_accept)
        for miss, accept in points
        for other_miss, other_accept in points
        if miss <= accept and other_miss > other_accept
    ]
    assert measure(*join_classes(targets, nontargets)).eer == pytest.approx(
        min(crossings), abs=1e-12
    )


@given(tied_scores, tied_scores, st.sampled_from([0.001, 0.01, 0.5, 0.9]), st.sampled_from([1, 10]))
def test_detection_costs_match_definition(targets, nontargets, prior, miss_cost):
    def compute_cost(miss, accept):
        total = miss_cost * prior * miss + (1 - prior) * accept
        return total / min(miss_cost * prior, 1 - prior)

    result = measure(*join_classes(targets, nontargets), OperatingPoint(prior, miss_cost))
    bayes_threshold = np.log((1 - prior) / (miss_cost * prior))
    errors = (
        np.mean(np.less(targets, bayes_threshold)),
        np.mean(np.greater_equal(nontargets, bayes_threshold)),
    )
    best = min(compute_cost(*pair) for pair in sweep_thresholds(targets, nontargets))
    assert (result.act_dcf, result.min_dcf) == pytest.approx((compute_cost(*errors), best))
    assert result.min_cllr <= min(result.cllr, 1) + 1e-12


def test_batched_roc_matches_individual_curves():
    counts = np.random.default_rng(0).poisson(1.0, (2, 300, 30)).astype(float)
    batched = Roc.from_counts(np.arange(29.0), *counts)
    individual = [Roc.from_counts(np.arange(29.0), *pair) for pair in zip(*counts, strict=True)]
    np.testing.assert_allclose(batched.eer, [roc.eer for roc in individual], atol=1e-9)
    np.testing.assert_allclose(batched.min_cllr, [roc.min_cllr for roc in individual], atol=1e-9)


def test_primary_cost_weights_partitions_equally():
    rng = np.random.default_rng(1)
    small = join_classes(rng.normal(3, 3, 20), rng.normal(0, 3, 100))
    large = join_classes(rng.normal(8, 2, 200), rng.normal(-4, 3, 1000))
    scores, target = np.concatenate([small[0], large[0]]), np.concatenate([small[1], large[1]])
    points = get_named_points("SRE18")
    result = compute_primary_cost(scores, target, points, np.repeat([0, 1], [120, 1200]))
    costs = [measure(*part, point).act_dcf for part in (small, large) for point in points]
    repeated = [np.concatenate([np.tile(a, 10), b]) for a, b in zip(small, large, strict=True)]
    assert result.actual == pytest.approx(np.mean(costs))
    assert result.minimum == pytest.approx(compute_primary_cost(*repeated, points).minimum)
    assert not result.pooled
    assert compute_primary_cost(scores, target, points).pooled


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([1, np.nan, 0], [1, 1, 0], "Trial 2 has the score nan"),
        ([1, 0, -np.inf], [1, 0, 0], "Trial 3 has the score -inf"),
        ([1, 2], [1, 1], "0 non-target"),
        ([], [], "0 target"),
        ([1, 2, 3], [1, 0], "one label for each trial"),
        ([1, 2], [1, -1], "Labels must be"),
        ([1, 2], ["target", "nontarget"], "Labels must be"),
    ],
)
def test_measure_rejects_invalid_scores_and_labels(scores, labels, message):
    with pytest.raises(SuperfactorError, match=message):
        measure(np.array(scores), np.array(labels))


@pytest.mark.parametrize("values", [(0,), (1,), (np.nan,), (0.1, 0), (0.1, 1, np.inf), (1e-300,)])
def test_operating_point_rejects_invalid_values(values):
    with pytest.raises(SuperfactorError):
        OperatingPoint(*values)


def test_costs_module_does_not_import_scipy():
    code = "import sys, superfactor.evaluation.costs; print('scipy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
