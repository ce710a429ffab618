"""Reading labelled time ranges from RTTM, Praat, ELAN, Audacity and WebVTT files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from superfactor.data import Segment
from superfactor.errors import InvalidInputError
from superfactor.io.paths import translate_read_errors
from superfactor.io.rttm import read_turns
from superfactor.io.text import normalize_spaces, parse_seconds, read_numbered_lines, read_text
from superfactor.io.transcripts.subtitles import read_subtitles

#: Both of Praat's text formats are a sequence of quoted strings and free-standing numbers.
TEXTGRID_TOKEN = re.compile(r'"((?:[^"]|"")*)"|(?<![^\s=])(-?[\d.,]+(?:[eE][-+]?\d+)?)(?!\S)')


class Annotation(NamedTuple):
    """A time range whose `speaker` is its label, with its tier and recording if it names them."""

    segment: Segment
    tier: str = ""
    file: str = ""


def read_annotations(path: Path) -> list[Annotation]:
    """Return the labelled ranges in `path`, whose extension selects the format."""
    if not (reader := READERS.get(path.suffix.lower())):
        raise InvalidInputError(
            f"{path} is not named as an annotation file. Give a .rttm, .TextGrid, .eaf or .vtt "
            "file, or Audacity's labels as .txt."
        )
    return [annotation for annotation in reader(path) if annotation.segment.seconds]


def _make_segment(start: str, end: str, label: str, location: str) -> Segment:
    bounds = parse_seconds(start, location), parse_seconds(end, location)
    if bounds[1] < bounds[0]:
        raise InvalidInputError(f"{location}: the end {end} is before the start {start}.")
    return Segment(*bounds, normalize_spaces(label))


def _read_rttm(path: Path) -> Iterator[Annotation]:
    return (Annotation(segment, file=file) for _, file, segment in read_turns(path))


def _read_webvtt(path: Path) -> Iterator[Annotation]:
    return map(Annotation, read_subtitles(path).segments)


def _read_audacity(path: Path) -> Iterator[Annotation]:
    for location, line in read_numbered_lines(path):
        if not line.startswith("\\"):  # The frequency range of the previous label.
            start, end, label, *_ = *line.split(maxsplit=2), "", ""
            yield Annotation(_make_segment(start, end, label, location))


def _read_textgrid(path: Path) -> Iterator[Annotation]:
    """Yield the intervals that have text. Point tiers have no ranges."""
    matches = TEXTGRID_TOKEN.findall(read_text(path))
    tokens = (number or text.replace('""', '"') for text, number in matches)
    try:
        *_, tier_count = [next(tokens) for _ in range(5)]
        for _ in range(int(tier_count)):
            kind, tier, _, _, count = [next(tokens) for _ in range(5)]
            for _ in range(int(count)):
                *times, text = [next(tokens) for _ in range(3 if kind == "IntervalTier" else 2)]
                if len(times) == 2 and text.strip():
                    segment = _make_segment(times[0], times[1], text, f"{path}, tier {tier!r}")
                    yield Annotation(segment, normalize_spaces(tier))
    except (StopIteration, ValueError) as error:
        raise InvalidInputError(
            f"{path} is not a whole TextGrid. In Praat, use 'Save as text file'."
        ) from error


def _read_eaf(path: Path) -> Iterator[Annotation]:
    """Yield the annotations that have their own start and end times."""
    with translate_read_errors(path):
        content = path.read_bytes()
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidInputError(f"{path} is not an EAF file ({error}). Save it again.") from error
    times = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    for tier in root.iter("TIER"):
        for item in tier.iter("ALIGNABLE_ANNOTATION"):
            start, end = (times.get(item.get(f"TIME_SLOT_REF{number}")) for number in (1, 2))
            if start and end:
                label = item.findtext("ANNOTATION_VALUE", "")
                segment = _make_segment(f"{start}e-3", f"{end}e-3", label, str(path))
                yield Annotation(segment, normalize_spaces(tier.get("TIER_ID", "")))


READERS = {
    ".rttm": _read_rttm,
    ".textgrid": _read_textgrid,
    ".eaf": _read_eaf,
    ".vtt": _read_webvtt,
    ".txt": _read_audacity,
}
