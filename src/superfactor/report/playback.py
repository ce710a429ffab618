"""Whether a browser can play exact time ranges of a source, and copies for when it cannot."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import soxr
from av.container import InputContainer

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Floats, Recording
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio import Channel, open_channels
from superfactor.io.audio.ffmpeg import open_container
from superfactor.io.audio.time_ranges import TimeRange

#: The codecs that browsers decode and seek exactly, by FFmpeg's name for the container.
PLAYABLE_CODECS = {
    "wav": ("pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le"),
    "flac": ("flac",),
    "mp3": ("mp3float",),
    "mov": ("aac",),
    "ogg": ("opus", "vorbis"),
}
PLAYABLE_RATES = range(8_000, 96_001)
UNPLAYABLE_REASON = "browsers cannot play the file's format"
#: Seconds by which timestamps may differ from the decoded audio, which covers encoder padding.
MAX_TIMING_ERROR = 0.12
#: Wideband Opus, at about 15 MB an hour. A low complexity halves the encoding time.
COPY_RATE = 16_000
COPY_OPTIONS = {"b": "24000", "compression_level": "3"}


def find_copy_reason(
    recording: Recording, channels: Collection[int | None], decoded_end: float
) -> str | None:
    """Return why a browser cannot play `channels` of `recording` exactly, or None if it can.

    `decoded_end` is the time in the file at which the analysed audio ended.
    """
    if not isinstance(recording.source, Path):
        return "the audio did not come from a file"
    with (
        suppress(UnreadableAudioError),
        open_container(recording.source, TimeRange(recording.id)) as container,
    ):
        stream, *other_tracks = container.streams.audio
        if (codec := stream.codec_context) is None:
            return UNPLAYABLE_REASON
        if other_tracks or codec.channels > (2 if set(channels) == {None} else 1):
            return "the file has several channels or tracks"
        codecs = PLAYABLE_CODECS.get(container.format.name.partition(",")[0], ())
        if codec.name in codecs and codec.sample_rate in PLAYABLE_RATES:
            return _find_seek_fault(container, decoded_end, is_whole=recording.end is None)
    return UNPLAYABLE_REASON


def _find_seek_fault(
    container: InputContainer, decoded_end: float, *, is_whole: bool
) -> str | None:
    """Return why seeking in `container` would be inexact, or None. No packet is decoded."""
    stream = container.streams.audio[0]
    time_base = float(stream.time_base or 0)
    packet_sizes = set()
    position = max_error = 0.0
    for packet in container.demux(stream):
        if packet.pts is not None:
            packet_sizes.add(packet.size)
            max_error = max(max_error, abs(packet.pts * time_base - position))
            position += (packet.duration or 0) * time_base
    # The frames of a constant-rate MP3 differ by a padding byte.
    if container.format.name == "mp3" and max(packet_sizes) - min(packet_sizes) > 1:
        return "browsers seek inexactly in an MP3 of variable bit rate"
    declared_end = (stream.duration or 0) * time_base
    errors = [max_error, abs(declared_end - position), decoded_end - position]
    if is_whole:
        errors.append(position - decoded_end)
    if max(errors) > MAX_TIMING_ERROR:
        return "the file's timestamps do not match its audio"
    return None


def write_copy(recording: Recording, path: Path) -> None:
    """Encode `recording` as Opus in a WebM file at `path`, mixed unless it selects a channel."""
    signals = [_resample_channel(channel) for channel in open_channels(recording, split=True)]
    with path.open("wb") as file, av.open(file, "w", format="webm") as container:
        stream = container.add_stream("libopus", COPY_RATE, COPY_OPTIONS, layout="mono")
        for samples in _mix_signals(signals):
            check_cancelled()
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
            frame.sample_rate = COPY_RATE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _resample_channel(channel: Channel) -> Iterator[Floats]:
    """Yield the samples of `channel` at `COPY_RATE`, since tracks can differ in rate."""
    resampler = None
    for chunk in channel.read_chunks(30):
        assert isinstance(chunk, Audio)
        resampler = resampler or soxr.ResampleStream(chunk.rate, COPY_RATE, 1)
        yield resampler.resample_chunk(chunk.samples)
    if resampler:
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _mix_signals(signals: Sequence[Iterator[Floats]]) -> Iterator[Floats]:
    """Yield the sum of `signals`, whose chunks and total lengths may differ."""
    buffers: dict[Iterator[Floats], Floats] = dict.fromkeys(signals, np.empty(0))
    while buffers := {
        signal: samples
        for signal, rest in buffers.items()
        if len(samples := rest if len(rest) else next(filter(len, signal), rest))
    }:
        length = min(map(len, buffers.values()))
        yield np.sum([samples[:length] for samples in buffers.values()], axis=0)
        buffers = {signal: samples[length:] for signal, samples in buffers.items()}
