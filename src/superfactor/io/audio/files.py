"""Access to the bytes of an audio file, on disk or in memory."""

import io
import os
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from pathlib import Path
from typing import BinaryIO

from superfactor.io.paths import get_file_version


def open_bytes(file: Path | bytes) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")


def peek_bytes(file: Path | bytes, start: int = 0, count: int = 1024) -> tuple[bytes, int]:
    """Return `count` bytes of `file` from offset `start`, and the file size."""
    with open_bytes(file) as stream:
        stream.seek(start)
        return stream.read(count), stream.seek(0, os.SEEK_END)


def cache_by_file[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Cache `function(file, *arguments)` for all the segments of a path, until the file changes."""

    @lru_cache(maxsize=1024)
    def call_cached(path: Path, version: tuple[int, ...], *arguments: Hashable) -> Result:
        return function(path, *arguments)

    @wraps(function)
    def call(file: Path | bytes, *arguments: Hashable) -> Result:
        if isinstance(file, bytes):
            return function(file, *arguments)
        return call_cached(file, get_file_version(file), *arguments)

    return call
