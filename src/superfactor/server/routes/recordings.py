"""Indexed recordings: their lists, audio, exports and removal."""

from pathlib import PurePath
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from superfactor.data import Recording
from superfactor.errors import InvalidArgumentError
from superfactor.io.audio import to_recording
from superfactor.server.responses import get_attachment_headers
from superfactor.server.routes.parameters import (
    CurrentArchive,
    CurrentJobQueue,
    ItemPage,
    PageRange,
    PathId,
    QueryText,
)
from superfactor.server.streams import WavStream, create_wav_response
from superfactor.server.uploads import LimitedRoute
from superfactor.tasks.archive import Archive
from superfactor.tasks.archive.results import ArchiveSummary, FileError, IndexedRecording

router = APIRouter(prefix="/v1", tags=["recordings"], route_class=LimitedRoute)

type ExportFormat = Literal["rttm", "csv", "json", "TextGrid", "eaf", "txt", "srt", "vtt", "md"]
Seconds = Annotated[float, Query(ge=0, allow_inf_nan=False)]


def open_recording(archive: Archive, recording_id: int) -> Recording:
    """Return the audio of an indexed recording, or raise if its files are missing or changed."""
    path = archive.get_audio_path(recording_id)
    return Recording(path.name, path)


@router.get("/archive")
def get_archive_summary(archive: CurrentArchive) -> ArchiveSummary:
    """Return the numbers of recordings, speakers, suggestions and failed files."""
    return archive.get_summary()


@router.get("/errors")
def list_indexing_errors(archive: CurrentArchive, page_range: PageRange) -> ItemPage[FileError]:
    """Return the files of directories whose latest attempt at indexing failed."""
    return ItemPage.from_page(archive.list_errors(**page_range))


@router.get("/recordings")
def list_recordings(
    archive: CurrentArchive, page_range: PageRange, q: QueryText = ""
) -> ItemPage[IndexedRecording]:
    """Return the recordings whose paths contain `q`, the latest indexed first."""
    return ItemPage.from_page(archive.list_indexed_recordings(q, **page_range))


@router.get("/recordings/{recording_id}")
def get_recording(archive: CurrentArchive, recording_id: PathId) -> IndexedRecording:
    return archive.get_recording(recording_id)


@router.delete("/recordings/{recording_id}", status_code=204)
def delete_recording(job_queue: CurrentJobQueue, recording_id: PathId) -> None:
    """Erase the recording and the history of corrections. Only an uploaded file is deleted."""
    job_queue.remove_recording(recording_id)


@router.get(
    "/recordings/{recording_id}/audio",
    response_class=StreamingResponse,
    responses={status: {"content": {"audio/wav": {}}} for status in (200, 206)},
)
def get_audio(
    request: Request,
    archive: CurrentArchive,
    recording_id: PathId,
    start: Seconds = 0,
    end: Seconds | None = None,
    channel: str | None = None,
) -> StreamingResponse:
    """Return seconds `start` to `end` as a mono 16-bit WAV file. Channels are mixed by default."""
    duration = archive.get_recording(recording_id).seconds
    end = duration if end is None else min(end, duration)
    if start >= end:
        raise InvalidArgumentError(
            f"`start=` is {start:g}. Give a time before `end=`, and within the {duration:g} s of "
            "the recording."
        )
    recording = open_recording(archive, recording_id)
    # The speakers may be on several tracks, of which the decoder alone would mix only one.
    turns = [] if channel else archive.list_turns(recording=recording_id)
    signals = [
        to_recording(recording, item) for item in {turn.channel for turn in turns} or [channel]
    ]
    return create_wav_response(WavStream(signals, start, end), request.headers.get("Range"))


@router.get(
    "/recordings/{recording_id}/export",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
def export_recording(
    archive: CurrentArchive, recording_id: PathId, format: ExportFormat, transcript: bool = False
) -> Response:
    """Return the turns or, with `transcript` or for srt, vtt and md, the text with its speakers."""
    name = f"{PurePath(archive.get_recording(recording_id).file).stem}.{format}"
    text = archive.format_export(recording_id, f".{format}", transcript=transcript)
    content = text.encode(errors="backslashreplace")
    return Response(content, 200, get_attachment_headers(name), "text/plain")
