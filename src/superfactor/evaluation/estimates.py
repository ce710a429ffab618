"""Estimates with confidence intervals, and arithmetic on metrics that share bootstrap draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, stdtrit

from superfactor.data import Floats
from superfactor.evaluation.reprs import format_repr

CONFIDENCE_LEVEL = 0.95
#: Smaller magnitudes are floating-point rounding error.
TOLERANCE = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __repr__(self) -> str:
        return format_repr(self, **vars(self))

    @property
    def significant(self) -> bool:
        """Whether the interval excludes zero, which is the significance test for a difference."""
        return self.low > TOLERANCE or self.high < -TOLERANCE


def compute_percentile_bounds(draws: Floats, speaker_count: int) -> Floats:
    """Return the 95% percentile limits (2 x ...) of `draws` (draws x ...)."""
    tail = float(ndtr(-_compute_critical_value(speaker_count)))
    return np.asarray(np.quantile(draws, [tail, 1 - tail], axis=0))


def _compute_rate_bounds(value: float, draws: Floats, speaker_count: int) -> Floats:
    """Return the 95% limits of a `value` in [0, 1].

    Percentiles cover a true EER only four times in five with ten speakers: a sample with few errors
    also varies less, and a small sample's convex hull is optimistic. On the arcsine scale the
    variance hardly depends on the rate, and the draws estimate the hull's bias, which is removed.
    """
    angle, angles = (np.arcsin(np.sqrt(np.clip(rate, 0, 1))) for rate in (value, draws))
    limits = (
        2 * angle
        - angles.mean()
        + _compute_critical_value(speaker_count) * angles.std() * np.array([-1, 1])
    )
    return np.asarray(np.sin(np.clip(limits, 0, np.pi / 2)) ** 2)


def _compute_critical_value(speaker_count: int) -> float:
    """Return the 95% half-width in standard deviations: Student's t with Bessel's correction."""
    degrees_of_freedom = max(speaker_count - 1, 1)
    return float(
        np.sqrt(1 + 1 / degrees_of_freedom)
        * stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)
    )


@dataclass(frozen=True, eq=False)
class SampledMetric:
    """A metric, and its value in each draw of speakers. NaN marks a draw where it is undefined.

    Combining metrics draw by draw cancels their shared sampling noise, so a difference between two
    systems has a far narrower interval than either system's error rate.
    """

    value: float
    draws: Floats
    speaker_count: int
    #: Whether the metric is confined to [0, 1].
    is_rate: bool = False
    #: The interval's minimum extent below and above `value`, for errors absent from every draw.
    margins: Floats = field(default_factory=lambda: np.zeros(2))

    def __repr__(self) -> str:
        return format_repr(self, value=self.value, draws=len(self.draws))

    @property
    def estimate(self) -> Estimate:
        defined = np.append(self.draws[np.isfinite(self.draws)], self.value)
        if self.is_rate:
            low, high = _compute_rate_bounds(self.value, defined, self.speaker_count)
        else:
            low, high = compute_percentile_bounds(defined, self.speaker_count)
        min_extent, max_extent = self.value + self.margins * [-1, 1]
        return Estimate(self.value, float(min(low, min_extent)), float(max(high, max_extent)))

    def __sub__(self, other: SampledMetric) -> SampledMetric:
        speaker_count = min(self.speaker_count, other.speaker_count)
        margins = np.maximum(self.margins, other.margins[::-1])
        return SampledMetric(
            self.value - other.value, self.draws - other.draws, speaker_count, False, margins
        )

    def compute_reduction(self, baseline: SampledMetric) -> SampledMetric | None:
        """Return the relative error reduction from `baseline`, or None if that has no errors."""
        if baseline.value <= TOLERANCE:
            return None
        baseline_draws = np.where(baseline.draws > TOLERANCE, baseline.draws, np.nan)
        ratio, margins = self.value / baseline.value, self.margins[::-1] / baseline.value
        return SampledMetric(
            1 - ratio, 1 - self.draws / baseline_draws, self.speaker_count, False, margins
        )


def compute_mean(metrics: Sequence[SampledMetric], *, same_trials: bool = False) -> SampledMetric:
    """Return the mean of `metrics`. An undetected error affects only one, unless `same_trials`."""
    values, speaker_count = _stack_metrics(metrics)
    average = values.mean(axis=0)
    margins = np.max([metric.margins for metric in metrics], axis=0) / (
        1 if same_trials else len(values)
    )
    is_rate = all(metric.is_rate for metric in metrics)
    return SampledMetric(float(average[0]), average[1:], speaker_count, is_rate, margins)


def compute_correlation(
    first: Sequence[SampledMetric], second: Sequence[SampledMetric]
) -> SampledMetric | None:
    """Return Pearson's r between `first` and `second`, or None if too short or constant."""
    if len(first) < 4:
        return None
    (x, speaker_count), (y, _) = _stack_metrics(first), _stack_metrics(second)
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    scale = np.sqrt((x**2).sum(axis=0) * (y**2).sum(axis=0))
    r = (x * y).sum(axis=0) / np.where(scale > 1e-12, scale, np.nan)
    return SampledMetric(float(r[0]), r[1:], speaker_count) if np.isfinite(r[0]) else None


def _stack_metrics(metrics: Sequence[SampledMetric]) -> tuple[Floats, int]:
    """Return a row per metric, with its value before its draws, and the speaker count."""
    rows = np.array([np.append(metric.value, metric.draws) for metric in metrics])
    return rows, max(metric.speaker_count for metric in metrics)
