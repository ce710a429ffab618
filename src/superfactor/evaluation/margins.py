"""Minimum interval margins for error rates that a trial list is too short to detect.

Resampling cannot create an error, so a list without any would get the interval 0 to 0. By the rule
of three, a rate of up to 3 / n gives no error in n trials with probability 5% or more. Each method
returns margins (2 x ...): the minimum extent of a metric's interval below and above its value. They
are zero once a list has enough errors and enough correct decisions.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from superfactor.data import Floats
from superfactor.evaluation.roc import Roc


@dataclass(frozen=True)
class UndetectedRates:
    """The highest miss rate and false-accept rate that could produce no error in a list."""

    miss: float
    false_accept: float

    @classmethod
    def from_counts(cls, target_count: int, nontarget_count: int) -> UndetectedRates:
        return cls(min(3 / target_count, 1), min(3 / nontarget_count, 1))

    def bound_miss_rate(self, rate: ArrayLike) -> Floats:
        return _compute_margins(rate, self.miss, self.miss)

    def bound_false_accept_rate(self, rate: ArrayLike) -> Floats:
        return _compute_margins(rate, self.false_accept, self.false_accept)

    def bound_eer(self, rate: float) -> Floats:
        """Return the margins of the EER `rate`.

        The hull's EER is at most 0.5, and each correct trial lowers it by a quarter of its weight.
        """
        min_rate, max_rate = sorted([self.miss, self.false_accept])
        return _compute_margins(rate, max_rate, 0.5 + min_rate / 4)

    def bound_act_dcf(
        self, misses: ArrayLike, false_accepts: ArrayLike, weights: tuple[ArrayLike, ArrayLike]
    ) -> Floats:
        """Return the cost's margins, assuming that undetected errors are of the costlier type."""
        miss_weight, false_accept_weight = map(np.asarray, weights)
        costs = (
            self.bound_miss_rate(misses) * miss_weight,
            self.bound_false_accept_rate(false_accepts) * false_accept_weight,
        )
        return np.asarray(np.maximum(*costs))

    def bound_min_dcf(self, roc: Roc, weights: tuple[float, float]) -> Floats:
        """Return the margins at the optimal threshold, keeping the interval within [0, 1]."""
        misses, false_accepts = np.append(roc.misses, 1), np.append(roc.false_accepts, 0)
        costs = weights[0] * misses + weights[1] * false_accepts
        best_index = costs.argmin()
        margins = self.bound_act_dcf(misses[best_index], false_accepts[best_index], weights)
        return np.asarray(np.clip(margins, 0, [costs[best_index], 1 - costs[best_index]]))

    def bound_cllr(self, bits: float, *, minimum: bool) -> Floats:
        """Return the margins of `bits` if a fraction p of one class scores like the other class."""
        p = max(self.miss, self.false_accept)
        loss = (entr(p) - entr(1 + p)) / np.log(4)
        below, above = _compute_margins(bits, loss, min(self.miss, self.false_accept) / 2)
        return np.array([below * minimum, above])  # Only minCllr is bounded by 1.


def _compute_margins(value: ArrayLike, from_zero: float, from_one: float) -> Floats:
    """Return the margins of a `value` within `from_zero` of 0, or within `from_one` of 1."""
    values = np.asarray(value, float)
    return np.maximum(np.array([values + from_one - 1, from_zero - values]), 0.0)
