"""Parsing a Kaldi vector or matrix: text, uncompressed, or any of three compressed formats."""

import math
import os
import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from superfactor.data import Floats

UNCOMPRESSED_TYPES = {"FV": ("<f4", 1), "DV": ("<f8", 1), "FM": ("<f4", 2), "DM": ("<f8", 2)}
#: Each dimension is written as its own size in bytes, which is 4, and then its value.
DIMENSION_DTYPE = np.dtype([("bytes", "u1"), ("value", "<i4")])


def read_token(file: BinaryIO) -> str:
    """Consume the next token and the whitespace after it. Return "" at the end of `file`."""
    token = bytearray()
    while (byte := file.read(1)) and not (token and byte.isspace()):
        token += byte.strip()
        if len(token) > 4096:
            raise ValueError("a key exceeds 4,096 bytes")
    return token.decode()


def read_object(file: BinaryIO) -> Floats:
    """Return the array at the position of `file`. Raise ValueError if there is none."""
    if (prefix := file.read(2)) != b"\0B":
        return _parse_text(file, prefix)
    type_token = read_token(file)
    if type_token in UNCOMPRESSED_TYPES:
        dtype, rank = UNCOMPRESSED_TYPES[type_token]
        return _read_array(file, dtype, *_read_array(file, DIMENSION_DTYPE, rank)["value"].tolist())
    if type_token not in ("CM", "CM2", "CM3"):
        raise ValueError(f"it holds an object of type {type_token[:10]!r}")
    low, span = _read_array(file, "<f4", 2)
    rows, columns = _read_array(file, "<i4", 2).tolist()
    if type_token == "CM2":
        return np.asarray(low + span / 65535 * _read_array(file, "<u2", rows, columns), np.float32)
    if type_token == "CM3":
        return np.asarray(low + span / 255 * _read_array(file, "u1", rows, columns), np.float32)
    # Each column has four percentiles, and its bytes interpolate between them.
    percentiles = low + span / 65535 * _read_array(file, "<u2", columns, 4)
    codes = _read_array(file, "u1", columns, rows)
    levels = (
        np.interp(np.arange(256), [0, 64, 192, 255], column_percentiles)
        for column_percentiles in percentiles
    )
    return np.array([level[code] for level, code in zip(levels, codes, strict=True)], np.float32).T


def _read_array(file: BinaryIO, dtype: str | np.dtype[Any], *shape: int) -> NDArray[Any]:
    """Check `shape` against the file size before reading, so an invalid one allocates nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if min(shape) < 0 or size > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError("it ends in the middle of an entry")
    return np.frombuffer(file.read(size), dtype).reshape(shape)


def _parse_text(file: BinaryIO, prefix: bytes) -> Floats:
    """Parse `[ 1 2 ]` as a vector. A matrix starts a new line for each row."""
    lines = [prefix + file.readline(1 << 24)]
    if not re.match(rb"\s*\[", lines[0]):
        raise ValueError("an entry is neither binary nor in brackets")
    while b"]" not in lines[-1]:
        if not (line := file.readline(1 << 24)):
            raise ValueError("it ends in the middle of an entry")
        lines.append(line)
    rows = [row for line in lines if (row := line.strip(b"[] \t\r\n").split())]
    values = np.array(rows, np.float32)
    return values if len(lines) > 1 else values.ravel()
