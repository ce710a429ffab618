"""Plot data: a few hundred points per curve, independent of the trial count."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from superfactor.data import Floats
from superfactor.evaluation.estimates import compute_percentile_bounds
from superfactor.evaluation.margins import UndetectedRates
from superfactor.evaluation.reprs import format_repr
from superfactor.evaluation.roc import Roc

#: The natural-log prior odds that a Bayes-error plot spans: priors from 0.0003 to 0.9997.
LOG_ODDS = np.linspace(-8, 8, 81)
#: Rates that are evenly spaced on a DET plot's axes.
RATES = ndtr(np.linspace(-4.5, 4.5, 121))


@dataclass(frozen=True, eq=False)
class Band:
    """A curve with its pointwise 95% confidence limits."""

    x: Floats
    y: Floats
    low: Floats
    high: Floats

    def __repr__(self) -> str:
        return format_repr(self, points=len(self.x))


@dataclass(frozen=True, eq=False)
class Curves:
    #: Miss rate against false-accept rate.
    det: Band
    #: The fraction of targets below each score, and of non-targets at or above it (Tippett plot).
    misses: Band
    false_accepts: Band
    #: The normalised cost against the prior log odds, at the Bayes threshold and at the best one.
    actual_cost: Band
    minimum_cost: Band
    #: The histogram's bin edges, and the fraction of each class's scores in each bin.
    bin_edges: Floats
    targets: Floats
    nontargets: Floats

    def __repr__(self) -> str:
        return format_repr(self, det=self.det, bins=len(self.targets))


def select_plot_thresholds(targets: Floats, nontargets: Floats) -> Floats:
    """Return the thresholds that `compute_curves` needs, given each class's sorted scores."""
    levels = np.concatenate([[0], RATES, [1]])
    quantiles = [
        scores[np.rint(levels * (len(scores) - 1)).astype(int)] for scores in (targets, nontargets)
    ]
    above_max = np.nextafter(max(targets[-1], nontargets[-1]), np.inf)
    return np.concatenate([*quantiles, [above_max], -LOG_ODDS])


def compute_curves(targets: Floats, nontargets: Floats, draws: Roc, speaker_count: int) -> Curves:
    """Return the curves of each class's sorted scores, with confidence bands from `draws`."""
    roc = Roc.from_sorted(draws.thresholds, targets, nontargets)
    # Row 0 is the observed curve, so one formula covers it and the draws.
    misses = np.vstack([roc.misses, draws.misses])
    false_accepts = np.vstack([roc.false_accepts, draws.false_accepts])

    # A list that is too short to resample gets curves without bands.
    undetected = (
        UndetectedRates.from_counts(len(targets), len(nontargets))
        if len(misses) > 1
        else UndetectedRates(0, 0)
    )

    def make_band(x: Floats, rows: Floats, margins: Floats) -> Band:
        (low, high), y = compute_percentile_bounds(rows, speaker_count), rows[0]
        return Band(x, y, np.minimum(low, y - margins[0]), np.maximum(high, y + margins[1]))

    det = np.array(
        [np.interp(RATES, x[::-1], y[::-1]) for x, y in zip(false_accepts, misses, strict=True)]
    )
    # False-accept rates below the rule-of-three bound cannot be measured.
    det_margins = undetected.bound_miss_rate(det[0])
    det_margins[1] = np.where(undetected.false_accept > RATES, 1 - det[0], det_margins[1])
    weights = np.maximum(1, np.exp(LOG_ODDS)), np.maximum(1, np.exp(-LOG_ODDS))
    bayes_indices = [roc.find_threshold_index(-log_odds) for log_odds in LOG_ODDS]
    actual = weights[0] * misses[:, bayes_indices] + weights[1] * false_accepts[:, bayes_indices]
    minimum = np.transpose(
        [
            (a * misses + b * false_accepts).min(axis=1, initial=1)
            for a, b in zip(*weights, strict=True)
        ]
    )
    minimum_margins = np.transpose(
        [undetected.bound_min_dcf(roc, pair) for pair in zip(*weights, strict=True)]
    )
    low, high = min(targets[0], nontargets[0]), max(targets[-1], nontargets[-1])
    mask = (roc.thresholds >= low) & (roc.thresholds <= np.nextafter(high, np.inf))
    x, bin_edges = roc.thresholds[mask], _compute_bin_edges(targets, nontargets)
    histogram = Roc.from_sorted(bin_edges[1:-1], targets, nontargets)
    return Curves(
        det=make_band(RATES, det, det_margins),
        misses=make_band(x, misses[:, mask], undetected.bound_miss_rate(roc.misses[mask])),
        false_accepts=make_band(
            x, false_accepts[:, mask], undetected.bound_false_accept_rate(roc.false_accepts[mask])
        ),
        actual_cost=make_band(
            LOG_ODDS,
            actual,
            undetected.bound_act_dcf(
                roc.misses[bayes_indices], roc.false_accepts[bayes_indices], weights
            ),
        ),
        minimum_cost=make_band(LOG_ODDS, minimum, minimum_margins),
        bin_edges=bin_edges,
        targets=histogram.targets,
        nontargets=histogram.nontargets,
    )


def _compute_bin_edges(targets: Floats, nontargets: Floats) -> Floats:
    """Return uniform bin edges. The outer 0.1% of each class falls in the end bins."""
    extremes = [
        scores[[len(scores) // 1000, -1 - len(scores) // 1000]] for scores in (targets, nontargets)
    ]
    low, high = float(np.min(extremes)), float(np.max(extremes))
    margin = 0.02 * (high - low) or max(0.5, abs(low) / 2)
    bin_count = int(np.clip(2 * np.sqrt(min(len(targets), len(nontargets))), 15, 80))
    return np.linspace(low - margin, high + margin, bin_count + 1)
