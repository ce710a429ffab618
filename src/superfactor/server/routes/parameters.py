"""The parameters and result shapes that several routes share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Form, Path, Query, Request

from superfactor.server.jobs import JobQueue
from superfactor.server.settings import Settings
from superfactor.tasks.archive import Archive
from superfactor.tasks.archive.results import Page

MAX_ID = 2**53
MAX_PAGE_SIZE = 1000
MAX_NAME_LENGTH = 200


# These are coroutines, since FastAPI would run each plain function in a thread.
async def get_archive(request: Request) -> Archive:
    archive: Archive = request.app.state.archive
    return archive


async def get_job_queue(request: Request) -> JobQueue:
    job_queue: JobQueue = request.app.state.job_queue
    return job_queue


async def get_settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


async def get_page_range(
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE_SIZE)] = 100,
) -> dict[str, int]:
    return {"offset": offset, "limit": limit}


CurrentArchive = Annotated[Archive, Depends(get_archive)]
CurrentJobQueue = Annotated[JobQueue, Depends(get_job_queue)]
CurrentSettings = Annotated[Settings, Depends(get_settings)]
PageRange = Annotated[dict[str, int], Depends(get_page_range)]
PathId = Annotated[int, Path(ge=0, le=MAX_ID)]
QueryId = Annotated[int | None, Query(ge=0, le=MAX_ID)]
FormId = Annotated[int | None, Form(ge=0, le=MAX_ID)]
FormFlag = Annotated[bool, Form()]
FormNumber = Annotated[float | None, Form(ge=0, le=1e9)]
FormChannel = Annotated[
    str | None, Form(max_length=20, description="A, B, a number from 0, or mix.")
]
FormSpeaker = Annotated[
    int | None, Form(ge=1, le=MAX_ID, description="Use only this speaker of a file, from 1.")
]
QueryText = Annotated[str, Query(max_length=1000)]


@dataclass(frozen=True)
class ItemPage[Item]:
    """Consecutive items of a list that has `total` in all."""

    items: list[Item]
    total: int

    @classmethod
    def from_page(cls, page: Page[Item]) -> ItemPage[Item]:
        return cls(page, page.total)
