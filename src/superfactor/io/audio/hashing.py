"""Content hashes, which identify a recording independently of its path."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Features, Floats, Recording
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio.sources import describe_recording, open_source
from superfactor.io.paths import get_file_version, translate_read_errors


def compute_content_hash(recording: Recording) -> str:
    """Return the SHA-256 of all that determines the samples: content, channel, start and end."""
    selection = (
        None if recording.channel is None else int(recording.channel),
        float(recording.start or 0),
        None if recording.end is None else float(recording.end),
    )
    if recording.source is None and recording.embedding is not None:
        content = _hash_array(recording.embedding)
    elif isinstance(source := open_source(recording), Audio):
        content = f"{_hash_array(source.samples)} at {source.rate}"
    elif isinstance(source, Features):
        content = _hash_array(source.frames)
    elif isinstance(source, bytes):
        content = hashlib.sha256(source).hexdigest()
    else:
        with translate_read_errors(describe_recording(recording), UnreadableAudioError):
            if selection == (None, 0, None):
                content = _hash_file(source)
            else:
                content = _hash_file_cached(source, get_file_version(source))
    return hashlib.sha256(f"{content} {selection}".encode()).hexdigest()


def _hash_array(values: Floats) -> str:
    values = np.ascontiguousarray(values)
    return f"{hashlib.sha256(values.data).hexdigest()} {values.dtype.str} {values.shape}"


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            check_cancelled()
            digest.update(block)
    return digest.hexdigest()


@lru_cache(maxsize=1 << 16)
def _hash_file_cached(path: Path, version: tuple[int, ...]) -> str:
    """Cache the hash for all segments of a file. `version` invalidates the entry."""
    return _hash_file(path)
