"""Decoder selection, and decoding with libsndfile, the fastest for the formats it supports."""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Floats
from superfactor.errors import UnreadableAudioError
from superfactor.io.audio import blocks, containers, ogg
from superfactor.io.audio.files import cache_by_file, peek_bytes
from superfactor.io.audio.time_ranges import TimeRange

#: The magic bytes of the formats for libsndfile. MP3 is excluded: it misjudges the length.
SOUNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b"FORM", b"NIST", b".snd")
#: Telephone exchanges write these with no header, always in mono at 8 kHz.
HEADERLESS_SUBTYPES = {".ulaw": "ULAW", ".alaw": "ALAW", ".gsm": "GSM610"}
#: desphere holds a whole file in memory.
MAX_SHORTEN_HOURS = 2


def decode_file(
    file: Path | bytes, head: bytes, size: int, time_range: TimeRange, track_number: int
) -> Iterator[Audio]:
    """Decode `time_range` of a track into float32 blocks (time x channels) at one sample rate."""
    if offsets := containers.find_concatenation_offsets(file, head, size):
        parts = _decode_concatenated(file, [0, *offsets, size], time_range, track_number)
        return blocks.slice_blocks(parts, time_range, time_range.start)
    return _decode_single_file(file, head, size, time_range, track_number)


def find_headerless_subtype(name: str, head: bytes) -> str | None:
    """Return libsndfile's name for the codec of a file `name` that has no header, or None."""
    subtype = HEADERLESS_SUBTYPES.get(Path(name).suffix.lower())
    return None if head.startswith(SOUNDFILE_MAGIC) else subtype


def decode_headerless(file: Path | bytes, subtype: str, time_range: TimeRange) -> Iterator[Audio]:
    """Decode `time_range` of bare samples in libsndfile's `subtype`, as 8 kHz mono."""
    source = io.BytesIO(file) if isinstance(file, bytes) else file
    sound_file = soundfile.SoundFile(source, "r", 8000, 1, subtype, format="RAW")
    return _decode_with_soundfile(sound_file, file, time_range)


def _decode_concatenated(
    file: Path | bytes, bounds: list[int], time_range: TimeRange, track_number: int
) -> Iterator[Audio]:
    """Yield the blocks of the parts between `bounds`, from the start of `time_range` on."""
    skip_seconds = time_range.start
    for start, stop in itertools.pairwise(bounds):
        try:
            if skip_seconds:
                seconds, empty_block = _measure_part(file, start, stop, track_number)
                yield from empty_block  # The first part sets the format of all.
                if seconds <= skip_seconds:
                    skip_seconds -= seconds
                    continue
            part_range, skip_seconds = replace(time_range, start=skip_seconds, end=None), 0.0
            yield from _decode_part(file, start, stop, part_range, track_number)
        except UnreadableAudioError:
            time_range.log_warning(
                f"is damaged: bytes {start:,} to {stop:,} do not decode, and are left out"
            )


def _decode_part(
    file: Path | bytes, start: int, stop: int, time_range: TimeRange, track_number: int
) -> Iterator[Audio]:
    part, _ = peek_bytes(file, start, stop - start)
    return _decode_single_file(part, part[:1024], len(part), time_range, track_number)


@cache_by_file
def _measure_part(
    file: Path | bytes, start: int, stop: int, track_number: int
) -> tuple[float, list[Audio]]:
    """Return the seconds that bytes `start` to `stop` decode to, and an empty block if any do."""
    seconds, empty_block = 0.0, []
    for block in _decode_part(file, start, stop, TimeRange("", is_quiet=True), track_number):
        check_cancelled()
        seconds += len(block.samples) / block.rate
        empty_block = [Audio(block.samples[:0].copy(), block.rate)]
    return seconds, empty_block


def _decode_single_file(
    file: Path | bytes, head: bytes, size: int, time_range: TimeRange, track_number: int
) -> Iterator[Audio]:
    """Decode `file` with the decoder for its magic bytes, because extensions are often wrong."""
    if containers.check_length(file, head, size, time_range):
        if head.startswith(b"FORM"):  # No decoder can be told to ignore an AIFF file's length.
            content, _ = peek_bytes(file, 0, size)
            file = re.sub(rb"(?s)SSND....", b"SSND\x7f\xff\xff\xff", content, count=1)
        return _decode_with_ffmpeg(file, time_range, track_number, head[8:12] == b"WAVE")
    if head.startswith(b"NIST") and b"ulaw,embedded-shorten" in head:
        file = _expand_shorten(file, head, time_range)
    is_supported = head.startswith(SOUNDFILE_MAGIC) and ogg.count_streams(head) < 2
    if is_supported and (sound_file := _open_soundfile(file)):
        if sound_file.format == "OGG" and ogg.has_gaps(file):
            with sound_file:
                return _resume_with_ffmpeg(sound_file, file, time_range)
        return _decode_with_soundfile(sound_file, file, time_range, _is_24_in_32(head))
    return _decode_with_ffmpeg(file, time_range, track_number)


