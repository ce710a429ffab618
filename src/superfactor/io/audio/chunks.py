"""Reading the channels of a recording as mono chunks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Features, Floats, Recording
from superfactor.errors import InvalidArgumentError, UnreadableAudioError
from superfactor.io.audio import readers
from superfactor.io.audio.blocks import rechunk_blocks
from superfactor.io.audio.channels import MIX
from superfactor.io.audio.levels import compare_channels, mix_channels
from superfactor.io.audio.selection import Signal, select_channel, select_signals, select_track
from superfactor.io.audio.sources import AudioLike, describe_recording, to_recording
from superfactor.io.audio.time_ranges import TimeRange

CHUNK_SECONDS = 100
#: Seconds by which a segment may pass the end of its file without a warning, as in Kaldi.
MAX_OVERSHOOT_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Channel:
    """One signal of a recording. All the channels of a recording start at the same time."""

    #: The recording, with `channel` filled in if there was a choice of signals.
    recording: Recording
    _iter_chunks: Callable[[float], Iterator[Audio | Features]] = field(repr=False)

    def read_chunks(self, seconds: float = CHUNK_SECONDS) -> Iterator[Audio | Features]:
        """Yield the chunks from the start. A second call decodes only if they were not kept."""
        return self._iter_chunks(seconds)


def open_channels(recording: Recording, split: bool) -> list[Channel]:
    """Return the channels of `recording`, which share one decoding if it fits in memory.

    Args:
        recording: A recording from `to_recording` or a manifest.
        split: Return every channel, of any track, that has speech of its own. Otherwise return
            one channel of the default track, or raise `MultipleChannelsError`.

    >>> [channel.recording.channel for channel in open_channels(to_recording("ann1.wav"), True)]
    [None]
    """
    return _open_channels(recording, split=split, is_reread=True)


def read_chunks(recording: Recording, seconds: float = CHUNK_SECONDS) -> Iterator[Audio | Features]:
    """Decode the one channel of `recording`, and warn of any part that does not decode.

    Args:
        recording: A recording from `to_recording` or a manifest.
        seconds: The chunk length. A remainder of less than half a chunk joins the previous one.

    Yields:
        Float32 samples (time,) at the source's own rate, or frames (time, dimensions).

    >>> [len(chunk.samples) for chunk in read_chunks(to_recording((np.ones(18000), 8000)), 1)]
    [8000, 10000]
    """
    (channel,) = _open_channels(recording, split=False, is_reread=False)
    yield from channel.read_chunks(seconds)


def read_range(
    audio: AudioLike, start: float, end: float, *, channel: str | int | None = None
) -> Audio:
    """Return the samples (time,) from `start` to `end`, seeking instead of decoding up to them.

    Args:
        audio: Anything that `to_recording` takes. A segment's own start and end are ignored.
        start: Seconds on the timeline of the file, as in a `Segment`.
        end: Likewise. The result is shorter if the audio ends first.
        channel: The channel, such as `Segment.channel`, if `audio` selects none. By default,
            the channels of the default track are mixed, whatever they carry.

    >>> read_range((np.zeros(80000), 8000), 2, 3.5)
    <Audio of 12,000 samples at 8000 Hz>
    """
    recording = to_recording(audio, channel)
    time_range = TimeRange(describe_recording(recording), start, end)
    tracks = readers.open_tracks(recording, time_range)
    if isinstance(tracks, tuple):
        raise InvalidArgumentError(f"{time_range.name} holds features. Give its audio instead.")
    if recording.channel is not None and recording.channel >= MIX:
        signal = select_channel(tracks, recording.channel)
    else:
        reader = select_track(tracks, recording.channel)
        reader.max_buffered_values = readers.MAX_BUFFERED_VALUES
        weights = compare_channels(reader, reader.channel_count)[1]
        signal = select_channel([reader], MIX) if weights is None else Signal(reader, 0, weights)
    return Audio(np.concatenate(list(_iter_mono_blocks(signal))), signal.reader.rate)


def probe_recording(recording: Recording) -> None:
    """Raise the error that reading the start of `recording` gives. Only a moment is decoded.

    >>> probe_recording(to_recording("ann1.wav"))
    """
    start = recording.start or 0.0
    TimeRange(name := describe_recording(recording), start, recording.end)
    time_range = TimeRange(name, start, start + 0.1, is_quiet=True)
    tracks = readers.open_tracks(recording, time_range)
    if isinstance(tracks, tuple):
        next(_iter_feature_chunks(*tracks, time_range, CHUNK_SECONDS))
    elif recording.channel is not None and recording.channel >= MIX:
        select_channel(tracks, recording.channel)
    else:
        select_track(tracks, recording.channel).require_first_block()


def _open_channels(recording: Recording, *, split: bool, is_reread: bool) -> list[Channel]:
    time_range = TimeRange(describe_recording(recording), recording.start or 0.0, recording.end)
    tracks = readers.open_tracks(recording, time_range)
    if isinstance(tracks, tuple):
        return [Channel(recording, partial(_iter_feature_chunks, *tracks, time_range))]
    signals = select_signals(recording, tracks, split=split, is_reread=is_reread)
    return [
        Channel(replace(recording, channel=channel), partial(_iter_audio_chunks, signal))
        for channel, signal in signals.items()
    ]


def _iter_mono_blocks(signal: Signal) -> Iterator[Floats]:
    for block in signal.reader:
        if signal.weights is None:
            yield np.ascontiguousarray(block.samples[:, signal.index_in_track])
        else:
            yield mix_channels(block.samples, signal.weights)


def _iter_audio_chunks(signal: Signal, seconds: float) -> Iterator[Audio]:
    rate, time_range = signal.reader.rate, signal.reader.time_range
    position = time_range.start
    for chunk in rechunk_blocks(_iter_mono_blocks(signal), seconds * rate):
        check_cancelled()
        position += len(chunk) / rate
        yield Audio(chunk, rate)
    if time_range.end is not None and time_range.end > position + MAX_OVERSHOOT_SECONDS:
        time_range.log_warning(
            f"is to end at {time_range.end:g} s, but its audio ends at {position:.2f} s"
        )


def _iter_feature_chunks(
    frames: Floats, rate: float, time_range: TimeRange, seconds: float
) -> Iterator[Features]:
    if frames.ndim != 2:
        raise UnreadableAudioError(
            f"{time_range.name} has features of shape {frames.shape}. Give (time, dimensions)."
        )
    time_range.check_duration(len(frames) / rate)
    rows = time_range.to_indices(rate, len(frames))
    if not rows or not frames.size:
        raise time_range.make_empty_error()
    for chunk in rechunk_blocks([frames[rows.start : rows.stop]], seconds * rate):
        yield Features(readers.require_finite(np.array(chunk, np.float32), time_range))
