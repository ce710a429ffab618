"""Kaldi's archives and script files.

They are parsed here because Kaldi's own code executes a file name that ends in a pipe sign, and
accepts a truncated archive as a shorter one.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from superfactor.data import Features, Floats
from superfactor.errors import InvalidInputError
from superfactor.io.matrices import read_object, read_token
from superfactor.io.paths import locate_file, translate_read_errors
from superfactor.io.text import read_numbered_lines

RANGE_PATTERN = r"(?:\d+:\d+|:)"


@dataclass(frozen=True)
class ArchiveEntry:
    """An array at a byte `offset` in an archive. `slices` is Kaldi's row and column range."""

    path: Path
    offset: int = 0
    slices: tuple[slice, ...] = ()

    def open(self) -> Features:
        return Features(self.read_array())

    def read_array(self) -> Floats:
        with _open_archive(self.path) as file:
            file.seek(self.offset)
            return read_object(file)[self.slices]


def read_keyed_lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the location, key and remainder of each line of a Kaldi text table."""
    for location, line in read_numbered_lines(path):
        key, *rest = line.split(None, 1)
        if not rest:
            raise InvalidInputError(
                f"{location}: nothing follows {key!r}. Complete or remove the line."
            )
        yield location, key, rest[0]


def list_base_directories(table_path: Path) -> list[Path]:
    """Return the bases for relative paths. Kaldi's is the recipe directory, above `data/train`."""
    return [Path.cwd(), *table_path.absolute().parents[:4]]


def read_script(path: Path) -> Iterator[tuple[str, ArchiveEntry]]:
    """Parse lines such as `ann-01 feats.ark:17` or `ann-01 feats.ark:17[0:99]`."""
    directories = list_base_directories(path)
    for location, key, value in read_keyed_lines(path):
        match = re.fullmatch(
            rf"(.*?[^|])(?::(\d+))?(?:\[({RANGE_PATTERN}(?:,{RANGE_PATTERN})?)\])?", value
        )
        if match is None:
            raise InvalidInputError(
                f"{location} is a command, and only audio is read through commands. "
                "Write its output to an archive, with copy-feats or copy-vector."
            )
        ranges = [text.split(":") for text in match[3].split(",")] if match[3] else []
        slices = tuple(
            slice(int(low), int(high) + 1) if low else slice(None) for low, high in ranges
        )
        yield key, ArchiveEntry(locate_file(match[1], *directories), int(match[2] or 0), slices)


def read_archive(path: Path) -> Iterator[tuple[str, Floats]]:
    with _open_archive(path) as file:
        while key := read_token(file):
            yield key, read_object(file)


def write_vector_archive(ids: Sequence[str], vectors: Floats, path: Path) -> None:
    """Write a binary archive. `ids` must contain no whitespace."""
    header = b" \0BFV \4" + vectors.shape[1].to_bytes(4, "little")
    with path.open("wb") as file:
        for name, vector in zip(ids, vectors.astype("<f4"), strict=True):
            file.write(name.encode() + header + vector.tobytes())


@contextmanager
def _open_archive(path: Path) -> Iterator[BinaryIO]:
    try:
        with translate_read_errors(path), path.open("rb") as file:
            yield file
    except (ValueError, IndexError, OverflowError) as error:
        raise InvalidInputError(
            f"{path} is not a complete Kaldi archive of vectors or matrices ({error}). "
            "Write it again, with its .scp file."
        ) from error
