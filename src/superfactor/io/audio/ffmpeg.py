"""Decoding with FFmpeg, through PyAV, on the container's timeline. It resumes after damage."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
from av.container import InputContainer

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio import blocks
from superfactor.io.audio.containers import TRAILER_PATTERN
from superfactor.io.audio.files import cache_by_file, open_bytes
from superfactor.io.audio.time_ranges import TimeRange
from superfactor.io.audio.timeline import MAX_OVERLAP_SECONDS, TimedFrame, compute_offsets

#: Self-contained formats only. FFmpeg would otherwise follow playlists to other files and URLs.
FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,shn,w64,wav,wv"
)
#: The formats that declare their duration. FFmpeg estimates it for the others.
TIMED_FORMATS = ("ape", "flac", "flv", "matroska", "mov", "wv")
#: The formats whose timestamps mean nothing, and those whose timestamps may restart.
UNTIMED_FORMATS, STREAMED_FORMATS = ("nistsphere", "shn"), ("aac", "flv", "mpeg", "mpegts")
#: Seconds that may be missing from a file without a warning.
MAX_UNREPORTED_SECONDS = 0.25
#: A container that starts up to this many seconds before 0 does so with the codec's priming.
MAX_PRIMING_SECONDS = 0.5
#: Audio that starts within this many seconds of 0 starts at 0: timestamps are rounded.
ROUNDING_SECONDS = 0.002
#: Ranges that start later than this are found by seeking.
MIN_SEEK_SECONDS = 10
#: How far before a range to seek, in turn, so that the codec has a second in which to settle.
PREROLL_SECONDS = (2, 16, 128)

type AlignedFrames = Iterator[tuple[float, av.AudioFrame]]


@contextmanager
def open_container(
    file: Path | bytes, time_range: TimeRange, *, ignore_length: bool = False
) -> Iterator[InputContainer]:
    """Yield `file`, which has audio, and convert FFmpeg's errors to `UnreadableAudioError`."""
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    if ignore_length:
        options["ignore_length"] = "1"
    with open_bytes(file) as stream:
        try:
            with av.open(stream, "r", container_options=options) as container:
                if not container.streams.audio:
                    raise UnreadableAudioError(
                        f"{time_range.name} has no sound track. Use another file."
                    )
                yield container
        except (av.FFmpegError, ValueError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise time_range.make_decode_error(cause) from error


def decode_with_ffmpeg(
    file: Path | bytes,
    time_range: TimeRange,
    track_number: int,
    *,
    ignore_length: bool = False,
    may_seek: bool = True,
) -> Iterator[Audio]:
    """Yield `time_range` of an audio track, with silence wherever a player would be silent.

    `ignore_length` reads a WAV to its last byte.
    """
    with open_container(file, time_range, ignore_length=ignore_length) as container:
        decoder = _TrackDecoder(container, track_number, time_range)
        frames = decoder.decode_from_start()
        should_seek = (
            may_seek
            and time_range.start > decoder.first_time + MIN_SEEK_SECONDS
            and container.format.name not in UNTIMED_FORMATS
            and (
                container.format.name not in STREAMED_FORMATS
                or _has_ordered_timestamps(file, decoder.stream.index)
            )
        )
        if (selected := decoder.decode_from_preroll() if should_seek else frames) is not None:
            yield from decoder.render_frames(selected)
            return
    yield from decode_with_ffmpeg(
        file, time_range, track_number, ignore_length=ignore_length, may_seek=False
    )


class _TrackDecoder:
    """One pass over `time_range` of a track of an open container."""

    def __init__(self, container: InputContainer, track_number: int, time_range: TimeRange) -> None:
        self.container, self.time_range = container, time_range
        streams = container.streams.audio
        if track_number > len(streams) or not streams[track_number - 1].codec_context:
            raise time_range.make_decode_error("its codec is unknown")
        self.stream = streams[track_number - 1]
        #: The timestamp that a player shows as 0: the start of the earliest stream of any kind.
        self.origin = (container.start_time or 0) / av.time_base
        if -MAX_PRIMING_SECONDS < self.origin < 0:
            self.origin = 0.0
        # Elsewhere it is an estimate, or a placeholder.
        if container.format.name.startswith(TIMED_FORMATS):
            time_range.check_duration((container.duration or 0) / av.time_base - self.origin)
        #: Where the track's first frame starts on the timeline.
        self.first_time = float("inf")
        self.errors: list[str] = []
        self.gap_seconds = self.overlap_seconds = 0.0

    def decode_from_start(self) -> AlignedFrames:
        """Return all the frames with their offsets. It sets `first_time` and refines `origin`."""
        frames = compute_offsets(self._decode_frames())
        if (first := next(frames, None)) is None:
            if self.errors:
                raise self.time_range.make_decode_error(self.errors[0])
            return frames
        offset, frame = first
        # FFmpeg can count the priming twice, and so put the container's start after its audio's.
        if frame.time is None or min(self.origin, 0) - ROUNDING_SECONDS < frame.time < (
            self.origin + ROUNDING_SECONDS
        ):
            self.origin = offset
        self.first_time = offset - self.origin
        return itertools.chain([first], frames)

    def decode_from_preroll(self) -> AlignedFrames | None:
        """Return the frames from a second or more before the range, or None if no seek does."""
        target = self.origin + self.time_range.start
        # Some formats cannot seek past their end, which the last position is for.
        end = self.origin + (self.container.duration or 0) / av.time_base
        positions = [target - preroll for preroll in PREROLL_SECONDS]
        for position in [*positions, min(target, end) - PREROLL_SECONDS[-1]]:
            with suppress(av.FFmpegError):
                self.container.seek(int(max(position, self.origin) * av.time_base))
                frames = compute_offsets(self._decode_frames())
                first = next(frames, None)
                if first and first[1].time is not None and first[0] <= target - 1:
                    self.errors.clear()  # A seek can land inside a packet.
                    return itertools.chain([first], frames)
        return None

    def render_frames(self, frames: AlignedFrames) -> Iterator[Audio]:
        """Yield the blocks of `time_range`, then warn of what was lost."""
        if (first := next(frames, None)) is None:
            return
        offset, rate = first[0] - self.origin, first[1].sample_rate
        start = round(min(offset, self.time_range.start) * rate) / rate
        aligned = self._align_blocks(itertools.chain([first], frames), start)
        yield from blocks.slice_blocks(aligned, self.time_range, start)
        if self.errors:
            suffix = f", and {len(self.errors) - 1:,} more" if len(self.errors) > 1 else ""
            self.time_range.log_damage(self.errors[0] + suffix)
        elif self.gap_seconds > MAX_UNREPORTED_SECONDS:
            self.time_range.log_warning(
                f"is damaged, or was paused: its timestamps skip {self.gap_seconds:.2f} s in all. "
                "The gaps are read as silence"
            )
        elif self.overlap_seconds > MAX_UNREPORTED_SECONDS:
            self.time_range.log_warning(
                f"has timestamps that overlap by {self.overlap_seconds:.2f} s in all. "
                "That much audio is left out"
            )

    def _align_blocks(self, frames: AlignedFrames, start: float) -> Iterator[Audio]:
        """Yield blocks that run on from `start`, with gaps filled and overlaps trimmed."""
        applied_offset, position = self.origin + start, start
        for offset, block in _interleave_frames(frames):
            self.time_range.check_shape(block.rate, block.samples.shape[1])
            count = max(round((offset - applied_offset) * block.rate), -len(block.samples))
            seconds = count / block.rate
            self.time_range.check_duration(position + seconds)
            if position > start and position + seconds > self.time_range.start:
                self.gap_seconds += max(seconds, 0)
                self.overlap_seconds -= min(seconds, 0)
            yield from blocks.iter_silent_blocks(block, count)
            yield Audio(block.samples[max(-count, 0) :], block.rate)
            applied_offset += seconds
            position += seconds + len(block.samples) / block.rate

    def _decode_frames(self) -> Iterator[TimedFrame[av.AudioFrame]]:
        """Yield the frames that decode, and append a description of each loss to `errors`."""
        format_name, stream_index = self.container.format.name, self.stream.index
        is_timed, first_rate = format_name not in UNTIMED_FORMATS, 0
        end, last_packets = self.origin, {}
        try:
            for packet in self.container.demux():
                check_cancelled()
                if packet.pts is not None:
                    last_packets[packet.stream_index] = packet
                if packet.stream_index != stream_index:
                    continue
                try:
                    frames = self.stream.decode(packet)
                except av.FFmpegError:
                    if not TRAILER_PATTERN.match(bytes(packet)):
                        self.errors.append(f"a bad packet at {end - self.origin:.2f} s")
                    continue
                if packet.is_corrupt and format_name != "wav":  # It has no real packets.
                    self.errors.append(f"part of a packet at {end - self.origin:.2f} s")
                for frame in frames:
                    rate = frame.sample_rate
                    # FFmpeg generates the timestamps of raw AAC, for the first rate.
                    if format_name == "aac" and rate != (first_rate := first_rate or rate):
                        is_timed = False
                    timestamp, seconds = frame.time if is_timed else None, frame.samples / rate
                    end = (end if timestamp is None else timestamp) + seconds
                    yield TimedFrame(timestamp, seconds, frame)
        except av.FFmpegError:
            self.errors.append(f"it cannot be read past {end - self.origin:.2f} s")
        # A video's length is that of its longest track.
        track_ends = [
            ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base or 0)
            for packet in last_packets.values()
        ]
        declared = self._get_declared_duration()
        if declared > max([end, *track_ends]) + MAX_UNREPORTED_SECONDS:
            self.errors.insert(0, f"it ends at {end:.2f} s of {declared:.2f} s")

    def _get_declared_duration(self) -> float:
        """Return the duration in seconds that the header declares, or 0."""
        container, stream = self.container, self.stream
        seconds = (container.duration or 0) / av.time_base
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        if container.format.name == "mp3":
            # An estimate is size / bit rate, so a duration that needs more bytes was declared.
            required_bytes = seconds * (stream.codec_context.bit_rate or 0) / 8
            return seconds if required_bytes > 1.01 * (container.size or 0) else 0
        return seconds if container.format.name.startswith(TIMED_FORMATS) else 0


