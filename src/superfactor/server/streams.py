"""Responses that are produced as they are sent, so that they need little memory and no file."""

import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from fastapi.responses import StreamingResponse

from superfactor.data import Audio, Recording
from superfactor.errors import InvalidArgumentError, UnreadableAudioError
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_range
from superfactor.server.responses import RequestError

#: The audio that is decoded at once.
CHUNK_SECONDS = 20
HEADER_BYTES, SAMPLE_BYTES = 44, 2


class WavStream:
    """Seconds `start` to `end` of the mean of `signals`, as a mono 16-bit WAV file."""

    def __init__(self, signals: Sequence[Recording], start: float, end: float) -> None:
        self._signals, self._start, self._end = signals, start, end
        self._first_chunks = self._decode_chunks(0)  # Their errors must precede the response.
        self._rate = max(audio.rate for audio in self._first_chunks)
        sample_count = round(end * self._rate) - round(start * self._rate)
        self.byte_count = HEADER_BYTES + SAMPLE_BYTES * sample_count

    def iter_bytes(self, byte_range: range) -> Iterator[bytes]:
        """Yield `byte_range` of the file, decoding only the chunks that it overlaps."""
        yield self._format_header()[byte_range.start : byte_range.stop]
        chunk_bytes = CHUNK_SECONDS * self._rate * SAMPLE_BYTES
        first, stop = max(byte_range.start - HEADER_BYTES, 0), byte_range.stop - HEADER_BYTES
        for offset in range(first - first % chunk_bytes, stop, chunk_bytes):
            yield self._encode_chunk(offset // chunk_bytes)[max(first - offset, 0) : stop - offset]

    def _decode_chunks(self, index: int) -> list[Audio]:
        """Return chunk `index` of each signal that lasts until then."""
        start = self._start + index * CHUNK_SECONDS
        end, chunks, errors = min(start + CHUNK_SECONDS, self._end), [], []
        for signal in self._signals:
            try:
                chunks.append(read_range(signal, start, end))
            except UnreadableAudioError as error:
                errors.append(error)
        # One track can end before another, and the stored duration is rounded.
        if not chunks and not index:
            raise errors[0]
        return chunks

    def _encode_chunk(self, index: int) -> bytes:
        """Return chunk `index` as samples, padded with silence to CHUNK_SECONDS."""
        mixed = np.zeros(CHUNK_SECONDS * self._rate, np.float32)
        for audio in self._decode_chunks(index) if index else self._first_chunks:
            samples = resample_audio(audio, self._rate).samples[: len(mixed)]
            mixed[: len(samples)] += samples / len(self._signals)
        return np.rint(mixed * 2**15).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()

    def _format_header(self) -> bytes:
        # A size that 32 bits cannot hold is written as the maximum, which means unknown.
        riff_size, data_size = (
            min(self.byte_count - size, 2**32 - 1) for size in (8, HEADER_BYTES)
        )
        sample_format = 1, 1, self._rate, self._rate * SAMPLE_BYTES, SAMPLE_BYTES, 16
        return struct.pack(
            "<4sI8sIHHIIHH4sI",
            b"RIFF",
            riff_size,
            b"WAVEfmt ",
            16,
            *sample_format,
            b"data",
            data_size,
        )


def create_wav_response(stream: WavStream, range_header: str | None) -> StreamingResponse:
    """Return all of `stream`, or the one range of bytes that a browser's player asks for."""
    size, headers = stream.byte_count, {"Accept-Ranges": "bytes"}
    byte_range = range(size)
    if match := re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", range_header or ""):
        byte_range = byte_range[int(match[1]) : int(match[2] or size) + 1]
        if not byte_range:
            message = f"The Range header is outside the {size:,} bytes of the audio."
            headers = {"Content-Range": f"bytes */{size}"}
            raise RequestError(416, InvalidArgumentError.code, message, headers)
        headers["Content-Range"] = f"bytes {byte_range[0]}-{byte_range[-1]}/{size}"
    headers["Content-Length"] = str(len(byte_range))
    status_code = 206 if match else 200
    return StreamingResponse(stream.iter_bytes(byte_range), status_code, headers, "audio/wav")


class _WriteBuffer:
    """A file that cannot seek, so that `zipfile` never changes what it has written."""

    def __init__(self) -> None:
        self._content = bytearray()

    def write(self, content: bytes, /) -> int:
        self._content += content
        return len(content)

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def pop_content(self) -> bytes:
        content, self._content = bytes(self._content), bytearray()
        return content


def iter_zip_bytes(files: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yield a ZIP file that holds the name and the content of each of `files`."""
    buffer = _WriteBuffer()
    # Some readers cannot find the end of a stored member whose size follows it.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
        for name, content in files:
            zip_file.writestr(name, content)
            yield buffer.pop_content()
    yield buffer.pop_content()
