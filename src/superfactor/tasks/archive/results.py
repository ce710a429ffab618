"""The result types of an archive. An id is never reused."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from superfactor.data import Segment
from superfactor.tasks.search import Hit


class Page[Item](list[Item]):
    """Consecutive items of a list that has `total` in all."""

    def __init__(self, items: Iterable[Item], total: int) -> None:
        super().__init__(items)
        self.total = total


@dataclass(frozen=True)
class ArchiveSummary:
    recording_count: int
    speaker_count: int
    named_count: int
    suggestion_count: int
    error_count: int
    #: The total duration of the recordings.
    seconds: float


@dataclass(frozen=True)
class IndexedSpeaker:
    id: int
    #: "unknown ID" until they are named.
    name: str
    is_named: bool
    #: The total duration of their turns, and the number of recordings with any.
    seconds: float
    recording_count: int


@dataclass(frozen=True)
class CoSpeaker:
    speaker: IndexedSpeaker
    shared_recording_count: int


@dataclass(frozen=True)
class IndexedRecording:
    id: int
    #: The path to show, which is relative if the archive's is, and the absolute one.
    file: str
    path: Path
    seconds: float
    speaker_count: int
    has_transcript: bool
    is_missing: bool
    #: When it was indexed, in UTC.
    added: str
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Appearance:
    """One speaker of one recording."""

    id: int
    speaker_id: int
    speaker: str
    recording_id: int
    file: str
    seconds: float


@dataclass(frozen=True)
class Turn:
    id: int
    recording_id: int
    file: str
    appearance_id: int
    speaker_id: int
    speaker: str
    start: float
    end: float
    channel: int | None
    #: Empty without a transcript.
    text: str

    def to_segment(self) -> Segment:
        return Segment(self.start, self.end, self.speaker, self.channel)


@dataclass(frozen=True)
class Suggestion:
    """Two speakers who may be one. `llr` is the mean between their recordings."""

    id: int
    first: IndexedSpeaker
    second: IndexedSpeaker
    llr: float


@dataclass(frozen=True)
class FileError:
    """Why the latest attempt to index `file` failed. `code` is that of the exception."""

    file: str
    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class ArchiveHit(Hit):
    """A hit with its indexed speaker. Text that is far from every turn has none."""

    speaker: str | None
    text: str
    speaker_id: int | None
    recording_id: int
    turn_id: int | None


@dataclass(frozen=True)
class IndexResult:
    """The files of one call of `Archive.index`, by what was done with them."""

    #: Analysed for the first time, and analysed again after a change.
    added: tuple[str, ...]
    updated: tuple[str, ...]
    #: Recognised by content, as an indexed file under a new path or as a further copy of one.
    moved: tuple[str, ...]
    copies: tuple[str, ...]
    unchanged: tuple[str, ...]
    #: Found in a directory, but removed from the archive earlier.
    excluded: tuple[str, ...]
    #: Indexed earlier and no longer at their path. They stay in the archive.
    missing: tuple[str, ...]
    #: The error message of each file that could not be indexed.
    problems: dict[str, str]
    model: str
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        counts = f"{len(self.added):,} added, {len(self.updated):,} updated"
        return f"<IndexResult: {counts}, {len(self.problems):,} failed>"


@dataclass(frozen=True)
class Clip:
    """A turn, with the `name` of its audio file or else the `problem`."""

    turn: Turn
    name: str | None
    problem: str | None = None
