from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import ndtr

from superfactor.data import Trials
from superfactor.errors import SuperfactorError
from superfactor.evaluation import bootstrap as bootstrap_module
from superfactor.evaluation.bootstrap import Bootstrap, infer_speakers
from superfactor.evaluation.costs import OperatingPoint
from superfactor.evaluation.estimates import SampledMetric, compute_correlation, compute_mean
from superfactor.evaluation.intervals import compare_eer, measure_performance
from superfactor.evaluation.metrics import measure


def make_speaker_pairs(speaker_count, targets=12, impostors=2):
    """Return the enrolment speaker and the test speaker of each trial."""
    enroll, test = np.divmod(np.arange(speaker_count**2), speaker_count)
    repeats = np.where(enroll == test, targets, impostors)
    return enroll.repeat(repeats), test.repeat(repeats)


def simulate_scores(rng, enroll, test, separation=2.5):
    """Return unit-variance scores, half due to speakers, with an EER of ndtr(-separation / 2)."""
    target_offsets, impostor_offsets = rng.normal(size=(2, enroll.max() + 1))
    shared = np.where(
        enroll == test,
        target_offsets[enroll],
        (impostor_offsets[enroll] + impostor_offsets[test]) / np.sqrt(2),
    )
    return separation * (enroll == test) + (shared + rng.normal(size=len(enroll))) / np.sqrt(2)


@pytest.mark.parametrize("speaker_count", [8, 140])
def test_bootstrap_draw_matches_metrics_of_repeated_trials(speaker_count):
    enroll, test = make_speaker_pairs(
        speaker_count, targets=4 if speaker_count == 8 else 1, impostors=1
    )
    scores, target = (
        simulate_scores(np.random.default_rng(0), enroll, test).round(1),
        enroll == test,
    )
    point = OperatingPoint(0.3)
    bootstrap = Bootstrap.draw_speakers(enroll, test, draws=5)
    result = measure_performance(scores, target, bootstrap, point)
    for draw, multiplicities in enumerate(bootstrap.multiplicities.T.astype(int)):
        repeats = np.where(
            target, multiplicities[enroll], multiplicities[enroll] * multiplicities[test]
        )
        expected = measure(scores.repeat(repeats), target.repeat(repeats), point)
        for name, metric in result.metrics.items():
            assert metric.draws[draw] == pytest.approx(getattr(expected, name), abs=1e-5), name


@pytest.mark.parametrize("speaker_count", [10, 40])
def test_intervals_cover_true_eer(speaker_count):
    rng = np.random.default_rng(speaker_count)
    enroll, test = make_speaker_pairs(speaker_count)
    covered = []
    for seed in range(300):
        first = simulate_scores(rng, enroll, test)
        second = 0.8 * first + 0.6 * simulate_scores(rng, enroll, test, separation=1.5)
        result = compare_eer(first, second, enroll == test, enroll, test, draws=200, seed=seed)
        eer, change = ndtr(-1.25), ndtr(-1.45) - ndtr(-1.25)
        covered.append(
            [
                result.first.low <= eer <= result.first.high,
                result.difference.low <= change <= result.difference.high,
            ]
        )
    coverage = np.mean(covered, axis=0)
    assert 0.90 <= coverage[0] <= 0.99
    assert coverage[1] >= 0.90


def test_compare_eer_detects_gain_despite_overlapping_intervals():
    enroll, test = make_speaker_pairs(30, targets=30)
    scores, target = simulate_scores(np.random.default_rng(0), enroll, test), enroll == test
    result = compare_eer(
        scores, scores + 0.15 * target, target, enroll.astype(str), test.astype(str)
    )
    assert result.difference.significant
    assert result.difference.value < 0
    assert result.second.high > result.first.value
    assert not compare_eer(scores, 2 * scores, target, enroll, test).difference.significant