def _decode_with_ffmpeg(
    file: Path | bytes, time_range: TimeRange, track_number: int = 1, ignore_length: bool = False
) -> Iterator[Audio]:
    from superfactor.io.audio.ffmpeg import decode_with_ffmpeg  # PyAV is slow to import.

    return decode_with_ffmpeg(file, time_range, track_number, ignore_length=ignore_length)


def _open_soundfile(file: Path | bytes) -> soundfile.SoundFile | None:
    """Open `file`, or return None if the codec is unsupported or the length is missing (a pipe)."""
    try:
        sound_file = soundfile.SoundFile(io.BytesIO(file) if isinstance(file, bytes) else file)
    except soundfile.LibsndfileError, UnicodeError:
        return None
    if 0 < sound_file.frames < 1 << 62:
        return sound_file
    sound_file.close()
    return None


def _is_24_in_32(head: bytes) -> bool:
    """Return whether `head` starts an extensible WAV whose 32-bit words have 24 valid bits."""
    return re.search(rb"(?s)fmt .{4}\xfe\xff.{12}\x20\0..\x18\0.{4}\x01\0", head) is not None


def _read_block(sound_file: soundfile.SoundFile, count: int, padded: bool) -> Floats:
    """Return the next `count` frames as floats. `padded` is for 24 valid bits in words of 32."""
    if padded:
        words, scale = sound_file.read(count, "int32", always_2d=True), 2.0**-31
        # The bits should be left-aligned, but ALSA right-aligns them.
        words = words << 8 if (words & 0xFF).any() else words
    elif sound_file.subtype == "PCM_16":  # libsndfile would convert in reads of a few kilobytes.
        words, scale = sound_file.read(count, "int16", always_2d=True), 2.0**-15
    else:
        return np.asarray(sound_file.read(count, "float32", always_2d=True))
    return np.asarray(np.multiply(words, scale, dtype=np.float32))


def _decode_with_soundfile(
    sound_file: soundfile.SoundFile, file: Path | bytes, time_range: TimeRange, padded: bool = False
) -> Iterator[Audio]:
    """Yield blocks from libsndfile. It cannot skip damage, so FFmpeg resumes at a bad block."""
    with sound_file:
        rate, block_size = sound_file.samplerate, blocks.BLOCK_VALUES // sound_file.channels
        time_range.check_shape(rate, sound_file.channels, sound_file.frames)
        rows = time_range.to_indices(rate, sound_file.frames)
        position = rows.start
        try:
            if rows and rows.start and sound_file.seekable():
                sound_file.seek(rows.start)
            elif rows:
                for skipped in range(0, rows.start, block_size):
                    sound_file.read(min(block_size, rows.start - skipped), "float32")
            for position in rows[::block_size]:
                count = min(block_size, rows.stop - position)
                block = _read_block(sound_file, count, padded)
                if sound_file.format == "OGG" and _has_missing_pages(
                    sound_file, count - len(block)
                ):
                    raise soundfile.SoundFileError
                if len(block):
                    yield Audio(block, rate)
        except soundfile.SoundFileError:
            remaining = replace(time_range, start=position / rate)
            yield from _resume_with_ffmpeg(sound_file, file, remaining)
            if not time_range.warnings:
                time_range.log_damage(f"a bad frame after {position / rate:g} s")


def _resume_with_ffmpeg(
    sound_file: soundfile.SoundFile, file: Path | bytes, time_range: TimeRange
) -> Iterator[Audio]:
    """Return `time_range` in the format of `sound_file`. FFmpeg decodes all Opus at 48 kHz."""
    empty_block = Audio(np.empty((0, sound_file.channels), np.float32), sound_file.samplerate)
    decoded = itertools.chain([empty_block], _decode_with_ffmpeg(file, time_range))
    return blocks.slice_blocks(decoded, TimeRange(time_range.name))


def _has_missing_pages(sound_file: soundfile.SoundFile, missing_frames: int) -> bool:
    return bool(
        missing_frames > sound_file.samplerate / 10 or "reports a hole" in sound_file.extra_info
    )


def _expand_shorten(file: Path | bytes, head: bytes, time_range: TimeRange) -> bytes:
    import desphere

    count, rate = (
        containers.parse_sphere_field(head, name) for name in ("sample_count", "sample_rate")
    )
    time_range.check_duration(count / max(rate, 1), MAX_SHORTEN_HOURS)
    try:
        return _transcode_sphere(peek_bytes(file, 0, -1)[0])
    except (desphere.DesphereError, ValueError, IndexError) as error:
        raise time_range.make_decode_error(error) from error


@lru_cache(maxsize=4)  # The segments and channels of one call are read consecutively.
def _transcode_sphere(sphere: bytes) -> bytes:
    import desphere

    return bytes(desphere.transcode_bytes(sphere))
