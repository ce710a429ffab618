"""Text formatting and sections that several pages share."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from superfactor.data import Manifest
from superfactor.evaluation.estimates import Estimate
from superfactor.evaluation.intervals import MIN_SPEAKER_COUNT, MIN_TRIAL_COUNT, Counts
from superfactor.io.paths import PathLike
from superfactor.report.page import Section
from superfactor.report.tables import make_change_column, make_rate_column
from superfactor.report.text import format_count

NORM_NAMES = {
    "none": "no normalisation",
    "z": "Z-norm",
    "t": "T-norm",
    "zt": "ZT-norm",
    "s": "S-norm",
    "as": "adaptive S-norm",
}
MAX_LISTED_ERRORS = 500


def format_counts(counts: Counts) -> str:
    return (
        f"{format_count(counts.targets, 'target')} and "
        f"{format_count(counts.nontargets, 'non-target')}; "
        f"{format_count(counts.speakers, 'speaker')}."
    )


def format_percent(estimate: Estimate) -> str:
    number, interval, _ = make_rate_column("", "", 1).format_parts(estimate)
    return f"{number}% ({interval})"


def format_points(difference: Estimate) -> str:
    number, interval, verdict = make_change_column("", "", 1).format_parts(difference)
    return f"{number} points ({interval}, {verdict})"


def build_method_section(draw_count: int, speakers_note: str, *extra_notes: str) -> Section:
    notes = [
        "A target trial has one speaker on both sides. A trial is accepted when its score is at "
        "least the threshold. The equal error rate (EER) is read from the convex hull of the ROC, "
        "as in BOSARIS; other definitions can differ by a point on small lists.",
        f"Ranges, bars and bands are 95% intervals from {draw_count} draws of the speakers, with "
        f"replacement, on both sides of each trial. {speakers_note} The speakers counted are those "
        "with a target trial. With fewer than about 20, intervals are somewhat too narrow.",
        "Draws cannot hold an error that the list lacks. Where there are fewer than three errors, "
        "an interval reaches as far as three would take the figure.",
        "A difference is measured on the same draws for both systems, and is significant when its "
        "interval leaves out zero. Each is judged alone: of twenty that are truly zero, expect one "
        "to be called significant.",
        f"A cell with fewer than {MIN_TRIAL_COUNT} trials of either class, or {MIN_SPEAKER_COUNT} "
        "speakers, shows no number.",
    ]
    return Section("How to read this page", [[*extra_notes, *notes]])


def build_skipped_sections(errors: Sequence[str]) -> list[Section]:
    if not errors:
        return []
    overflow = [f"And {len(errors) - MAX_LISTED_ERRORS:,} more."] * (
        len(errors) > MAX_LISTED_ERRORS
    )
    heading = f"Left out: {format_count(len(errors), 'recording')}"
    return [Section(heading, [[*errors[:MAX_LISTED_ERRORS], *overflow]])]


def format_shareable_path(path: PathLike) -> str:
    """Return `path` as it was given, or only its name if it is absolute: pages are shared."""
    return Path(path).name if Path(path).is_absolute() else Path(path).as_posix()


def get_data_name(manifest: Manifest) -> str:
    return format_shareable_path(manifest.name) or "the data"


def shorten_paths(messages: Sequence[str], manifest: Manifest | None = None) -> list[str]:
    """Return `messages` with no absolute paths.

    A path becomes relative to `manifest`, as that gave it, or else its parent directory and name.
    """
    if manifest is not None:
        root = Path(manifest.name).absolute()
        prefix = f"{root if root.is_dir() else root.parent}{os.sep}"
        messages = [message.replace(prefix, "") for message in messages]
    prefix_pattern = re.compile(
        r"""(?:^|(?<=[\s('"]))(?:[A-Za-z]:)?[/\\](?:[^/\\:]+[/\\])*(?=[^/\\:]+[/\\])"""
    )
    return [prefix_pattern.sub("", message) for message in messages]
