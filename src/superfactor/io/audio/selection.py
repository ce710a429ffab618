"""The choice of the tracks and channels of a recording that are read."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from superfactor.data import Audio, Floats, Recording
from superfactor.errors import InvalidArgumentError, MultipleChannelsError, UnreadableAudioError
from superfactor.io.audio import readers
from superfactor.io.audio.blocks import rechunk_blocks
from superfactor.io.audio.channels import MIX, format_channel, get_track_number
from superfactor.io.audio.levels import compare_channels
from superfactor.io.audio.readers import TrackReader
from superfactor.io.paths import format_path


class Signal(NamedTuple):
    """One channel of a track, or with `weights` a mix of its channels."""

    reader: TrackReader
    index_in_track: int
    weights: Floats | None = None

    @property
    def channel(self) -> int:
        return self.reader.track.first_channel + self.index_in_track


def select_signals(
    recording: Recording, tracks: Sequence[TrackReader], *, split: bool, is_reread: bool
) -> dict[int | None, Signal]:
    """Return the signals to read, by the value of `Recording.channel` that reads each again.

    Tracks are buffered if the choice needs their samples, or the caller says `is_reread`.
    """
    if recording.channel is not None and recording.channel >= MIX:
        signal = select_channel(tracks, recording.channel)
        signal.reader.max_buffered_values = readers.MAX_BUFFERED_VALUES if is_reread else 0
        return {recording.channel: signal}
    if split and recording.channel is None:
        tracks = _filter_readable(tracks)
    else:
        tracks = [select_track(tracks, recording.channel)]
    for reader in tracks:
        if is_reread or len(tracks) > 1 or reader.channel_count > 1:
            reader.max_buffered_values = readers.MAX_BUFFERED_VALUES // len(tracks)
    signals = _find_distinct_signals(tracks)
    if len(signals) == 1 and signals[0].reader.track.is_default and recording.channel is None:
        return {None: signals[0]}
    if len(signals) > 1 and not split:
        file = format_path(recording.source) if isinstance(recording.source, Path) else "FILE"
        choices = " or ".join(f"{file}:{format_channel(signal.channel)}" for signal in signals)
        raise MultipleChannelsError(
            f"{tracks[0].time_range.name} has {len(signals)} channels that carry different "
            f"signals, each with speech, like the sides of a call. Pick one: write {choices}, or "
            "add a 'channel' column to the manifest. In Python, channel= picks too."
        )
    return {signal.channel: signal._replace(weights=None) for signal in signals}


def select_track(tracks: Sequence[TrackReader], channel: int | None) -> TrackReader:
    """Return the track that `channel` names, or else the default, with a warning of the others."""
    time_range = tracks[0].time_range
    if (number := get_track_number(channel)) is not None:
        if number > len(tracks):
            raise InvalidArgumentError(
                f"{time_range.name} has no track{number}: it has {len(tracks)}. Pick another; "
                "the first is track1."
            )
        return tracks[number - 1]
    default = next(reader for reader in tracks if reader.track.is_default)
    if others := [f"track{reader.track.number}" for reader in tracks if reader is not default]:
        time_range.log_warning(
            f"has {len(tracks)} audio tracks. The default, track{default.track.number}, is used, "
            f"and not {' or '.join(others)}. To pick another, write FILE:{others[0]}"
        )
    return default


def select_channel(tracks: Sequence[TrackReader], channel: int) -> Signal:
    """Return the signal of a channel number, or of `MIX`, the mean of the default track."""
    if channel == MIX:
        reader = select_track(tracks, None)
        return Signal(
            reader, 0, np.full(reader.channel_count, 1 / reader.channel_count, np.float32)
        )
    reader = next(reader for reader in reversed(tracks) if reader.track.first_channel <= channel)
    if channel >= (channel_count := reader.track.first_channel + reader.channel_count):
        raise InvalidArgumentError(
            f"{reader.time_range.name} has no channel {format_channel(channel)}: it has "
            f"{channel_count}. Pick another; the first is A or 0. To select the channel of one "
            "file only, write FILE:B instead of `channel=`."
        )
    return Signal(reader, channel - reader.track.first_channel)


def _filter_readable(tracks: Sequence[TrackReader]) -> list[TrackReader]:
    """Return the `tracks` that have audio in their time range, and warn of those that fail."""
    readable, errors = [], {}
    for reader in tracks:
        try:
            if reader.first_block is not None:
                readable.append(reader)
        except UnreadableAudioError as error:
            errors[reader.track.number] = error
    if not readable:
        raise next(iter(errors.values()), tracks[0].time_range.make_empty_error())
    for number in errors:
        tracks[0].time_range.log_warning(f"is damaged: track{number} does not decode")
    return readable


def _find_distinct_signals(tracks: Sequence[TrackReader]) -> list[Signal]:
    """Return a signal for each party. Speech is analysed only if the waveforms differ."""
    candidates: list[list[Signal]] = []
    for reader in tracks:
        indices, weights = compare_channels(reader, reader.channel_count)
        candidates.append([Signal(reader, index, weights) for index in indices])
    signals = list(itertools.chain.from_iterable(candidates))
    if len(signals) == 1:
        return signals
    from superfactor.io.audio import speech_channels  # The detector is slow to load.

    chunks = _iter_aligned_chunks(candidates, speech_channels.ANALYSIS_SECONDS)
    priorities = [int(signal.reader.track.is_default) for signal in signals]
    indices = speech_channels.find_speech_channels(chunks, priorities)
    distinct = [signals[index] for index in indices or [priorities.index(max(priorities))]]
    return sorted(distinct, key=lambda signal: signal.channel)


def _iter_aligned_chunks(
    signals_by_track: Sequence[Sequence[Signal]], seconds: float
) -> Iterator[list[Audio | None]]:
    """Yield the next `seconds` of every signal, with None for those that have ended."""
    track_chunks = (
        rechunk_blocks((block.samples for block in reader), seconds * reader.rate, min_share=0)
        for reader in (signals[0].reader for signals in signals_by_track)
    )
    for chunks in itertools.zip_longest(*track_chunks):
        yield [
            None if samples is None else Audio(samples[:, index].copy(), reader.rate)
            for samples, signals in zip(chunks, signals_by_track, strict=True)
            for reader, index, _ in signals
        ]
