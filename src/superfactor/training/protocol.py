"""Unbiased trial lists, generated from a manifest's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from superfactor.data import Bools, Integers, Manifest, Trials
from superfactor.data.arrays import encode_labels
from superfactor.errors import InsufficientDataError
from superfactor.report.text import format_count, format_list

#: A system can recognise a shared microphone or shared words in place of a voice.
DEFAULT_DIFFER = ("session", "text")
#: At most this many pairs of each class are considered, however large the manifest.
MAX_PAIRS = 2_000_000


@dataclass(frozen=True, eq=False)
class TrialProtocol:
    """Trials whose two sides index the manifest, and a description of the rules that made them."""

    trials: Trials
    target: Bools = field(repr=False)
    rules: Sequence[str] = field(repr=False)
    #: The rules that the labels did not allow. Each makes the results optimistic.
    warnings: Sequence[str] = field(repr=False)


def get_default_differ(manifest: Manifest) -> list[str]:
    return [column for column in DEFAULT_DIFFER if column in manifest.columns]


def make_trials(
    manifest: Manifest,
    differ: Sequence[str],
    *,
    within: str = "gender",
    both_ways: bool = False,
    max_pairs: int = MAX_PAIRS,
    seed: int = 0,
) -> TrialProtocol:
    """Pair recordings that agree in `within`, and drop pairs that agree in a `differ` column."""
    speakers = encode_labels(manifest.require_column("speaker", "making trials"))
    genders = encode_labels(manifest.get_column(within))
    labeled_rows = np.flatnonzero(speakers >= 0)
    rng = np.random.default_rng(seed)
    target_pairs, sampled_targets = _sample_group_pairs(speakers[labeled_rows], max_pairs, rng)
    group_pairs, sampled_impostors = _sample_group_pairs(genders[labeled_rows] + 1, max_pairs, rng)
    target_pairs, group_pairs = labeled_rows[target_pairs], labeled_rows[group_pairs]
    is_nontarget = speakers[group_pairs[0]] != speakers[group_pairs[1]]
    pairs = np.hstack([target_pairs, group_pairs[:, is_nontarget]])
    pairs = pairs[:, pairs[0] != pairs[1] if both_ways else pairs[0] < pairs[1]]

    rules = [
        "Every recording is both enrolled and tested, so each pair is tried in both directions."
        if both_ways
        else "Each pair of recordings is tried once."
    ]
    warnings = []
    if sampled_targets or sampled_impostors:
        rules.append(f"A class with over {max_pairs:,} possible pairs was sampled at random.")
    if unlabeled_count := len(manifest) - len(labeled_rows):
        rules.append(
            f"Left out for having no speaker: {format_count(unlabeled_count, 'recording')}."
        )
    if "gender" not in manifest.columns:
        warnings.append(
            "The data has no gender column, so impostors may be of another gender. "
            "Those trials are easy, and make the results optimistic."
        )
    else:
        rules.append("Impostors have the gender of the enrolled speaker.")
        if unknown_count := int((genders[labeled_rows] < 0).sum()):
            warnings.append(
                f"The gender of {format_count(unknown_count, 'recording')} is unknown. They are "
                "each other's impostors, which makes the results optimistic."
            )
    for column in differ:
        codes = encode_labels(manifest.require_column(column, "`differ=`"))
        shared = (codes[pairs[0]] == codes[pairs[1]]) & (codes[pairs[0]] >= 0)
        pairs = pairs[:, ~shared]
        rules.append(
            f"The two sides differ in {column}: {format_count(int(shared.sum()), 'pair')} dropped."
        )
        if unknown_count := int((codes[labeled_rows] < 0).sum()):
            warnings.append(
                f"The {column} of {format_count(unknown_count, 'recording')} is unknown, so their "
                "trials may share one, which makes the results optimistic."
            )
    if "session" not in differ:
        reason = (
            "No rule on sessions applies"
            if "session" in manifest.columns
            else "The data has no session column"
        )
        warnings.append(
            f"{reason}, so a target's two sides may share a microphone and a room. "
            "That makes the results optimistic."
        )

    enroll, test = pairs[:, np.lexsort(pairs[::-1])].astype(np.int32)
    target = speakers[enroll] == speakers[test]
    _require_both_classes(manifest, target, differ)
    return TrialProtocol(
        Trials(manifest.ids, manifest.ids, enroll, test, target), target, rules, warnings
    )


def _sample_group_pairs(
    groups: Integers, max_pairs: int, rng: np.random.Generator
) -> tuple[Integers, bool]:
    """Return ordered pairs (2 x pairs) of rows in the same group, and whether they are a sample.

    The pairs are numbered through the groups' squares, so a sample never needs the whole list.
    """
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    ends = np.cumsum(sizes**2)
    total = int(ends[-1])
    pair_indices = (
        np.arange(total) if total <= max_pairs else np.unique(rng.integers(total, size=max_pairs))
    )
    group = np.searchsorted(ends, pair_indices, side="right")
    local_indices = pair_indices - (ends - sizes**2)[group]
    offsets = np.array(np.divmod(local_indices, sizes[group]))
    return order[offsets + (np.cumsum(sizes) - sizes)[group]], total > max_pairs


def _require_both_classes(manifest: Manifest, target: Bools, differ: Sequence[str]) -> None:
    rule = f" that differ in {format_list(differ)}" if differ else ""
    hint = (
        " Or name other columns with `differ=`, or drop the rule with an empty list "
        "('none' on the command line)."
    ) * bool(differ)
    if not target.any():
        raise InsufficientDataError(
            f"{manifest.name} gives no target trials. Add two recordings of one "
            f"speaker{rule}.{hint}"
        )
    if target.all():
        raise InsufficientDataError(
            f"{manifest.name} gives no non-target trials. Add recordings{rule} from two speakers "
            f"of one gender.{hint}"
        )
