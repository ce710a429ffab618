"""Praat's TextGrid, in its long text format."""

from collections.abc import Iterable, Iterator

from superfactor.data import Segment
from superfactor.io.annotations.tiers import Interval, Tier, build_tiers


def format_textgrid(segments: Iterable[Segment], seconds: float = 0) -> str:
    """Return a TextGrid from 0 to `seconds`, or to the end of `segments` if that is later."""
    tiers = build_tiers(segments)
    end_ms = max(1, round(seconds * 1000), *(tier.intervals[-1].end_ms for tier in tiers))
    tiers = tiers or [Tier("speakers", "", [])]  # Praat requires one tier.
    lines = [
        'File type = "ooTextFile"',
        'Object class = "TextGrid"',
        "",
        *_format_bounds(0, end_ms, 0),
        "tiers? <exists>",
        f"size = {len(tiers)}",
        "item []:",
    ]
    for tier_number, tier in enumerate(tiers, 1):
        intervals = list(_fill_gaps(tier.intervals, end_ms))
        lines += [
            f"    item [{tier_number}]:",
            '        class = "IntervalTier"',
            f"        name = {_quote_text(tier.name)}",
            *_format_bounds(0, end_ms, 8),
            f"        intervals: size = {len(intervals)}",
        ]
        for number, interval in enumerate(intervals, 1):
            lines += [
                f"        intervals [{number}]:",
                *_format_bounds(interval.start_ms, interval.end_ms, 12),
                f"            text = {_quote_text(interval.label)}",
            ]
    return "\n".join(lines) + "\n"


def _fill_gaps(intervals: list[Interval], end_ms: int) -> Iterator[Interval]:
    """Yield `intervals` and empty ones between them, since a tier must cover the whole grid."""
    previous_end_ms = 0
    for interval in intervals:
        if previous_end_ms < interval.start_ms:
            yield Interval(previous_end_ms, interval.start_ms, "")
        yield interval
        previous_end_ms = interval.end_ms
    if previous_end_ms < end_ms:
        yield Interval(previous_end_ms, end_ms, "")


def _format_bounds(start_ms: int, end_ms: int, indent: int) -> list[str]:
    return [f"{'':{indent}}xmin = {start_ms / 1000}", f"{'':{indent}}xmax = {end_ms / 1000}"]


def _quote_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
