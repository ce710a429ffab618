"""Request bodies: their limits, the queue in which they wait, and their conversion to audio.

An upload is held in memory or in a temporary file that has no name, so a kill leaves nothing.
"""

import asyncio
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import PurePath
from typing import Any

import numpy as np
from fastapi import Request, Response, UploadFile
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.types import Message

from superfactor.cancellation import cancel_on, check_cancelled
from superfactor.data import Audio, Recording
from superfactor.errors import InvalidArgumentError, InvalidInputError, LimitExceededError
from superfactor.io.audio.sources import BytesSource, to_recording
from superfactor.io.audio.time_ranges import max_duration_seconds
from superfactor.parallel import use_executor
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.server.responses import RequestError, create_queue_error
from superfactor.server.settings import Limits, Settings
from superfactor.server.voiceprints import decode_voiceprint, is_voiceprint

type Handler = Callable[[Request], Awaitable[Response]]

#: The size of a body without files, and of all the text fields of a form, in megabytes.
MAX_PLAIN_BODY_MB, MAX_TEXT_FIELDS_MB = 1, 16
MAX_FILE_COUNT, MAX_FIELD_COUNT = 16, 64
#: As in speaches, these are headerless 16-bit mono samples at PCM_RATE.
PCM_MEDIA_TYPES, PCM_RATE = ("audio/pcm", "audio/raw"), 16_000
MAX_NAME_BYTES = 200


