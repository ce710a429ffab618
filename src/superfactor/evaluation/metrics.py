"""EER, detection costs and Cllr. A trial is accepted when its score is at least the threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from superfactor.data import Bools, Floats, Integers
from superfactor.errors import InsufficientDataError, InvalidArgumentError, InvalidInputError
from superfactor.evaluation.costs import DEFAULT_POINT, OperatingPoint
from superfactor.evaluation.reprs import format_repr
from superfactor.evaluation.roc import Roc, find_corners

#: Scores are processed in blocks of this size, so that temporary arrays stay in cache.
BLOCK_SIZE = 1 << 15
#: No real score is this large, and sums of smaller ones cannot overflow.
MAX_SCORE = 1e100


@dataclass(frozen=True)
class Metrics:
    """Discrimination and calibration metrics of one set of scores. Rates are fractions.

    `eer`, `min_dcf` and `min_cllr` depend only on the order of the scores. The others read the
    scores as natural-log likelihood ratios, and mean little for raw ones.
    """

    #: The equal error rate of the ROC's convex hull.
    eer: float
    min_dcf: float
    act_dcf: float
    cllr: float
    min_cllr: float
    targets: int
    nontargets: int
    #: The two error rates at the operating point's Bayes threshold.
    miss_rate: float
    false_accept_rate: float

    def __repr__(self) -> str:
        return format_repr(self, eer=self.eer, min_dcf=self.min_dcf, cllr=self.cllr)


@dataclass(frozen=True)
class PrimaryCost:
    """NIST's Cprimary. It is `pooled` when the trials were not weighted by partition."""

    actual: float
    minimum: float
    pooled: bool
    #: The cost of each source of data, where this is their mean.
    sources: Mapping[str, PrimaryCost] = field(default_factory=dict)

    def __repr__(self) -> str:
        return format_repr(self, actual=self.actual, minimum=self.minimum, pooled=self.pooled)


def measure(scores: Floats, target: Bools, point: OperatingPoint = DEFAULT_POINT) -> Metrics:
    """Compute every metric of `scores`.

    Parameters
    ----------
    scores : (trials,)
        A higher score favours a target. Actual costs read them as natural-log likelihood ratios.
    target : (trials,)
        True or 1 for a target trial. Both classes must occur.
    point
        The prior and costs of the detection costs and of the Bayes threshold.

    Returns
    -------
    Metrics
        The metrics without intervals, and with rates as fractions.

    Examples
    --------
    >>> scores = np.array([-1, 1, 2, 5, -4, -3, -2, 0, 1])
    >>> measure(scores, np.arange(9) < 4)
    <Metrics eer=0.2222, min_dcf=0.5, cllr=0.6348>
    """
    return measure_sorted(*sort_by_class(scores, target), point)


def measure_sorted(targets: Floats, nontargets: Floats, point: OperatingPoint) -> Metrics:
    """Compute every metric from the two arrays that `sort_by_class` returns."""
    thresholds = np.union1d(find_corners(targets, nontargets), [point.threshold])
    roc = Roc.from_sorted(thresholds, targets, nontargets)
    bayes_index = roc.find_threshold_index(point.threshold)
    return Metrics(
        eer=float(roc.eer),
        min_dcf=float(roc.compute_min_dcf(point)),
        act_dcf=float(roc.compute_act_dcf(point)),
        cllr=(_compute_mean_loss(targets, 1) + _compute_mean_loss(nontargets, -1)) / 2,
        min_cllr=float(roc.min_cllr),
        targets=len(targets),
        nontargets=len(nontargets),
        miss_rate=float(roc.misses[bayes_index]),
        false_accept_rate=float(roc.false_accepts[bayes_index]),
    )


def compute_primary_cost(
    scores: Floats,
    target: Bools,
    points: Sequence[OperatingPoint],
    partitions: Integers | None = None,
) -> PrimaryCost:
    """Return the mean cost over `points`, weighting each partition equally regardless of size.

    `partitions` has each trial's partition index. The classes are balanced separately, since a
    partition may contain only one: no impostor calls from the target's telephone. The minimum uses
    one threshold for all partitions at each point.
    """
    bayes_thresholds = [point.threshold for point in points]
    thresholds = np.union1d(find_corners(*sort_by_class(scores, target)), bayes_thresholds)
    groups = np.zeros(len(scores), np.int8) if partitions is None else partitions

    def count_balanced(mask: Bools) -> Floats:
        bins = np.searchsorted(thresholds, scores[mask], side="right")
        weights = 1 / np.bincount(groups[mask])[groups[mask]]
        return np.bincount(bins, weights, len(thresholds) + 1).astype(float)

    roc = Roc.from_counts(thresholds, count_balanced(target), count_balanced(~target))
    return PrimaryCost(
        actual=float(np.mean([roc.compute_act_dcf(point) for point in points])),
        minimum=float(np.mean([roc.compute_min_dcf(point) for point in points])),
        pooled=partitions is None,
    )


def sort_by_class(scores: Floats, target: Bools) -> tuple[Floats, Floats]:
    """Validate `scores`, and return the sorted target scores and the sorted non-target scores."""
    scores, target = np.asarray(scores), to_labels(target)
    if scores.ndim != 1 or scores.shape != target.shape or scores.dtype.kind not in "fiu":
        raise InvalidArgumentError(
            f"The scores are {scores.dtype} of shape {scores.shape} and the labels have shape "
            f"{target.shape}. Give one number and one label for each trial, as flat arrays."
        )
    targets, nontargets = (scores[mask].astype(float, copy=False) for mask in (target, ~target))
    if not len(targets) or not len(nontargets):
        raise InsufficientDataError(
            f"There are {len(targets):,} target and {len(nontargets):,} non-target trials. "
            "Error rates need at least one of each."
        )
    for values in targets, nontargets:
        values.sort()
        # NaN sorts last, so checking the first and last elements is enough.
        if not np.abs(values[[0, -1]]).max() < MAX_SCORE:
            invalid = np.flatnonzero(~(np.abs(scores.astype(float)) < MAX_SCORE))
            raise InvalidInputError(
                f"Trial {invalid[0] + 1:,} has the score {scores[invalid[0]]} "
                f"({len(invalid):,} such in all). "
                f"Scores must be finite and below {MAX_SCORE:g}; score those trials again."
            )
    return targets, nontargets


def to_labels(target: ArrayLike) -> Bools:
    """Return `target` as booleans, rejecting values other than True, False, 1 and 0."""
    labels = np.asarray(target)
    if labels.dtype != bool and (
        labels.dtype.kind not in "fiu" or ((labels != 0) & (labels != 1)).any()
    ):
        raise InvalidInputError("Labels must be True or 1 for a target, and False or 0 otherwise.")
    return labels.astype(bool, copy=False)


def compute_log_loss(llrs: Floats) -> Floats:
    """Return log2(1 + e^-s) in bits, for log likelihood ratios s in favour of the true class."""
    loss: Floats = (np.log1p(np.exp(-np.abs(llrs))) - np.minimum(llrs, 0)) / np.log(2)
    return loss


def _compute_mean_loss(scores: Floats, sign: int) -> float:
    blocks = (scores[start : start + BLOCK_SIZE] for start in range(0, len(scores), BLOCK_SIZE))
    return sum(float(compute_log_loss(sign * block).sum()) for block in blocks) / len(scores)