@cache_by_file
def _has_ordered_timestamps(file: Path | bytes, stream_index: int) -> bool:
    """Return whether a seek finds the right time: timestamps never restart, nor change rate."""
    with open_container(file, TimeRange("the audio")) as container:
        stream, is_adts = container.streams[stream_index], container.format.name == "aac"
        max_step_back = MAX_OVERLAP_SECONDS / float(stream.time_base or 1)
        previous, rate_codes = -float("inf"), set()
        with suppress(av.FFmpegError):
            for packet in container.demux(stream):
                check_cancelled()
                if is_adts and packet.size > 2:
                    rate_codes.add(bytes(packet)[2] & 0x3C)
                timestamp = previous if packet.pts is None else packet.pts
                if timestamp < previous - max_step_back or len(rate_codes) > 1:
                    return False
                previous = timestamp
    return True


def _interleave_frames(frames: AlignedFrames) -> Iterator[tuple[float, Audio]]:
    """Yield `frames` as interleaved floats, because PyAV mishandles more than seven planes."""
    groups = itertools.groupby(
        frames,
        lambda item: (item[0], item[1].sample_rate, item[1].layout.name, item[1].format.name),
    )
    for (offset, rate, _, _), group in groups:
        resampler = av.AudioResampler("flt", frame_size=1 << 15)
        for _, frame in itertools.chain(group, [(offset, None)]):
            for block in resampler.resample(frame):
                samples = block.to_ndarray().reshape(block.samples, -1)
                yield offset, Audio(samples.astype("float32", copy=False), rate)