class RequestQueue:
    """Admits a bounded number of requests with uploads. Each pool analyses one per core."""

    def __init__(self, settings: Settings) -> None:
        self.request_count, self._analysis_count = 0, 0
        self._max_requests, self._core_count = settings.limits.max_requests, settings.core_count
        self._semaphores = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(self._core_count)
        )

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        if self.request_count >= self._max_requests:
            raise create_queue_error(f"{self.request_count} requests in progress")
        self.request_count += 1
        try:
            yield
        finally:
            self.request_count -= 1

    @asynccontextmanager
    async def acquire_cores(self, pool_name: str) -> AsyncIterator[int]:
        """Wait for a free slot of the pool, and yield the request's share of all the cores."""
        self._analysis_count += 1
        try:
            async with self._semaphores[pool_name]:
                yield max(self._core_count // self._analysis_count, 1)
        finally:
            self._analysis_count -= 1


class LimitedRoute(APIRoute):
    """A route whose body has no files."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_limited_request(request: Request) -> Response:
            return await self.handle_request(request, handler)

        return handle_limited_request

    async def handle_request(self, request: Request, handler: Handler) -> Response:
        return await handler(LimitedRequest(request, MAX_PLAIN_BODY_MB))


class UploadRoute(LimitedRoute):
    """A route that receives a recording to store."""

    async def handle_request(self, request: Request, handler: Handler) -> Response:
        async with _receive_form(request, _get_limits(request).max_upload_mb) as parsed:
            return await handler(parsed)


class AnalysisRoute(LimitedRoute):
    """A route that analyses its uploads while the client waits. A disconnect cancels it."""

    pool_name = "analysis"

    async def handle_request(self, request: Request, handler: Handler) -> Response:
        limits, queue = _get_limits(request), request.app.state.request_queue
        async with _receive_form(request, limits.max_request_mb) as parsed:
            with _cancel_on_disconnect(request), max_duration_seconds.set(limits.max_hours * 3600):
                async with queue.acquire_cores(self.pool_name) as core_count:
                    check_cancelled()
                    with use_executor(core_count):
                        return await handler(parsed)


class SearchRoute(AnalysisRoute):
    """An interactive search, which must not wait behind other clients' analyses."""

    pool_name = "search"


class LimitedRequest(Request):
    """`request`, with a 413 error as soon as its body is known to exceed `max_mb`."""

    def __init__(self, request: Request, max_mb: float) -> None:
        received_bytes = 0

        def check_size(byte_count: int) -> None:
            if byte_count > max_mb * 1e6:
                raise _create_size_error(f"The request is over the limit of {max_mb:,g} MB.")

        async def receive_message() -> Message:
            nonlocal received_bytes
            message = await request.receive()
            check_size(received_bytes := received_bytes + len(message.get("body", b"")))
            return message

        check_size(int(request.headers.get("Content-Length", 0)))
        super().__init__(request.scope, receive_message)

    async def parse_multipart(self) -> FormData:
        parser = _LimitedParser(
            self.headers,
            self.stream(),
            max_files=MAX_FILE_COUNT,
            max_fields=MAX_FIELD_COUNT,
            max_part_size=MAX_TEXT_FIELDS_MB << 20,
        )
        try:
            self._form = await parser.parse()
        except MultiPartException as error:
            if error.message.startswith("Too many"):
                raise _create_size_error(error.message) from error
            raise RequestError(400, InvalidInputError.code, error.message) from error
        return self._form


class _LimitedParser(MultiPartParser):
    """Limits the total size of the text fields, which are held in memory."""

    _text_bytes = 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._text_bytes += end - start
            if self._text_bytes > MAX_TEXT_FIELDS_MB * 1e6:
                raise _create_size_error(
                    f"The form's text fields are over the limit of {MAX_TEXT_FIELDS_MB} MB."
                )
        super().on_part_data(data, start, end)


def _get_limits(request: Request) -> Limits:
    limits: Limits = request.app.state.settings.limits
    return limits


def _create_size_error(message: str) -> RequestError:
    return RequestError(413, LimitExceededError.code, message)


@asynccontextmanager
async def _receive_form(request: Request, max_mb: float) -> AsyncIterator[Request]:
    """Yield `request` with its form parsed, if the queue has room and it is within `max_mb`."""
    is_multipart = request.headers.get("Content-Type", "").lower().startswith("multipart/form-data")
    limited = LimitedRequest(request, max_mb if is_multipart else min(max_mb, MAX_PLAIN_BODY_MB))
    with request.app.state.request_queue.admit_request():
        if is_multipart:
            await limited.parse_multipart()
        else:
            await limited.body()
        async with limited.form():
            yield limited


@contextmanager
def _cancel_on_disconnect(request: Request) -> Iterator[None]:
    """Cancel the library's work when the client of `request`, whose body is read, disconnects."""
    is_abandoned = threading.Event()
    # After the body, the only message is the disconnect.
    watcher = asyncio.ensure_future(request.receive())
    watcher.add_done_callback(lambda _: is_abandoned.set())
    try:
        with cancel_on(is_abandoned):
            yield
    finally:
        watcher.cancel()


def sanitize_file_name(name: str | None) -> str:
    r"""Return the last component of `name`, as a visible file's name that any system accepts.

    >>> [sanitize_file_name(name) for name in ("../a/b.wav", r"C:\Zoë: 1.wav", "..", "nul.wav")]
    ['b.wav', 'Zoë_ 1.wav', 'upload', '_nul.wav']
    """
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", name or "")[-1])
    name = re.sub(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff<>:"|?*]', "_", name).strip(". ") or "upload"
    name = re.sub(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))", "_", name)
    if len(encoded := name.encode()) > MAX_NAME_BYTES:
        return encoded[:MAX_NAME_BYTES].decode(errors="ignore") + PurePath(name).suffix[:8]
    return name


def create_recording(name: str, content: bytes, media_type: str | None) -> Recording:
    """Return the audio file `content` as a recording that messages call `name`."""
    if media_type in PCM_MEDIA_TYPES:
        return Recording(name, Audio(np.frombuffer(content, "<i2", len(content) // 2), PCM_RATE))
    return Recording(name, BytesSource(content))


def read_audio(upload: UploadFile) -> Recording:
    """Return `upload` as a recording. Its file name is only a label."""
    name = sanitize_file_name(upload.filename)
    return create_recording(name, upload.file.read(), upload.content_type)


def read_voice(
    upload: UploadFile,
    channel: str | None = None,
    start: float | None = None,
    end: float | None = None,
) -> Recording | Voiceprint:
    """Return the voiceprint in `upload` if it holds one, or else that part of its recording."""
    recording = read_audio(upload)
    source = recording.source
    if not (isinstance(source, BytesSource) and is_voiceprint(source.content)):
        return to_recording(recording, channel, start=start, end=end)
    if (channel, start, end) != (None, None, None):
        raise InvalidArgumentError(f"{recording.id} is a voiceprint. Give no channel or times.")
    return decode_voiceprint(recording.id, source.content)
