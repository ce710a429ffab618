"""Long work: indexing uploads and directories, and downloading the neural model."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, File, Request, Response, UploadFile

from superfactor.errors import InvalidArgumentError, LimitExceededError, NotFoundError
from superfactor.io.transcripts.reader import READERS
from superfactor.networks import store
from superfactor.server.job_store import Job
from superfactor.server.routes.parameters import (
    CurrentArchive,
    CurrentJobQueue,
    CurrentSettings,
    PathId,
)
from superfactor.server.uploads import Handler, LimitedRoute, UploadRoute, sanitize_file_name

#: A transcript is parsed in memory.
MAX_TRANSCRIPT_MB = 50


class JobUploadRoute(UploadRoute):
    """Refuses an upload before receiving it if the queue of jobs is full."""

    async def handle_request(self, request: Request, handler: Handler) -> Response:
        request.app.state.job_queue.check_capacity()
        return await super().handle_request(request, handler)


router = APIRouter(prefix="/v1", tags=["jobs"], route_class=LimitedRoute)
upload_router = APIRouter(prefix="/v1", tags=["jobs"], route_class=JobUploadRoute)


@dataclass(frozen=True)
class JobList:
    jobs: list[Job]


@dataclass(frozen=True)
class Directory:
    id: int
    name: str


@dataclass(frozen=True)
class DirectoryList:
    directories: list[Directory]


@dataclass(frozen=True)
class ModelStatus:
    #: The archive's model.
    name: str
    #: Whether the neural model is missing.
    can_download: bool


@upload_router.post("/recordings", status_code=202)
def add_recording(
    job_queue: CurrentJobQueue,
    file: UploadFile,
    transcript: Annotated[UploadFile | None, File()] = None,
) -> Job:
    """Store a recording, with its .json, .srt or .vtt transcript, and queue it for indexing."""
    name = sanitize_file_name(file.filename)
    if PurePath(name).suffix.lower() in READERS:
        raise InvalidArgumentError(
            f"{name} is named as a transcript. Send it as `transcript`, with its audio as `file`."
        )
    files = {name: file.file}
    if transcript:
        transcript_name = sanitize_file_name(transcript.filename)
        if (extension := PurePath(transcript_name).suffix.lower()) not in READERS:
            raise InvalidArgumentError(
                f"{transcript_name} is not named as a transcript. Give one of {', '.join(READERS)}."
            )
        if (transcript.size or 0) > MAX_TRANSCRIPT_MB * 1e6:
            raise LimitExceededError(
                f"{transcript_name} is over the limit of {MAX_TRANSCRIPT_MB} MB for a transcript."
            )
        files[PurePath(name).stem + extension] = transcript.file
    return job_queue.submit_upload(name, files)


@router.get("/directories")
async def list_directories(settings: CurrentSettings) -> DirectoryList:
    """Return the directories that were named at start."""
    return DirectoryList(
        [Directory(*item) for item in enumerate(map(str, settings.directories), 1)]
    )


@router.post("/directories/{directory_id}/index", status_code=202)
def index_directory(
    job_queue: CurrentJobQueue, settings: CurrentSettings, directory_id: PathId
) -> Job:
    """Queue the directory's new and changed files for indexing. Links out of it are skipped."""
    if not 1 <= directory_id <= len(settings.directories):
        raise NotFoundError(f"There is no directory {directory_id}. /v1/directories lists them.")
    return job_queue.submit_directory(settings.directories[directory_id - 1])


@router.get("/model")
def get_model_status(archive: CurrentArchive) -> ModelStatus:
    return ModelStatus(archive.model_name, not store.is_installed())


@router.post("/model/download", status_code=202)
def download_model(job_queue: CurrentJobQueue) -> Job:
    """Queue the download of the neural model. An archive that is still empty then uses it."""
    return job_queue.submit_download()


@router.get("/jobs")
async def list_jobs(job_queue: CurrentJobQueue) -> JobList:
    """Return the unfinished and the recent jobs, the latest first."""
    return JobList(job_queue.list_jobs())


@router.get("/jobs/{job_id}")
async def get_job(job_queue: CurrentJobQueue, job_id: str) -> Job:
    return job_queue.get_job(job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_queue: CurrentJobQueue, job_id: str) -> Job:
    """Cancel the job unless it has finished. Recordings that it has indexed stay."""
    return job_queue.cancel_job(job_id)
