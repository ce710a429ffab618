"""Joining scores to trials by their pair of ids."""

import logging
import unicodedata
from collections.abc import Sequence

import numpy as np

from superfactor.data import Bools, Floats, Integers, Scores, Trials
from superfactor.errors import InvalidInputError, format_names
from superfactor.io.layouts import normalize_sre08_id

log = logging.getLogger(__name__)


def align_scores(scores: Scores, trials: Trials) -> Floats:
    """Return the score of each of `trials`, in their order.

    A pair that the list repeats may have one score, or one for each time that it is listed.
    """
    enroll = _find_indices(scores.trials.enroll_ids, trials.enroll_ids)[scores.trials.enroll]
    test = _find_indices(scores.trials.test_ids, trials.test_ids)[scores.trials.test]
    values = np.asarray(scores.values)
    if not (np.array_equal(enroll, trials.enroll) and np.array_equal(test, trials.test)):
        score_keys = encode_pairs(enroll, test, trials)
        score_keys[(enroll < 0) | (test < 0)] = -1
        del enroll, test
        values = values[_join_pairs(score_keys, trials)]
    _reject_trials(
        trials, ~np.isfinite(values), "a score that is NaN or infinite", "Score them again"
    )
    return values


def _find_indices(names: Sequence[str], known_ids: Sequence[str]) -> Integers:
    """Return the index of each of `names` in `known_ids`, or -1."""
    indices = {name: index for index, name in enumerate(known_ids)}
    if any(name not in indices for name in names):
        indices = {_normalize_id(name): index for name, index in indices.items()} | indices
        names = [name if name in indices else _normalize_id(name) for name in names]
    return np.array([indices.get(name, -1) for name in names], np.int32)


def _normalize_id(name: str) -> str:
    return normalize_sre08_id(unicodedata.normalize("NFC", name))


def encode_pairs(enroll: Integers, test: Integers, trials: Trials) -> Integers:
    """Return a unique integer key for each pair of `enroll` and `test` indices."""
    return np.asarray(enroll.astype(np.int64) * len(trials.test_ids) + test)


def _join_pairs(score_keys: Integers, trials: Trials) -> Integers:
    """Return each trial's row in `score_keys`. Both key arrays are sorted, for cache locality."""
    score_order = np.argsort(score_keys, kind="stable")
    score_keys.sort()
    trial_keys = encode_pairs(trials.enroll, trials.test, trials)
    trial_order = np.argsort(trial_keys, kind="stable")
    trial_keys.sort()

    def reject_trials(mask: Bools, cause: str, remedy: str) -> None:
        _reject_trials(trials, mask, cause, remedy, trial_order)

    score_starts = np.searchsorted(score_keys, trial_keys)
    score_counts = np.searchsorted(score_keys, trial_keys, "right")
    score_counts -= score_starts
    reject_trials(
        score_counts == 0, "no score", "Score the whole list, and use the same ids in both files"
    )
    used_count = int(score_counts.sum(where=np.diff(trial_keys, prepend=-1) != 0))
    if len(repeated := np.flatnonzero(score_counts > 1)):
        trial_starts = np.searchsorted(trial_keys, trial_keys[repeated])
        trial_counts = np.searchsorted(trial_keys, trial_keys[repeated], "right") - trial_starts
        mask = np.zeros(len(trial_keys), bool)
        mask[repeated] = trial_counts != score_counts[repeated]
        reject_trials(mask, "more than one score", "Remove the duplicates from the scores")
        score_starts[repeated] += repeated - trial_starts
    if used_count < len(score_keys):
        log.info(
            "%s scores are not in the trial list, and are unused.",
            f"{len(score_keys) - used_count:,}",
        )
    rows = score_counts  # Its memory is free by now, and is 400 MB on the longest lists.
    rows[trial_order] = score_order[score_starts]
    return rows


def _reject_trials(
    trials: Trials, mask: Bools, cause: str, remedy: str, order: Integers | None = None
) -> None:
    if not mask.any():
        return
    rows = np.flatnonzero(mask) if order is None else np.sort(order[mask])
    verb = "has" if len(rows) == 1 else "have"
    raise InvalidInputError(
        f"{len(rows):,} of {len(trials):,} trials {verb} {cause}: {format_trials(trials, rows)}. "
        f"{remedy}."
    )


def format_trials(trials: Trials, rows: Integers) -> str:
    """Format the first few `rows` of `trials` for a message."""
    shown = trials[rows[:5]]
    pairs = zip(shown.enroll, shown.test, strict=True)
    names = format_names(
        [f"{shown.enroll_ids[enroll]} {shown.test_ids[test]}" for enroll, test in pairs]
    )
    return names if len(rows) <= 5 else f"{names} and {len(rows) - 5:,} more"
