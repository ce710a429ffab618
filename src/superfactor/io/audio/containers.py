"""Container faults that decoders do not report: concatenation, truncation and stale headers."""

import os
import re
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

from superfactor.cancellation import check_cancelled
from superfactor.io.audio import ogg
from superfactor.io.audio.files import cache_by_file, open_bytes
from superfactor.io.audio.time_ranges import TimeRange

#: For a file's magic bytes, the pattern that starts a concatenated file of the same format.
START_PATTERNS = {
    b"OggS": rb"OggS\0\x02",
    b"fLaC": rb"fLaC[\0\x80]\0\0\x22",
    b"RIFF": rb"(?s)RIFF....WAVE",
    b"RF64": rb"(?s)RF64....WAVE",
    b"riff": rb"riff\.\x91\xcf\x11",  # Wave64
    b"NIST": rb"NIST_1A\n",
    b"caff": rb"caff\0\x01\0\0desc",
    b"FORM": rb"(?s)FORM....AIF[FC]",
    b".snd": rb"\.snd\0\0\0",
    b"\0\0\0": rb"ftyp(M4A |isom|mp42|3gp)",  # After four bytes that give a size.
    b"0&\xb2u": rb"0&\xb2u\x8ef\xcf\x11",  # WMA
    b"\x1aE\xdf\xa3": rb"(?s)\x1aE\xdf\xa3.{1,8}B\x86\x81",  # Matroska and WebM
}
#: Tags and padding, which may follow audio.
TRAILER_PATTERN = re.compile(rb"ID3|TAG|APETAGEX|\0*\Z")
#: The sizes that a writer uses when it cannot seek back to the header.
PLACEHOLDER_SIZES = range(0x7F000000, 0x101000000)


def find_concatenation_offsets(file: Path | bytes, head: bytes, size: int) -> list[int]:
    """Return the offsets of appended files, as in chained Ogg or after `cat a.wav b.wav`."""
    pattern = next(
        (START_PATTERNS[magic] for magic in START_PATTERNS if head.startswith(magic)), None
    )
    if not pattern or size in (_find_container_end(file, head, size), _find_data_end(file, head)):
        return []
    return _search_offsets(file, pattern)


def _find_container_end(file: Path | bytes, head: bytes, size: int) -> int:
    """Return the offset at which a RIFF, Matroska or MP4 container ends, or 0 if unknown."""
    if head.startswith(b"RIFF"):
        return int.from_bytes(head[4:8], "little") + 8
    if segment := re.match(rb"(?s)\x1aE\xdf\xa3.{,60}?\x18S\x80g\x01(.{7})", head):
        return segment.end() + int.from_bytes(segment[1])
    end = 0
    if head[4:8] == b"ftyp":
        with open_bytes(file) as stream:
            while end < size:
                stream.seek(end)
                box = stream.read(16)
                length = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])
                if length < 8 or (end and box[4:8] == b"ftyp"):
                    break
                end += length
    return end


@cache_by_file
def _search_offsets(file: Path | bytes, pattern: bytes) -> list[int]:
    offsets, step = [0], 1 << 18
    with open_bytes(file) as stream:
        for start in range(0, stream.seek(0, os.SEEK_END), step):
            check_cancelled()
            stream.seek(start)
            for match in re.finditer(pattern, stream.read(step + 16)):
                # The tracks of one Ogg file start on adjacent pages.
                if start + match.start() > offsets[-1] + 512:
                    offsets.append(start + match.start() - 4 * pattern.startswith(b"ftyp"))
    return offsets[1:]


def check_length(file: Path | bytes, head: bytes, size: int, time_range: TimeRange) -> bool:
    """Warn if `size` contradicts the header. Return whether to decode past the declared end."""
    end = _find_data_end(file, head)
    if head.startswith(b"OggS") and not ogg.has_last_page(file, size):
        time_range.log_warning(
            "is cut short: its Ogg stream has no last page. What is there is used"
        )
    elif end > size + 64 and end not in PLACEHOLDER_SIZES:
        time_range.log_warning(
            f"is cut short: it has {size:,} bytes of {end:,}. What is there is used"
        )
    elif 0 < end < size - 512 and _has_trailing_samples(file, head, end, size):
        time_range.log_warning(
            f"has an unfinished header: the {size - end:,} bytes past it are used too"
        )
        # libsndfile reads SPHERE and Wave64 to the last byte in any case.
        return head[:4] not in (b"NIST", b"riff")
    return False


def _has_trailing_samples(file: Path | bytes, head: bytes, end: int, size: int) -> bool:
    """Return whether the bytes from `end` on are neither a chunk, nor a tag, nor padding."""
    with open_bytes(file) as stream:
        # Some writers leave out the byte that pads a chunk to an even length.
        for offset in (end, end - 1):
            stream.seek(offset)
            name, length = _read_chunk_header(stream, head)
            if re.fullmatch(rb"[ -~]{4}", name) and length < size - offset:
                return False
        stream.seek(end)
        nonzero_blocks = (block for block in iter(partial(stream.read, 1 << 16), b"") if any(block))
        return not TRAILER_PATTERN.match(next(nonzero_blocks, b""))


def parse_sphere_field(head: bytes, field: str) -> int:
    match = re.search(rf"{field} -\w+ +(\d+)".encode(), head)
    return int(match[1]) if match else 0


def _find_data_end(file: Path | bytes, head: bytes) -> int:
    """Return the offset at which the header declares that the samples end, or 0 if unknown."""
    if head.startswith(b"NIST") and b"shorten" not in head:
        count = parse_sphere_field(head, "sample_count") * parse_sphere_field(head, "channel_count")
        length, header = count * parse_sphere_field(head, "sample_n_bytes"), head[8:16].strip()
        return length and length + (int(header) if header.isdigit() else 1024)
    if head.startswith(b"riff"):
        return int.from_bytes(head[16:24], "little")
    if head[8:12] == b"AVI ":
        return 8 + int.from_bytes(head[4:8], "little")
    if head.startswith(b".snd"):
        return int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
    if not head.startswith((b"RIFF", b"RIFX", b"RF64", b"FORM")):
        return 0
    with open_bytes(file) as stream:
        stream.seek(12)
        for _ in range(100):
            name, length = _read_chunk_header(stream, head)
            if name in (b"data", b"SSND"):
                break
            stream.seek(length + length % 2, os.SEEK_CUR)
        else:
            return 0
        if head.startswith(b"RF64"):
            return stream.tell() + int.from_bytes(head[28:36], "little")
        return stream.tell() + length + length % 2 if length else 0


def _read_chunk_header(stream: BinaryIO, head: bytes) -> tuple[bytes, int]:
    byte_order: Literal["big", "little"] = "little" if head[:4] in (b"RIFF", b"RF64") else "big"
    return stream.read(4), int.from_bytes(stream.read(4), byte_order)
