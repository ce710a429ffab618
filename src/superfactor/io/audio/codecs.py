"""The codec that a recording's header declares."""

from dataclasses import dataclass
from pathlib import Path

from superfactor.data import Recording
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio.sources import open_source
from superfactor.io.audio.time_ranges import TimeRange


@dataclass(frozen=True)
class Codec:
    #: FFmpeg's name for it, such as `mp3` or `pcm_mulaw`.
    name: str
    #: The bit rate of one channel in kbit/s, or 0 if it is unknown.
    kilobits: int


def read_codec(recording: Recording) -> Codec | None:
    """Return the codec of the first audio track, or None if FFmpeg cannot open `recording`."""
    from superfactor.io.audio.ffmpeg import open_container  # PyAV is slow to import.

    if not isinstance(source := open_source(recording), Path | bytes):
        return None
    try:
        with open_container(source, TimeRange(recording.id)) as container:
            if not (context := container.streams.audio[0].codec_context):
                return None
            bit_rate = (context.bit_rate or container.bit_rate or 0) / max(context.channels, 1)
            return Codec(context.codec.canonical_name, round(bit_rate / 1000))
    except UnreadableAudioError:
        return None
