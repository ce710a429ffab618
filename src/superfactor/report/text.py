"""Formatting of names, counts and times for people to read."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from superfactor.io.escaping import escape_unprintable

if TYPE_CHECKING:
    from superfactor.data import Segment


def shorten_names(names: Sequence[str], width: int = 24) -> list[str]:
    """Truncate `names` to about `width` columns. Distinct names stay distinct."""
    labels: dict[str, str] = {}
    used_labels: set[str] = set()
    for name in dict.fromkeys(names):
        label = escape_unprintable(name)
        wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in label)
        if len(label) + wide_count > width:
            max_length = width * len(label) // (len(label) + wide_count)
            label = f"{label[: max_length * 2 // 3]}…{label[-(max_length // 3 - 1) :]}"
        labels[name] = f"{label} #{len(labels) + 1}" if label in used_labels else label
        used_labels.add(label)
    return [labels[name] for name in names]


def format_count(number: int, noun: str) -> str:
    """Return `number` with `noun`, as in '1 speaker' or '2,715 speakers'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_time(seconds: float) -> str:
    """Return `seconds` as '1:01.5' or '2:00:03.0', the format of --start and --end."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}"


def format_time_ranges(segments: Sequence[Segment], max_count: int = 4) -> str:
    """Return up to `max_count` of `segments`, as in '0:01.5-0:04.0 and 0:09.2-0:12.0'."""
    overflow = [f"{len(segments) - max_count:,} more"] * (len(segments) > max_count)
    return format_list(
        [
            f"{format_time(segment.start)}-{format_time(segment.end)}"
            for segment in segments[:max_count]
        ]
        + overflow
    )


def format_list(names: Sequence[str]) -> str:
    """Join `names`, as in 'a, b and c'."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
