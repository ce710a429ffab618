"""Cross-validated compensation and calibration, on plain arrays.

The population's speakers are split into folds. A trial between folds a and b is scored by a
compensation that was fitted without them. Its calibration is fitted on the trials of the other
folds, which are scored in the same way, again without a and b. So no fit sees a tested speaker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from superfactor.backend.compensation import compute_projected_cosines, fit_band_projection
from superfactor.backend.logistic import fit_fusion_weights
from superfactor.cancellation import check_cancelled
from superfactor.data import Bools, Floats, Integers

FOLD_COUNT = 8
#: A side's impostor level is the mean of its highest scores against this share of the population.
COHORT_SHARE = 1 / 3
#: A speaker is sought in the population by this many of the scores against each member's samples.
MEMBERSHIP_COUNT = 2
#: The speaker index of a row or column that belongs to a case, and that nothing is fitted on.
CASE = -1

#: Returns every score (known x questioned), given the rows and the columns to fit on.
type ScoreFunction = Callable[[Bools, Bools], Floats]


@dataclass(frozen=True, eq=False)
class TrialMatrix:
    """The speaker of each row (known) and column (questioned), and which pairs are trials."""

    known_speakers: Integers
    questioned_speakers: Integers
    #: False in the rows and columns of a case.
    mask: Bools

    @property
    def target(self) -> Bools:
        is_same: Bools = self.known_speakers[:, None] == self.questioned_speakers
        return is_same


class CrossValidation(NamedTuple):
    """Unbounded natural-log likelihood ratios (known x questioned)."""

    #: With the speakers of each trial left out. Only those in `TrialMatrix.mask` are meaningful.
    trial_llrs: Floats
    #: With all the population's speakers. Only those of a case are meaningful.
    case_llrs: Floats


def create_wccn_scorer(known: Floats, questioned: Floats, trials: TrialMatrix) -> ScoreFunction:
    """Return the cosine after within-class covariance normalisation (WCCN).

    It shrinks the directions in which the two sides of the same-speaker trials differ, through
    their sessions and through their conditions.
    """
    target_mask = trials.mask & trials.target

    def compute_scores(rows: Bools, columns: Bools) -> Floats:
        row_indices, column_indices = np.nonzero(target_mask & np.outer(rows, columns))
        projection = fit_band_projection(known[row_indices], questioned[column_indices])
        return compute_projected_cosines(known, questioned, projection)

    return compute_scores


def cross_validate(compute_scores: ScoreFunction, trials: TrialMatrix) -> CrossValidation:
    """Return the llrs of `trials`, and of any case in their matrix."""
    sides = trials.known_speakers, trials.questioned_speakers
    row_folds, column_folds = (np.where(side == CASE, CASE, side % FOLD_COUNT) for side in sides)
    target, blocks = trials.target, dict[frozenset[int], Bools]()
    for first, second in np.ndindex(FOLD_COUNT, FOLD_COUNT):
        mask = trials.mask & np.outer(row_folds == first, column_folds == second)
        if mask.any():
            folds = frozenset([first, second])
            blocks[folds] = mask | blocks.get(folds, False)

    @cache
    def get_scores(excluded: frozenset[int]) -> Floats:
        """Return the compensated scores, less the mean of the two sides' impostor levels."""
        check_cancelled()
        rows, columns = (~np.isin(folds, [CASE, *excluded]) for folds in (row_folds, column_folds))
        scores = compute_scores(rows, columns).astype(np.float32)
        known_levels, questioned_levels = (
            _average_top_scores(cohort, round(COHORT_SHARE * cohort.shape[1]))
            for cohort in (scores[:, columns], scores[rows].T)
        )
        normalized: Floats = scores - (known_levels[:, None] + questioned_levels) / 2
        return normalized

    def compute_llrs(excluded: frozenset[int]) -> Floats:
        scores, mask = np.zeros(target.shape), np.zeros(target.shape, bool)
        for folds, block in blocks.items():
            if not folds & excluded:
                scores[block] = get_scores(excluded | folds)[block]
                mask |= block
        slope, offset = fit_calibration(scores[mask], target[mask])
        return slope * get_scores(excluded).astype(float) + offset

    trial_llrs = np.zeros(target.shape)
    for folds, block in blocks.items():
        trial_llrs[block] = compute_llrs(folds)[block]
    return CrossValidation(trial_llrs, compute_llrs(frozenset()))


def fit_calibration(scores: Floats, target: Bools) -> tuple[float, float]:
    """Return the slope and offset that give llrs. Both are 0 if `scores` are no evidence."""
    if target.all() or not target.any():
        return 0, 0
    slope, offset = fit_fusion_weights(scores[:, None], target).tolist()
    return (slope, offset) if slope > 0 else (0, 0)


def compute_membership_llrs(scores: Floats, trials: TrialMatrix) -> Floats:
    """Return the llr that each row of `scores` is of each speaker (rows x speakers).

    A row's score for a speaker is the mean of its highest against their columns, less the median
    over all speakers. That is calibrated on the population's rows. Without a column it is -inf.
    """
    speakers = np.arange(max(trials.known_speakers.max(), trials.questioned_speakers.max()) + 1)
    is_case = (trials.known_speakers == CASE)[:, None]
    valid_scores = np.where(trials.mask | is_case, scores, -np.inf)
    means = np.full((len(scores), len(speakers)), -np.inf)
    for speaker in np.unique(trials.questioned_speakers):
        columns = valid_scores[:, trials.questioned_speakers == speaker]
        means[:, speaker] = _average_top_scores(columns, MEMBERSHIP_COUNT)
    is_valid = np.isfinite(means)
    medians = np.ma.median(np.ma.masked_invalid(means), axis=1, keepdims=True).filled(0)
    centered = np.where(is_valid, means - medians, 0)
    mask, target = is_valid & ~is_case, trials.known_speakers[:, None] == speakers
    slope, offset = fit_calibration(centered[mask], target[mask])
    llrs: Floats = np.where(is_valid, slope * centered + offset, -np.inf)
    return llrs


def _average_top_scores(scores: Floats, count: int) -> Floats:
    """Return the mean of each row's `count` highest finite scores, or -inf if it has none."""
    top_scores = np.sort(scores, axis=1)[:, -max(count, 1) :]
    return np.asarray(np.ma.masked_invalid(top_scores).mean(axis=1).filled(-np.inf))
