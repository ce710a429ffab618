"""HTK feature files: twelve big-endian bytes (frames, period, frame size, kind), then frames."""

import struct
from pathlib import Path

import numpy as np

from superfactor.data import Floats

COMPRESSED, CHECKSUM, BASE_KIND = 0o2000, 0o10000, 0o77
#: Base kinds 0 (waveform), 5 and 10 hold integers rather than features.
FEATURE_KINDS = {1, 2, 3, 4, 6, 7, 8, 9, 11}


def read_htk(file: Path | bytes, head: bytes, size: int) -> tuple[Floats, float] | None:
    """Return the frames and the frame rate of an HTK file, or None for another format.

    The format has no magic bytes, so it is detected by a header that matches `size`.
    """
    if size <= 12:
        return None
    frame_count, period, frame_bytes, kind = struct.unpack_from(">IIHH", head)
    dtype = np.dtype(">i2" if kind & COMPRESSED else ">f4")
    if (
        size - 12 - frame_count * frame_bytes not in (0, 2 * bool(kind & CHECKSUM))
        or kind & BASE_KIND not in FEATURE_KINDS
        or not (period and frame_bytes and frame_count > 4 * bool(kind & COMPRESSED))
        or frame_bytes % dtype.itemsize
    ):
        return None
    raw = np.frombuffer(file, np.uint8) if isinstance(file, bytes) else np.memmap(file, mode="r")
    frames = raw[12 : 12 + frame_count * frame_bytes].view(dtype).reshape(frame_count, -1)
    if kind & COMPRESSED:
        # The first four rows are really two rows of floats.
        scale, offset = frames[:4].reshape(2, -1).view(">f4")
        frames = (frames[4:] + offset) / scale
    return frames, 1e7 / period
