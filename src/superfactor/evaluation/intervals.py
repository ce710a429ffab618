"""Metrics with their intervals, and paired differences between systems."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from superfactor.data import Bools, Floats
from superfactor.evaluation.bootstrap import Bootstrap
from superfactor.evaluation.costs import DEFAULT_POINT, OperatingPoint
from superfactor.evaluation.curves import Curves, compute_curves, select_plot_thresholds
from superfactor.evaluation.estimates import Estimate, SampledMetric
from superfactor.evaluation.margins import UndetectedRates
from superfactor.evaluation.metrics import measure_sorted, sort_by_class, to_labels
from superfactor.evaluation.reprs import format_repr
from superfactor.evaluation.roc import Roc, find_corners

#: With fewer trials of either class, or fewer speakers, an interval is unreliable.
MIN_TRIAL_COUNT = 20
MIN_SPEAKER_COUNT = 4
#: Draws are counted at the hull's vertices and at most this many other corners of the ROC.
MAX_CORNER_COUNT = 256


@dataclass(frozen=True)
class Counts:
    """The sample sizes of a metric. `speakers` counts those with a target trial."""

    targets: int
    nontargets: int
    speakers: int

    @classmethod
    def from_labels(cls, target: Bools, bootstrap: Bootstrap) -> Counts:
        targets = int(np.count_nonzero(target))
        return cls(targets, len(target) - targets, bootstrap.count_speakers(target))

    @property
    def withheld_reason(self) -> str | None:
        """Why metrics are withheld, or None if the counts are sufficient."""
        if min(self.targets, self.nontargets) < MIN_TRIAL_COUNT:
            return "too few trials"
        return "too few speakers" if self.speakers < MIN_SPEAKER_COUNT else None


@dataclass(frozen=True, eq=False)
class Performance:
    """One system's results on a set of trials. `metrics` is empty if `counts` are too low."""

    counts: Counts
    #: Keyed by the field names of `Metrics`.
    metrics: Mapping[str, SampledMetric] = field(default_factory=dict)
    curves: Curves | None = None

    def __repr__(self) -> str:
        return format_repr(self, eer=self.eer, **vars(self.counts))

    @property
    def eer(self) -> float | None:
        return self.metrics["eer"].value if self.metrics else None

    def estimate(self, name: str = "eer") -> Estimate | None:
        return self.metrics[name].estimate if name in self.metrics else None

    def estimate_difference(self, other: Performance, name: str = "eer") -> Estimate | None:
        """Return the metric `name` minus that of `other`. Both must use the same draws."""
        if name not in self.metrics or name not in other.metrics:
            return None
        return (self.metrics[name] - other.metrics[name]).estimate


@dataclass(frozen=True)
class EerComparison:
    """Two systems' EERs, and `second` minus `first`: negative if the second is better."""

    first: Estimate
    second: Estimate
    difference: Estimate

    def __repr__(self) -> str:
        return format_repr(
            self,
            first=self.first.value,
            second=self.second.value,
            significant=self.difference.significant,
        )

    def __str__(self) -> str:
        difference = self.difference
        return (
            f"EER {self.first.value:.2%} to {self.second.value:.2%}: {100 * difference.value:+.2f} "
            f"points ({100 * difference.low:+.2f} to {100 * difference.high:+.2f}), "
            f"{'significant' if difference.significant else 'not significant'}"
        )


def compare_eer(
    first: Floats,
    second: Floats,
    target: Bools,
    enroll_speakers: ArrayLike,
    test_speakers: ArrayLike,
    *,
    draws: int | None = None,
    seed: int = 0,
) -> EerComparison:
    """Compare two systems' scores for the same trials, on the same draws of speakers.

    Parameters
    ----------
    first, second : (trials,)
        Each system's scores, in the same order. They need not share a scale.
    target : (trials,)
        True or 1 for a target trial.
    enroll_speakers, test_speakers : (trials,)
        The speaker on each side of each trial, as names or numbers.
    draws
        How many times to resample the speakers: by default 500, or 125 above two million trials.
    seed
        The random seed of the draws.

    Returns
    -------
    EerComparison
        Both EERs and `second` minus `first`, as fractions with 95% intervals.

    Examples
    --------
    >>> enroll, test = np.divmod(np.arange(400).repeat(5), 20)
    >>> target, noise = enroll == test, np.sin(np.arange(2000))
    >>> result = compare_eer(noise + target, noise + 3 * target, target, enroll, test)
    >>> round(result.first.value, 2), result.second.value, result.difference.significant
    (0.24, 0.0, True)
    """
    bootstrap = Bootstrap.draw_speakers(enroll_speakers, test_speakers, draws=draws, seed=seed)
    labels = to_labels(target)
    first_eer, second_eer = (
        _resample_metrics(np.asarray(scores), labels, bootstrap, DEFAULT_POINT).metrics["eer"]
        for scores in (first, second)
    )
    return EerComparison(first_eer.estimate, second_eer.estimate, (second_eer - first_eer).estimate)


