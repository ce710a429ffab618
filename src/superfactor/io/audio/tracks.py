"""The audio tracks of a file. Channel numbers run on through them."""

from pathlib import Path
from typing import NamedTuple

from superfactor.io.audio import ogg
from superfactor.io.audio.time_ranges import TimeRange

#: The magic bytes of formats that hold one track, so that FFmpeg need not list their tracks.
SINGLE_TRACK_MAGIC = (
    *(b"RIFX", b"RF64", b"riff", b"fLaC", b"FORM", b"NIST", b".snd", b"caff"),
    *(b"ID3", b"\xff", b"#!AMR"),
)


class Track(NamedTuple):
    """An audio stream. `number` counts from 1, as in players, and `first_channel` from 0."""

    number: int = 1
    first_channel: int = 0
    #: From the header. It is 0 for an unknown codec, and is not read for a file's only track.
    channel_count: int = 0
    is_default: bool = True


def list_tracks(file: Path | bytes, head: bytes, time_range: TimeRange) -> list[Track]:
    """Return the tracks of `file`, of which exactly one is the default."""
    if head.startswith(SINGLE_TRACK_MAGIC) or head[8:12] == b"WAVE" or ogg.count_streams(head) == 1:
        return [Track()]
    from superfactor.io.audio.ffmpeg import open_container  # PyAV is slow to import.

    with open_container(file, time_range) as container:
        streams = container.streams.audio
        counts = [
            stream.codec_context.channels if stream.codec_context else 0 for stream in streams
        ]
        priorities = [
            (count > 0, stream.disposition.default in stream.disposition)
            for count, stream in zip(counts, streams, strict=True)
        ]
    default_index = priorities.index(max(priorities))
    return [
        Track(index + 1, sum(counts[:index]), count, index == default_index)
        for index, count in enumerate(counts)
    ]
