"""The pages of Ogg files, which show what libsndfile does not: more streams, cuts and gaps."""

import os
import struct
from pathlib import Path

from superfactor.cancellation import check_cancelled
from superfactor.io.audio.files import cache_by_file, open_bytes, peek_bytes

MAX_PAGE_BYTES = 65_307
#: A page's magic bytes, flags, granule position and segment count.
PAGE_HEADER = struct.Struct("<4sxBq12xB")
#: The samples at 48 kHz of an Opus frame, for each configuration number (RFC 6716, table 2).
OPUS_FRAME_SIZES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4


def count_streams(head: bytes) -> int:
    """Return how many streams the file that begins with `head` multiplexes, or 0 if not Ogg."""
    return head.count(b"OggS\0\x02") if head.startswith(b"OggS") else 0


def has_last_page(file: Path | bytes, size: int) -> bool:
    """Return whether the last page has the end flag and the length in its segment table."""
    tail, _ = peek_bytes(file, max(size - MAX_PAGE_BYTES, 0), MAX_PAGE_BYTES)
    page = tail.rpartition(b"OggS")[2]
    if len(page) < 23 or not page[1] & 4:
        return False
    return len(page) >= 23 + page[22] + sum(page[23 : 23 + page[22]])


@cache_by_file
def has_gaps(file: Path | bytes) -> bool:
    """Return whether a page of Opus or Vorbis advances the time by more than its packets hold."""
    previous_granule, packet_size, is_opus = 0, 0, False
    with open_bytes(file) as stream:
        while len(header := stream.read(PAGE_HEADER.size)) == PAGE_HEADER.size:
            check_cancelled()
            magic, flags, granule, segment_count = PAGE_HEADER.unpack(header)
            if magic != b"OggS":
                break
            table, body = stream.read(segment_count), stream.read(30).ljust(30, b"\0")
            stream.seek(sum(table) - len(body), os.SEEK_CUR)
            if flags & 2:
                is_opus = body.startswith(b"OpusHead")
                # A Vorbis packet gives at most half of the long block.
                packet_size = 0 if is_opus else (1 << (body[28] >> 4)) // 2
            elif is_opus and granule > 0 and not flags & 1:
                frame_count = (1, 2, 2, body[1] & 63)[body[0] & 3]
                packet_size = frame_count * OPUS_FRAME_SIZES[body[0] >> 3]
            packet_count = len(table) - table.count(255)
            if previous_granule and granule - previous_granule > packet_count * packet_size:
                return True
            previous_granule = max(granule, previous_granule)
    return False