def measure_performance(
    scores: Floats,
    target: Bools,
    bootstrap: Bootstrap,
    point: OperatingPoint = DEFAULT_POINT,
    *,
    curves: bool = False,
) -> Performance:
    """Return every metric with its draws, or only counts and curves if the counts are too low."""
    counts = Counts.from_labels(target, bootstrap)
    if not counts.withheld_reason:
        return _resample_metrics(scores, target, bootstrap, point, curves)
    if not curves:
        return Performance(counts)
    classes = sort_by_class(scores, target)
    thresholds = np.union1d(find_corners(*classes), select_plot_thresholds(*classes))
    empty_draws = Roc(thresholds, *np.zeros((2, 0, len(thresholds) + 1)))
    return Performance(counts, curves=compute_curves(*classes, empty_draws, counts.speakers))


def _resample_metrics(
    scores: Floats, target: Bools, bootstrap: Bootstrap, point: OperatingPoint, curves: bool = False
) -> Performance:
    classes = sort_by_class(scores, target)
    counts = Counts.from_labels(target, bootstrap)
    thresholds = np.union1d(_select_hull_thresholds(*classes), [point.threshold])
    if curves:
        thresholds = np.union1d(thresholds, select_plot_thresholds(*classes))
    histograms, losses = bootstrap.accumulate_draws(scores, target, thresholds)
    sizes = histograms.sum(axis=-1)
    valid = sizes.all(axis=0)  # A draw can miss every speaker of a small cell.
    rocs = Roc.from_counts(thresholds, *histograms[:, valid])
    metrics = measure_sorted(*classes, point)
    undetected = UndetectedRates.from_counts(counts.targets, counts.nontargets)
    misses, false_accepts = metrics.miss_rate, metrics.false_accept_rate
    observed = Roc.from_sorted(thresholds, *classes)
    bayes_index = rocs.find_threshold_index(point.threshold)
    cllr = (losses[:, valid] / sizes[:, valid]).mean(axis=0)
    samples = {
        "eer": (rocs.eer, undetected.bound_eer(metrics.eer)),
        "min_dcf": (rocs.compute_min_dcf(point), undetected.bound_min_dcf(observed, point.weights)),
        "act_dcf": (
            rocs.compute_act_dcf(point),
            undetected.bound_act_dcf(misses, false_accepts, point.weights),
        ),
        "cllr": (cllr, undetected.bound_cllr(metrics.cllr, minimum=False)),
        "min_cllr": (rocs.min_cllr, undetected.bound_cllr(metrics.min_cllr, minimum=True)),
        "miss_rate": (rocs.misses[:, bayes_index], undetected.bound_miss_rate(misses)),
        "false_accept_rate": (
            rocs.false_accepts[:, bayes_index],
            undetected.bound_false_accept_rate(false_accepts),
        ),
    }
    sampled_metrics = {}
    for name, (values, margins) in samples.items():
        draws = np.full(len(valid), np.nan)
        draws[valid] = values
        is_rate = name not in ("act_dcf", "cllr")
        sampled_metrics[name] = SampledMetric(
            getattr(metrics, name), draws, counts.speakers, is_rate, margins
        )
    return Performance(
        counts, sampled_metrics, compute_curves(*classes, rocs, counts.speakers) if curves else None
    )


def _select_hull_thresholds(targets: Floats, nontargets: Floats) -> Floats:
    """Return a small subset of thresholds that preserves the ROC's convex hull."""
    candidates = find_corners(targets, nontargets)
    vertices = candidates[np.diff(Roc.from_sorted(candidates, targets, nontargets).posteriors) > 0]
    return np.union1d(vertices, candidates[:: -(-len(candidates) // MAX_CORNER_COUNT)])
