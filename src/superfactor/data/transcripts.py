"""Timed text, with or without speakers."""

from dataclasses import dataclass
from typing import NamedTuple

from superfactor.data.segments import Segment


class Word(NamedTuple):
    """A word with its punctuation and the whitespace before it, and its times in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class TranscriptSegment(Segment):
    """A `Segment` with plain text. If it has `words`, their texts concatenate to `text`."""

    text: str = ""
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """The segments of one recording, in the order of their file."""

    segments: tuple[TranscriptSegment, ...]
    #: The language that the file declares, if any.
    language: str | None = None

    def __repr__(self) -> str:
        return f"<Transcript of {len(self.segments):,} segments>"
