"""The layout that annotation tools share: named tiers of intervals that do not overlap."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from superfactor.data import Segment
from superfactor.data.transcripts import TranscriptSegment
from superfactor.io.audio.channels import format_channel

UNKNOWN_SPEAKER = "unknown"
#: Line breaks, other control characters, and the characters that XML forbids.
CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+")


class Interval(NamedTuple):
    start_ms: int
    end_ms: int
    label: str


class Tier(NamedTuple):
    name: str
    speaker: str
    intervals: list[Interval]


def to_single_line(text: str) -> str:
    """Return `text` with a space for each run of control characters."""
    return CONTROL_CHARACTERS.sub(" ", text).strip()


def to_milliseconds(segment: Segment) -> tuple[int, int]:
    """Return the start and end of `segment`, at least 1 ms apart, since tools drop empty ranges."""
    start_ms = round(segment.start * 1000)
    return start_ms, max(round(segment.end * 1000), start_ms + 1)


def format_speaker(segment: Segment) -> str:
    """Return the speaker of `segment` on one line."""
    return to_single_line(segment.speaker or "") or UNKNOWN_SPEAKER


def format_speaker_and_channel(segment: Segment) -> str:
    """Return the speaker of `segment`, followed by its channel if it has one, as in 'Ann (B)'."""
    suffix = "" if segment.channel is None else f" ({format_channel(segment.channel)})"
    return format_speaker(segment) + suffix


def build_tiers(segments: Iterable[Segment]) -> list[Tier]:
    """Return a tier for each speaker and channel, and further ones where their `segments` overlap.

    An interval's label is its text if it has any, or else its speaker. Tier names are unique.

    >>> [tier.name for tier in build_tiers([Segment(0, 2, "Ann"), Segment(1, 3, "Ann")])]
    ['Ann', 'Ann #2']
    """
    tiers_by_speaker: dict[tuple[str | None, int | None], list[Tier]] = {}
    used_names: set[str] = set()
    for segment in sorted(segments, key=lambda segment: segment.start):
        speaker = format_speaker(segment)
        label = to_single_line(segment.text) if isinstance(segment, TranscriptSegment) else speaker
        interval = Interval(*to_milliseconds(segment), label)
        tiers = tiers_by_speaker.setdefault((segment.speaker, segment.channel), [])
        tier = next(
            (tier for tier in tiers if tier.intervals[-1].end_ms <= interval.start_ms), None
        )
        if tier is None:
            name = _make_unique_name(format_speaker_and_channel(segment), used_names)
            used_names.add(name)
            tiers.append(tier := Tier(name, speaker, []))
        tier.intervals.append(interval)
    return [tier for tiers in tiers_by_speaker.values() for tier in tiers]


def _make_unique_name(name: str, used_names: set[str]) -> str:
    candidates = itertools.chain([name], (f"{name} #{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)
