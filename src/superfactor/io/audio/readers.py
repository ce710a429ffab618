"""Repeatable readers of a recording's tracks, which decode once if the samples fit in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Features, Floats, Recording
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio.blocks import iter_array_blocks
from superfactor.io.audio.decoders import decode_file, decode_headerless, find_headerless_subtype
from superfactor.io.audio.files import peek_bytes
from superfactor.io.audio.htk import read_htk
from superfactor.io.audio.sources import open_source
from superfactor.io.audio.time_ranges import TimeRange
from superfactor.io.audio.tracks import Track, list_tracks
from superfactor.io.paths import translate_read_errors

#: Kaldi's archives do not record their frame rate, and this is nearly always it.
FRAMES_PER_SECOND = 100
#: The samples that a recording may keep: 268 MB, or 11.6 minutes of 48 kHz stereo.
MAX_BUFFERED_VALUES = 1 << 26


class TrackReader:
    """The blocks (time x channels) of one track. Each iteration starts from the first."""

    def __init__(
        self, track: Track, decode: Callable[[], Iterable[Audio]], time_range: TimeRange
    ) -> None:
        self.track, self.time_range = track, time_range
        #: An iteration keeps its blocks for the next, unless they have more samples than this.
        self.max_buffered_values = 0
        self._decode = partial(_check_blocks, decode, time_range)
        self._buffer: list[Audio] | None = None
        #: The decoding that `first_block` began, for the first iteration to continue.
        self._started: list[Iterator[Audio]] = []

    @cached_property
    def first_block(self) -> Audio | None:
        """The block that gives the rate and the channel count, or None if there is no audio."""
        blocks = self._decode()
        if (block := next(blocks, None)) is not None:
            self._started.append(itertools.chain([block], blocks))
        return block

    @property
    def rate(self) -> int:
        return self.require_first_block().rate

    @property
    def channel_count(self) -> int:
        return int(self.require_first_block().samples.shape[1])

    def require_first_block(self) -> Audio:
        if self.first_block is None:
            raise self.time_range.make_empty_error()
        return self.first_block

    def __iter__(self) -> Iterator[Audio]:
        if self._buffer is not None:
            yield from self._buffer
            return
        buffer, value_count = [], 0
        for block in self._started.pop() if self._started else self._decode():
            buffer.append(block)
            if (value_count := value_count + block.samples.size) > self.max_buffered_values:
                buffer, self.max_buffered_values = [], 0
            yield block
        self._buffer = buffer or None


def open_tracks(
    recording: Recording, time_range: TimeRange
) -> list[TrackReader] | tuple[Floats, float]:
    """Return a reader for each track of `recording`, or the frames and frame rate of features."""
    with translate_read_errors(time_range.name, UnreadableAudioError):
        source = open_source(recording)
        if isinstance(source, Features):
            return np.asarray(source.frames), FRAMES_PER_SECOND
        if isinstance(source, Audio):
            decode = partial(iter_array_blocks, source, time_range)
            return [TrackReader(Track(), decode, time_range)]
        head, size = peek_bytes(source)
        if not size:
            raise time_range.make_empty_error()
        name = recording.id if isinstance(source, bytes) else source.name
        if subtype := find_headerless_subtype(name, head):
            decode = partial(decode_headerless, source, subtype, time_range)
            return [TrackReader(Track(), decode, time_range)]
        return read_htk(source, head, size) or [
            TrackReader(
                track,
                partial(decode_file, source, head, size, time_range, track.number),
                time_range,
            )
            for track in list_tracks(source, head, time_range)
        ]


def _check_blocks(decode: Callable[[], Iterable[Audio]], time_range: TimeRange) -> Iterator[Audio]:
    """Yield the blocks of `decode`. Reject samples that are not finite."""
    with translate_read_errors(time_range.name, UnreadableAudioError):
        for block in decode():
            check_cancelled()
            require_finite(block.samples, time_range)
            yield block


def require_finite(values: Floats, time_range: TimeRange) -> Floats:
    if not np.isfinite(values).all():
        raise UnreadableAudioError(
            f"{time_range.name} contains values that are NaN or infinite. "
            "Regenerate it from its source."
        )
    return values
