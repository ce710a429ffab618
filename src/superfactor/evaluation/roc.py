"""The receiver operating characteristic (ROC), from which every threshold metric is computed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import entr

from superfactor.data import Floats
from superfactor.evaluation.costs import OperatingPoint


def find_corners(targets: Floats, nontargets: Floats) -> Floats:
    """Return the only thresholds that can be optimal, given each class's sorted scores.

    Raising a threshold to the next target's score adds no miss, and lowering it past targets adds
    no false accept. That leaves the first target after each run of non-targets.
    """
    rejected = np.searchsorted(nontargets, targets)
    return targets[np.diff(rejected, prepend=-1) > 0]


@dataclass(frozen=True, eq=False)
class Roc:
    """The fraction of each class's scores in the bins defined by K ascending `thresholds`.

    `targets` and `nontargets` are (... x K + 1). Leading axes hold many curves at once, such as
    the draws of a bootstrap, and every metric then has those axes. A score that equals a
    threshold is in the bin above it, so tied scores always share a bin.
    """

    thresholds: Floats
    targets: Floats
    nontargets: Floats

    @classmethod
    def from_counts(cls, thresholds: Floats, targets: Floats, nontargets: Floats) -> Roc:
        return cls(
            thresholds,
            targets / targets.sum(axis=-1, keepdims=True),
            nontargets / nontargets.sum(axis=-1, keepdims=True),
        )

    @classmethod
    def from_sorted(cls, thresholds: Floats, targets: Floats, nontargets: Floats) -> Roc:
        def count_bins(scores: Floats) -> Floats:
            below = np.searchsorted(scores, thresholds)
            return np.diff(below, prepend=0, append=len(scores)).astype(float)

        return cls.from_counts(thresholds, count_bins(targets), count_bins(nontargets))

    @cached_property
    def misses(self) -> Floats:
        """The miss rate at each threshold (... x K)."""
        return np.minimum(np.cumsum(self.targets[..., :-1], axis=-1), 1)

    @cached_property
    def false_accepts(self) -> Floats:
        """The false-accept rate at each threshold (... x K)."""
        return np.minimum(np.cumsum(self.nontargets[..., :0:-1], axis=-1)[..., ::-1], 1)

    @cached_property
    def posteriors(self) -> Floats:
        """Each bin's target posterior at even prior odds, under optimal monotonic calibration.

        Isotonic regression pools the bins that are out of order. The pools are the straight
        segments of the ROC's convex hull.
        """
        weights = self.targets + self.nontargets
        mask = weights > 0
        # Offsetting each curve above the previous one lets a single regression fit them all.
        offsets = 2.0 * (np.flatnonzero(mask) // weights.shape[-1])
        fit = isotonic_regression(
            self.targets[mask] / weights[mask] + offsets, weights=weights[mask]
        )
        posteriors = np.zeros_like(weights)
        posteriors[mask] = np.clip(fit.x - offsets, 0, 1)
        return posteriors

    @property
    def eer(self) -> Floats:
        """The equal error rate of the convex hull.

        Misses plus rejected non-targets rise from 0 to 2 along the hull, and are 1 at that point.
        """
        weights = self.targets + self.nontargets
        rejected = np.clip(1 + weights - np.cumsum(weights, axis=-1), 0, weights)
        return np.asarray((rejected * self.posteriors).sum(axis=-1))

    @property
    def min_cllr(self) -> Floats:
        """Cllr after optimal monotonic calibration: the mean entropy of the posteriors."""
        entropy = entr(self.posteriors) + entr(1 - self.posteriors)
        return np.asarray(((self.targets + self.nontargets) * entropy).sum(axis=-1) / np.log(4))

    def compute_costs(self, point: OperatingPoint) -> Floats:
        """Return the normalised detection cost at each threshold (... x K)."""
        miss_weight, false_accept_weight = point.weights
        return miss_weight * self.misses + false_accept_weight * self.false_accepts

    def compute_min_dcf(self, point: OperatingPoint) -> Floats:
        """Return the cost at the optimal threshold, which is at most the default cost of 1."""
        return np.asarray(self.compute_costs(point).min(axis=-1, initial=1))

    def compute_act_dcf(self, point: OperatingPoint) -> Floats:
        """Return the cost at the Bayes threshold of `point`, which must be in `thresholds`."""
        return self.compute_costs(point)[..., self.find_threshold_index(point.threshold)]

    def find_threshold_index(self, threshold: float) -> int:
        """Return the index of `threshold` in `thresholds`."""
        return int(np.flatnonzero(self.thresholds == threshold)[0])
