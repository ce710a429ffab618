"""Streams of blocks: float32 samples (time x channels) with a sample rate."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Floats
from superfactor.errors import InvalidArgumentError
from superfactor.io.audio.levels import compare_channels
from superfactor.io.audio.time_ranges import TimeRange

#: Few enough that the slowest codec decodes them within a second, between checks for cancellation.
BLOCK_VALUES = 1 << 20


def iter_array_blocks(audio: Audio, time_range: TimeRange) -> Iterator[Audio]:
    """Yield `time_range` of an array of integers or floats, with channels on either axis."""
    samples = np.asarray(audio.samples)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise InvalidArgumentError(
            f"{time_range.name} is an array of {samples.dtype} with shape {samples.shape}. "
            "Give real samples, shaped (time,) or (time, channels)."
        )
    if not samples.size:
        return
    samples = samples.reshape(len(samples), -1)
    if samples.shape[1] > len(samples):
        samples = samples.T
    time_range.check_shape(audio.rate, samples.shape[1], len(samples))
    rows = time_range.to_indices(audio.rate, len(samples))
    block_size = BLOCK_VALUES // samples.shape[1]
    for start in rows[::block_size]:
        yield Audio(
            _normalize_samples(samples[start : min(start + block_size, rows.stop)]), int(audio.rate)
        )


def _normalize_samples(samples: Floats) -> Floats:
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "f":
        return floats
    # A list of Python integers arrives as int64, and is 16-bit audio in practice.
    full_scale = np.float32(2.0 ** (15 if samples.itemsize == 8 else 8 * samples.itemsize - 1))
    return floats / full_scale - np.float32(samples.dtype.kind == "u")


def iter_silent_blocks(like: Audio, length: int) -> Iterator[Audio]:
    """Yield `length` samples of silence, at the rate and with the channels of `like`."""
    channel_count = like.samples.shape[1]
    block_size = BLOCK_VALUES // channel_count
    for start in range(0, length, block_size):
        shape = min(block_size, length - start), channel_count
        yield Audio(np.zeros(shape, np.float32), like.rate)


def slice_blocks(
    blocks: Iterable[Audio], time_range: TimeRange, start: float = 0.0
) -> Iterator[Audio]:
    """Yield `time_range` of `blocks`, which begin at `start` seconds, in the first's format."""
    position = None
    for block in _unify_format(blocks, time_range):
        check_cancelled()
        if position is None:
            position = round(start * block.rate)
        rows = time_range.to_indices(block.rate)
        samples = block.samples[max(rows.start - position, 0) : max(rows.stop - position, 0)]
        position += len(block.samples)
        time_range.check_duration(position / block.rate)
        if len(samples):
            yield Audio(samples, block.rate)
        if position >= rows.stop:
            return


def _unify_format(blocks: Iterable[Audio], time_range: TimeRange) -> Iterator[Audio]:
    target_format = None
    for block_format, group in itertools.groupby(
        blocks, lambda block: (block.rate, block.samples.shape[1])
    ):
        time_range.check_shape(*block_format)
        if block_format == (target_format := target_format or block_format):
            yield from group
            continue
        import soxr

        rate, channels = target_format
        resampler = soxr.ResampleStream(block_format[0], rate, channels)
        for block in group:
            samples = block.samples
            if block_format[1] != channels:
                if len(block.samples) and compare_channels([block], block_format[1])[1] is None:
                    time_range.log_warning(
                        "changes its number of channels, so different signals are mixed"
                    )
                samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
            yield Audio(resampler.resample_chunk(samples), rate)
        yield Audio(resampler.resample_chunk(np.empty((0, channels), np.float32), True), rate)


def rechunk_blocks(
    blocks: Iterable[Floats], length: float, min_share: float = 0.5
) -> Iterator[Floats]:
    """Yield chunks of `length` rows. A remainder of up to `min_share` of that joins the last."""
    chunk_size = max(1, round(min(length, 1 << 60)))
    buffered: list[Floats] = []
    row_count = 0
    for block in blocks:
        buffered.append(block)
        row_count += len(block)
        while row_count > (1 + min_share) * chunk_size:
            joined = _concatenate_blocks(buffered)
            yield joined[:chunk_size]
            buffered, row_count = [joined[chunk_size:]], row_count - chunk_size
    yield _concatenate_blocks(buffered)


def _concatenate_blocks(blocks: list[Floats]) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