def test_compare_eer_is_deterministic_per_seed():
    enroll, test = make_speaker_pairs(10)
    scores = simulate_scores(np.random.default_rng(0), enroll, test)
    runs = [compare_eer(scores, -scores, enroll == test, enroll, test, seed=n) for n in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_speaker_grouping_preserves_interval_width(monkeypatch):
    enroll, test = make_speaker_pairs(200, impostors=1)
    scores = simulate_scores(np.random.default_rng(0), enroll, test)
    widths = []
    for groups in 200, 100:
        monkeypatch.setattr(bootstrap_module, "MAX_GROUP_COUNT", groups)
        result = measure_performance(
            scores, enroll == test, Bootstrap.draw_speakers(enroll, test, draws=300)
        ).estimate()
        widths.append(result.high - result.low)
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


@pytest.mark.parametrize(
    ("speaker_count", "targets", "reason"), [(10, 1, "too few trials"), (3, 50, "too few speakers")]
)
def test_performance_withholds_metrics_for_small_samples(speaker_count, targets, reason):
    enroll, test = make_speaker_pairs(speaker_count, targets, impostors=10)
    result = measure_performance(
        np.zeros(len(enroll)), enroll == test, Bootstrap.draw_speakers(enroll, test)
    )
    assert result.counts.withheld_reason == reason
    assert result.estimate() is None


@pytest.fixture(scope="module")
def error_free():
    """No errors in 240 target and 760 non-target trials."""
    enroll, test = make_speaker_pairs(20)
    scores = np.where(enroll == test, 50.0, -50.0)
    return measure_performance(
        scores, enroll == test, Bootstrap.draw_speakers(enroll, test), curves=True
    )


def test_error_free_intervals_follow_rule_of_three(error_free):
    # Three targets that score as impostors do.
    three_errors = measure(np.repeat([1.0, 0.0], [237, 763]), np.arange(1000) < 240)
    upper_bounds = {
        **dict.fromkeys(["eer", "miss_rate"], 3 / 240),
        **dict.fromkeys(["min_dcf", "act_dcf"], 99 * 3 / 760),
        **dict.fromkeys(["min_cllr", "cllr"], three_errors.min_cllr),
        "false_accept_rate": 3 / 760,
    }
    for name in error_free.metrics:
        assert astuple(error_free.estimate(name)) == pytest.approx((0, 0, upper_bounds[name])), name
        difference = astuple(error_free.estimate_difference(error_free, name))
        assert difference == pytest.approx((0, -upper_bounds[name], upper_bounds[name])), name
    enroll, test = make_speaker_pairs(20)
    scores = 1.0 * (enroll == test)
    assert compare_eer(scores, scores, enroll == test, enroll, test).first.high == 3 / 240


def test_derived_metrics_propagate_margins(error_free):
    eer = error_free.metrics["eer"]
    gain = eer.compute_reduction(SampledMetric(0.05, np.full(len(eer.draws), 0.05), 20))
    assert astuple(gain.estimate) == pytest.approx((1, 0.75, 1))
    assert compute_mean([eer, eer]).estimate.high == pytest.approx(3 / 480)
    assert compute_mean([eer, eer], same_trials=True).estimate.high == pytest.approx(3 / 240)


def test_error_free_bands_have_nonzero_width(error_free):
    curves = error_free.curves
    np.testing.assert_allclose(curves.det.high, np.where(curves.det.x < 3 / 760, 1, 3 / 240))
    assert curves.misses.high.min() == pytest.approx(3 / 240)
    assert curves.false_accepts.high.min() == pytest.approx(3 / 760)
    for band in curves.actual_cost, curves.minimum_cost:
        assert band.high[band.x == 0] == pytest.approx(3 / 240)


def test_reject_all_intervals_have_nonzero_width():
    enroll, test = make_speaker_pairs(20)
    result = measure_performance(
        np.zeros(len(enroll)), enroll == test, Bootstrap.draw_speakers(enroll, test)
    )
    assert astuple(result.estimate("miss_rate")) == pytest.approx((1, 1 - 3 / 240, 1))
    assert astuple(result.estimate("min_dcf")) == pytest.approx((1, 1 - 3 / 240, 1))
    assert result.estimate("act_dcf").high == pytest.approx(1 + 99 * 3 / 760)
    assert all(
        result.estimate(name).low < metric.value
        for name, metric in result.metrics.items()
        if metric.value
    )


@pytest.mark.parametrize("separation", [3, 7])
def test_intervals_cover_min_dcf_with_rare_false_accepts(separation):
    rng, (enroll, test) = np.random.default_rng(0), make_speaker_pairs(20)
    thresholds = np.linspace(0, 7, 701)
    expected = (ndtr(thresholds - separation) + 99 * ndtr(-thresholds)).min()
    bootstrap = Bootstrap.draw_speakers(enroll, test, draws=100)
    score_sets = (simulate_scores(rng, enroll, test, separation) for _ in range(100))
    result = [
        measure_performance(scores, enroll == test, bootstrap).estimate("min_dcf")
        for scores in score_sets
    ]
    assert np.mean([estimate.low <= expected <= estimate.high for estimate in result]) >= 0.9


def test_curves_match_direct_counts():
    enroll, test = make_speaker_pairs(20)
    scores, target = 3 * simulate_scores(np.random.default_rng(0), enroll, test) - 3, enroll == test
    curves = measure_performance(
        scores, target, Bootstrap.draw_speakers(enroll, test), curves=True
    ).curves
    below = (scores[target] < curves.misses.x[:, None]).mean(axis=1)
    above = (scores[~target] >= curves.false_accepts.x[:, None]).mean(axis=1)
    np.testing.assert_allclose(curves.misses.y, below, atol=1e-12)
    np.testing.assert_allclose(curves.false_accepts.y, above, atol=1e-12)
    for index in 10, 40, 55:
        prior = 1 / (1 + np.exp(-curves.actual_cost.x[index]))
        expected = measure(scores, target, OperatingPoint(prior))
        assert curves.actual_cost.y[index] == pytest.approx(expected.act_dcf)
        assert curves.minimum_cost.y[index] == pytest.approx(expected.min_dcf)


def test_sampled_metrics_combine_per_draw():
    values = np.random.default_rng(0).uniform(0.1, 0.4, (2, 6, 21))
    first, second = ([SampledMetric(row[0], row[1:], 30) for row in rows] for rows in values)
    r = compute_correlation(first, second)
    assert r.value == pytest.approx(np.corrcoef(values[:, :, 0])[0, 1])
    assert r.draws[4] == pytest.approx(np.corrcoef(values[:, :, 5])[0, 1])
    np.testing.assert_allclose(compute_mean(first).draws, values[0, :, 1:].mean(axis=0))
    assert second[0].compute_reduction(first[0]).value == 1 - values[1, 0, 0] / values[0, 0, 0]
    assert first[0].compute_reduction(first[0] - first[0]) is None
    assert compute_correlation([first[0]] * 6, second) is None


def test_infer_speakers_links_ids_by_target_trials():
    trials = Trials.from_pairs([("a", "b"), ("b", "c"), ("x", "y"), ("a", "y"), ("x", "z")])
    enroll, test = infer_speakers(trials, np.array([True, True, True, False, False]))
    assert len({enroll[0], test[0], enroll[1], test[1], enroll[3]}) == 1
    assert enroll[2] == test[2] == test[3] != enroll[0]
    assert test[4] not in (enroll[0], enroll[2])


def test_compare_eer_rejects_speaker_length_mismatch():
    with pytest.raises(SuperfactorError, match="per trial"):
        compare_eer(np.arange(3.0), np.arange(3.0), np.array([0, 1, 1]), [0, 1], [1, 1])
