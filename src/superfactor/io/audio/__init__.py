"""Decoding of recordings from any source into samples."""

from superfactor.io.audio.chunks import (
    CHUNK_SECONDS,
    Channel,
    open_channels,
    probe_recording,
    read_chunks,
    read_range,
)
from superfactor.io.audio.hashing import compute_content_hash
from superfactor.io.audio.sources import find_missing_files, require_files, to_recording

__all__ = [
    "CHUNK_SECONDS",
    "Channel",
    "compute_content_hash",
    "find_missing_files",
    "open_channels",
    "probe_recording",
    "read_chunks",
    "read_range",
    "require_files",
    "to_recording",
]
