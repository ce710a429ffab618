"""Calibration, on scores whose true likelihood ratios are known."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from superfactor.backend.calibration import MEASURES, Calibration, Evidence, compute_quality
from superfactor.data import Voiceprints
from superfactor.errors import SuperfactorError
from superfactor.evaluation.metrics import measure

TRIAL_COUNT = 60_000
SHORTNESS_COLUMN, SESSION_COLUMN, SPREAD_COLUMN = map(
    MEASURES.index, ("shortness", "shared_session", "spread")
)


def simulate_trials(seed):
    """Simulate trials: shortness narrows the gap, a shared session adds, spread is noise."""
    rng = np.random.default_rng(seed)
    target, measures = rng.random(TRIAL_COUNT) < 0.3, np.zeros((TRIAL_COUNT, len(MEASURES)))
    measures[:, [SHORTNESS_COLUMN, SPREAD_COLUMN]] = rng.random((TRIAL_COUNT, 2))
    measures[:, SESSION_COLUMN] = rng.integers(0, 2, TRIAL_COUNT)
    gap, shift = 3 - 1.5 * measures[:, SHORTNESS_COLUMN], 0.5 * measures[:, SESSION_COLUMN]
    centered = rng.standard_normal(TRIAL_COUNT) + gap * (target - 0.5)
    return Evidence(40 + 10 * (centered + shift), measures), target, gap * centered


def fit_calibration(evidence, target, weights=None):
    weights = np.ones(len(target)) if weights is None else weights
    return Calibration.fit(evidence, target, weights, (int(target.sum()), int((~target).sum())))


@pytest.fixture(scope="module")
def calibration():
    return fit_calibration(*simulate_trials(0)[:2])


def test_calibration_recovers_moderate_true_llrs(calibration):
    evidence, target, true_llrs = simulate_trials(1)
    ratios = calibration.compute_llrs(evidence)
    assert np.median(np.abs(ratios - true_llrs)[np.abs(true_llrs) < 2]) < 0.15
    assert measure(ratios, target).cllr < measure(true_llrs, target).cllr + 0.005


@pytest.mark.parametrize("shared", [0, 1])
def test_calibration_rejects_impostors_with_or_without_shared_session(calibration, shared):
    evidence, target, _ = simulate_trials(1)
    ratios = calibration.compute_llrs(
        evidence[~target & (evidence.quality[:, SESSION_COLUMN] == shared)]
    )
    assert np.mean(ratios >= math.log(99)) < 0.01
    assert np.mean(ratios >= calibration.compute_threshold(0.05)) < 0.05


def test_fit_ignores_uninformative_measures(calibration):
    uninformative, constant = calibration.measures["spread"], calibration.measures["several"]
    assert max(abs(10 * uninformative.slope), abs(uninformative.offset)) < 0.15
    assert (constant.slope, constant.offset) == (0, 0)


def test_fit_ignores_trials_with_zero_weight():
    evidence, target, _ = simulate_trials(2)
    evidence, target = evidence[:4000], target[:4000]
    # Half of the impostors score as high as targets, and have zero weight.
    corrupted = ~target & (np.arange(4000) % 2 == 0)
    shifted = Evidence(evidence.scores + 20 * corrupted, evidence.quality)
    weighted, filtered = (
        fit_calibration(shifted, target, 1.0 - corrupted),
        fit_calibration(evidence[~corrupted], target[~corrupted]),
    )
    assert (
        np.median(np.abs(weighted.compute_llrs(evidence) - filtered.compute_llrs(evidence))) < 0.1
    )
    assert (
        np.median(
            np.abs(
                fit_calibration(shifted, target).compute_llrs(evidence)
                - filtered.compute_llrs(evidence)
            )
        )
        > 0.5
    )


@given(st.lists(st.floats(-20, 20), min_size=len(MEASURES), max_size=len(MEASURES)))
def test_llrs_are_monotonic_and_bounded(calibration, measures):
    scores = np.concatenate([[-1e6], np.linspace(-50, 150, 98), [1e6]])
    ratios = calibration.compute_llrs(Evidence(scores, np.tile(measures, (100, 1))))
    assert np.diff(ratios).min() > -1e-9
    bounds = -math.log(calibration.targets + 1), math.log(calibration.nontargets + 1)
    assert (ratios[0], ratios[-1]) == pytest.approx(bounds)


def test_measures_are_clipped_to_training_range(calibration):
    measures = np.zeros((3, len(MEASURES)))
    measures[:, SESSION_COLUMN] = 0, 1, 9
    unshared, shared, out_of_range = calibration.compute_llrs(Evidence(np.full(3, 50.0), measures))
    assert unshared > shared == out_of_range


def test_llrs_of_separable_set_are_bounded_by_trial_counts():
    target = np.arange(60) < 20
    evidence = Evidence(10.0 * target + np.linspace(0, 1, 60), np.zeros((60, len(MEASURES))))
    ratios = fit_calibration(evidence, target).compute_llrs(evidence)
    assert 0 < ratios[target].min() <= ratios.max() < math.log(41)
    assert 0 > ratios[~target].max() >= ratios.min() > -math.log(21)


@pytest.mark.parametrize("rate", [0.002, 0.05, 0.3])
def test_threshold_meets_rate_in_worst_condition(calibration, rate):
    def simulate_impostors(seed):
        evidence, target, _ = simulate_trials(seed)
        return [Evidence(evidence.scores + shift, evidence.quality)[~target] for shift in (0, 8)]

    threshold = calibration.fit_thresholds(simulate_impostors(3)).compute_threshold(rate)
    easy, hard = (
        np.mean(calibration.compute_llrs(condition) >= threshold)
        for condition in simulate_impostors(4)
    )
    assert easy < hard == pytest.approx(rate, rel=0.3)


@pytest.mark.parametrize("rate", [1e-6, 0.6, math.nan])
def test_threshold_rejects_unsupported_rate(calibration, rate):
    with pytest.raises(SuperfactorError, match="cannot set a false-accept rate"):
        calibration.compute_threshold(rate)


def generate_voiceprints(rng, count):
    return Voiceprints(
        rng.choice([0, 0.8, 5, 60], count),
        rng.integers(1, 5, count),
        rng.choice([3500.0, 5500, 6500, 8000], count),
        (),
        *rng.lognormal(size=(2, count, 2)),
        rng.normal(size=(count, 2, 3)),
        rng.normal(size=(count, 2, 4)),
        rng.normal(size=(count, 2, 5)),
    )


def compute_trial_quality(*sides):
    band = int(any(side.bandwidth[0] < 6125 for side in sides))
    losses = [min(max((7000 - side.bandwidth[0]) / 3000, 0), 1) for side in sides]
    return {
        "shortness": sum(1 / math.sqrt(max(side.seconds[0], 0.5)) for side in sides),
        "several": sum(1 - 1 / side.recordings[0] for side in sides),
        "narrowband": band,
        "shared_band_loss": min(losses),
        "band_mismatch": max(losses) - min(losses),
        "spread": sum(math.log(side.spread[0, band]) for side in sides),
        "divergence": sum(math.log(side.divergence[0, band]) for side in sides),
        "shared_session": math.asinh(8 * np.dot(*(side.session[0, band] for side in sides))),
        "shared_usage": np.dot(
            *(side.usage[0, band] * side.divergence[0, band] ** 0.5 for side in sides)
        ),
        "shared_neighbours": np.dot(*(side.neighbors[0, band] for side in sides)),
    }


@pytest.mark.parametrize("sizes", [(1, 1), (3, 7), (300, 20)])
def test_compute_quality_matches_definitions_and_is_symmetric(sizes):
    rng = np.random.default_rng(5)
    enroll, test = (generate_voiceprints(rng, size) for size in sizes)
    rows, columns = (rng.integers(size, size=50, dtype=np.int32) for size in sizes)
    qualities = (
        compute_trial_quality(enroll[[row]], test[[column]])
        for row, column in zip(rows, columns, strict=True)
    )
    expected = [[measures[name] for name in MEASURES] for measures in qualities]
    np.testing.assert_allclose(compute_quality(enroll, test, rows, columns), expected, atol=1e-5)
    np.testing.assert_allclose(compute_quality(test, enroll, columns, rows), expected, atol=1e-5)
