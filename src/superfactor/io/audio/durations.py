"""The declared duration of a recording, for a progress bar."""

from contextlib import suppress
from pathlib import Path

import soundfile

from superfactor.data import Audio, Recording
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio.decoders import SOUNDFILE_MAGIC
from superfactor.io.audio.files import peek_bytes
from superfactor.io.audio.time_ranges import TimeRange


def read_declared_duration(recording: Recording) -> float | None:
    """Return the duration in seconds from the header, which may be wrong, or None if unknown."""
    end = recording.end or _read_source_duration(recording.source)
    return end and max(end - (recording.start or 0), 0)


def _read_source_duration(source: object) -> float | None:
    if isinstance(source, Audio):
        return len(source.samples) / source.rate
    if not isinstance(source, Path):
        return None
    with suppress(OSError, RuntimeError, UnreadableAudioError):
        if peek_bytes(source)[0].startswith(SOUNDFILE_MAGIC):
            return float(soundfile.info(source).duration)
        from superfactor.io.audio.ffmpeg import open_container  # PyAV is slow to import.

        with open_container(source, TimeRange(source.name)) as container:
            return (container.duration or 0) / 1e6
    return None
