"""Recordings, and the labels that a manifest gives them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from superfactor.data.arrays import Floats
from superfactor.errors import InvalidInputError, format_names, require_type


@dataclass(frozen=True, eq=False)
class Audio:
    """One channel of samples, with full scale at 1, and their rate in hertz."""

    samples: Floats
    rate: int

    def __repr__(self) -> str:
        return f"<Audio of {len(self.samples):,} samples at {self.rate} Hz>"


@dataclass(frozen=True, eq=False)
class Features:
    """Frames (time x dimensions) from another toolkit, which stand in for audio."""

    frames: Floats = field(repr=False)


class Stream(Protocol):
    """A source that is not a plain file, such as a command's output or an entry of an archive."""

    def open(self) -> bytes | Features:
        """Return the bytes of an audio file, or frames."""


type Source = Path | Audio | Features | Stream


@dataclass(frozen=True, eq=False)
class Recording:
    """A time range of one channel. `channel` counts from 0; `start` and `end` are seconds."""

    id: str
    source: Source | None = None
    channel: int | None = None
    start: float | None = None
    end: float | None = None
    #: `speaker`, `gender`, `session` and any condition columns. An unknown label is left out.
    labels: Mapping[str, str] = field(default_factory=dict)
    #: A neural encoder's vector, if the user supplied one.
    embedding: Floats | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        source: object = self.source
        if not isinstance(source, Path) and isinstance(source, str | os.PathLike):
            object.__setattr__(self, "source", Path(source))
        elif not isinstance(source, Audio | Features | None) and not hasattr(source, "open"):
            raise TypeError(
                f"A Recording's source is a path or Audio(samples, rate), not "
                f"{type(source).__name__}. Pass other forms directly to `embed` or `verify`."
            )


@dataclass(frozen=True)
class Manifest:
    """Recordings with distinct ids. `name` is what messages call the collection."""

    recordings: Sequence[Recording]
    name: str = "the data"
    #: The files that its embeddings were read from, which no output may replace.
    sources: tuple[Path, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for recording in self.recordings:
            require_type(recording, Recording, "Each item of a Manifest")

    def __len__(self) -> int:
        return len(self.recordings)

    def __repr__(self) -> str:
        return f"<Manifest of {len(self):,} recordings: {self.name}>"

    def __iter__(self) -> Iterator[Recording]:
        return iter(self.recordings)

    @property
    def ids(self) -> list[str]:
        return [recording.id for recording in self]

    @property
    def columns(self) -> list[str]:
        """The label columns in which at least one recording has a value."""
        return list(dict.fromkeys(name for recording in self for name in recording.labels))

    def get_column(self, name: str) -> list[str]:
        """Return each recording's label in column `name`, with "" where it is unknown."""
        return [recording.labels.get(name, "") for recording in self]

    def require_column(self, name: str, purpose: str) -> list[str]:
        """Like `get_column`, but raise if no recording has a label in column `name`."""
        if name not in self.columns:
            available = ", ".join(self.columns) or "none"
            raise InvalidInputError(
                f"{self.name} has no '{name}' column, which {purpose} needs. "
                f"Add it to the manifest. Its label columns are: {available}."
            )
        return self.get_column(name)

    def select_recordings(self, ids: Sequence[str]) -> Manifest:
        """Return the recordings with `ids`, in that order."""
        by_id = {recording.id: recording for recording in self}
        if missing := [name for name in ids if name not in by_id]:
            raise InvalidInputError(self.format_unknown_ids(missing))
        return replace(self, recordings=[by_id[name] for name in ids])

    def format_unknown_ids(self, ids: list[str]) -> str:
        """Return the error message for `ids` that are not in the manifest."""
        examples = [recording.id for recording in self.recordings[:2]]
        return (
            f"{self.name} has no recording {format_names(ids)}. Its ids look like "
            f"{format_names(examples)}; make the lists use the same ones."
        )
