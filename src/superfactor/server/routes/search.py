"""Searches of the archive, by a voice or by words."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Form, Query, UploadFile

from superfactor.report.records import add_support
from superfactor.server.routes.parameters import (
    CurrentArchive,
    FormChannel,
    FormFlag,
    FormNumber,
    FormSpeaker,
    PathId,
    QueryId,
    QueryText,
)
from superfactor.server.uploads import LimitedRoute, SearchRoute, read_voice
from superfactor.tasks.archive.results import ArchiveHit
from superfactor.tasks.search import DEFAULT_FALSE_HITS, Search

router = APIRouter(prefix="/v1", tags=["search"], route_class=LimitedRoute)
upload_router = APIRouter(prefix="/v1", tags=["search"], route_class=SearchRoute)

MAX_TEXT_HITS = 10_000
MAX_FALSE_HITS = 1000


@dataclass(frozen=True, kw_only=True)
class SearchHit(ArchiveHit):
    #: None for a hit of words.
    llr: float | None
    #: The strength of `llr` in words.
    support: str | None


@dataclass(frozen=True)
class SearchResult:
    hits: list[SearchHit]
    #: The minimum `llr` of a hit. It rises with `voices`, the number of speakers compared.
    threshold: float | None
    voices: int
    model: str
    warnings: tuple[str, ...]

    @classmethod
    def from_search(cls, search: Search) -> SearchResult:
        hits = [SearchHit(**add_support(vars(hit))) for hit in search.hits]
        return cls(hits, search.threshold, search.voices, search.model, search.warnings)


@upload_router.post("/search")
def search_by_voice(
    archive: CurrentArchive,
    file: UploadFile,
    false_hits: Annotated[float, Form(gt=0, le=MAX_FALSE_HITS)] = DEFAULT_FALSE_HITS,
    channel: FormChannel = None,
    start: FormNumber = None,
    end: FormNumber = None,
    speaker: FormSpeaker = None,
    force: FormFlag = False,
) -> SearchResult:
    """Return the turns whose voice matches a recording or a voiceprint."""
    voice = read_voice(file, channel, start, end)
    search = archive.find(voice, false_hits=false_hits, speaker=speaker, force=force)
    return SearchResult.from_search(search)


@router.get("/search")
def search_by_text(
    archive: CurrentArchive,
    text: QueryText,
    speaker_id: QueryId = None,
    limit: Annotated[int, Query(ge=1, le=MAX_TEXT_HITS)] = 1000,
) -> SearchResult:
    """Return where `speaker_id`, or anyone, says the words of `text` in a row."""
    return SearchResult.from_search(archive.find_text(text, speaker_id, max_hits=limit))


@router.get("/turns/{turn_id}/matches")
def search_by_turn(
    archive: CurrentArchive,
    turn_id: PathId,
    false_hits: Annotated[float, Query(gt=0, le=MAX_FALSE_HITS)] = DEFAULT_FALSE_HITS,
) -> SearchResult:
    """Return the turns whose voice matches that of the turn."""
    return SearchResult.from_search(archive.find_turn(turn_id, false_hits=false_hits))
