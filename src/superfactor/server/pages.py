"""The web app's pages. They only read the archive: their scripts make every change through /v1."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, FastAPI, Query, Request, UploadFile
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from superfactor.errors import MultipleChannelsError, MultipleSpeakersError, SuperfactorError
from superfactor.io.escaping import escape_unprintable
from superfactor.networks import store
from superfactor.report.page import compute_csp_hash, read_resource
from superfactor.report.support import SUPPORT_SCALE, describe_support, format_ratio
from superfactor.report.text import format_count, format_time
from superfactor.report.timeline_data import build_timeline_data
from superfactor.server.routes.parameters import CurrentArchive, PathId, QueryId, QueryText
from superfactor.server.uploads import SearchRoute, read_voice
from superfactor.tasks.archive import Archive
from superfactor.tasks.archive.results import ArchiveHit, Turn

PAGE_SIZE = 50
SUGGESTION_PAGE_SIZE = 10
MAX_CHOICES = 20
MAX_TEXT_HITS = 2000

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
upload_router = APIRouter(include_in_schema=False, route_class=SearchRoute)


PageNumber = Annotated[int, Query(ge=1, le=10**6)]


@dataclass(frozen=True)
class Match:
    """The hits of a voice search for one speaker in one recording, which share their `llr`."""

    hits: list[ArchiveHit] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(hit.end - hit.start for hit in self.hits)

    @property
    def longest_hit(self) -> ArchiveHit:
        return max(self.hits, key=lambda hit: hit.end - hit.start)


def install_pages(app: FastAPI) -> None:
    """Add the pages to `app`, with their static files and those of the timeline component."""
    app.include_router(router)
    app.include_router(upload_router)
    app.mount("/static", StaticFiles(packages=[("superfactor.server", "static")]))
    app.mount("/component", StaticFiles(packages=[("superfactor.report", "static")]))


def render_error(status_code: int, message: str) -> HTMLResponse:
    """Return the error page for `status_code`. It reads nothing from the archive."""
    template = _load_templates().get_template("error.html")
    style = read_resource("static/theme.css")
    policy = f"default-src 'none'; style-src '{compute_csp_hash(style)}'; frame-ancestors 'none'"
    html = template.render(status_code=status_code, message=message, style=style)
    return HTMLResponse(html, status_code, {"Content-Security-Policy": policy})


@router.get("/")
def show_speakers(
    request: Request, archive: CurrentArchive, q: QueryText = "", page: PageNumber = 1
) -> HTMLResponse:
    speakers = archive.list_indexed_speakers(q, **_get_page_range(page))
    return _render_page(request, "speakers.html", speakers=speakers, query=q, page=page)


@router.get("/speakers/{speaker_id}")
def show_speaker(
    request: Request, archive: CurrentArchive, speaker_id: PathId, page: PageNumber = 1
) -> HTMLResponse:
    speaker = archive.get_speaker(speaker_id)
    appearances = archive.list_appearances(speaker=speaker.id, **_get_page_range(page))
    return _render_page(
        request,
        "speaker.html",
        speaker=speaker,
        appearances=appearances,
        first_turns={
            appearance.id: archive.list_turns(
                speaker=speaker.id, recording=appearance.recording_id, limit=1
            )
            for appearance in appearances
        },
        co_speakers=archive.list_co_speakers(speaker.id, limit=MAX_CHOICES),
        suggestion_count=archive.list_suggestions(speaker.id, limit=0).total,
        page=page,
    )


@router.get("/recordings")
def show_recordings(
    request: Request, archive: CurrentArchive, q: QueryText = "", page: PageNumber = 1
) -> HTMLResponse:
    recordings = archive.list_indexed_recordings(q, **_get_page_range(page))
    return _render_page(request, "recordings.html", recordings=recordings, query=q, page=page)


@router.get("/recordings/{recording_id}")
def show_recording(request: Request, archive: CurrentArchive, recording_id: PathId) -> HTMLResponse:
    recording = archive.get_recording(recording_id)
    turns = archive.list_turns(recording=recording_id)
    speaker_ids = dict.fromkeys(turn.speaker_id for turn in turns)
    return _render_page(
        request,
        "recording.html",
        recording=recording,
        speakers=[archive.get_speaker(speaker_id) for speaker_id in speaker_ids],
        timeline=_build_timeline(recording_id, recording.seconds, turns),
    )


@router.get("/add")
def show_indexing(request: Request, archive: CurrentArchive, page: PageNumber = 1) -> HTMLResponse:
    errors = archive.list_errors(**_get_page_range(page))
    return _render_page(request, "add.html", errors=errors, page=page)


@router.get("/suggestions")
def show_suggestions(
    request: Request, archive: CurrentArchive, speaker: QueryId = None, page: PageNumber = 1
) -> HTMLResponse:
    suggestions = archive.list_suggestions(speaker, **_get_page_range(page, SUGGESTION_PAGE_SIZE))
    return _render_page(
        request,
        "suggestions.html",
        suggestions=suggestions,
        page=page,
        page_size=SUGGESTION_PAGE_SIZE,
    )


@router.get("/search")
def show_search(
    request: Request,
    archive: CurrentArchive,
    q: QueryText = "",
    speaker: QueryId = None,
    turn: QueryId = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    results: dict[str, Any] = {}
    try:
        if turn is not None:
            results["turn"] = archive.get_turn(turn)
            search = archive.find_turn(turn)
            results.update(matches=_group_hits(search.hits), warnings=search.warnings)
        elif q.strip():
            results["text_hits"] = archive.find_text(q, speaker, max_hits=MAX_TEXT_HITS).hits
    except SuperfactorError as error:
        results["error"] = str(error)
    return _render_page(
        request,
        "search.html",
        query=q,
        speaker=None if speaker is None else archive.get_speaker(speaker),
        max_text_hits=MAX_TEXT_HITS,
        page=page,
        **results,
    )


@upload_router.post("/search")
def show_upload_search(request: Request, archive: CurrentArchive, file: UploadFile) -> HTMLResponse:
    try:
        search = archive.find(read_voice(file))
    except (MultipleSpeakersError, MultipleChannelsError) as error:
        raise MultipleSpeakersError(
            f"{file.filename} holds more than one voice. Add it to the archive, open it, select a "
            "turn, and choose “Find this voice”."
        ) from error
    matches = _group_hits(search.hits)
    return _render_page(
        request,
        "search.html",
        query="",
        speaker=None,
        matches=matches,
        warnings=search.warnings,
        upload_name=file.filename,
        page=1,
        page_size=max(len(matches), 1),
    )


@router.get("/compare")
def show_comparison(
    request: Request, archive: CurrentArchive, first: QueryId = None, second: QueryId = None
) -> HTMLResponse:
    recordings = {
        side: None if recording_id is None else archive.get_recording(recording_id)
        for side, recording_id in (("first", first), ("second", second))
    }
    return _render_page(request, "compare.html", recordings=recordings)


@router.get("/choices/speakers")
def show_speaker_choices(
    archive: CurrentArchive, q: QueryText = "", recording: QueryId = None
) -> HTMLResponse:
    """Return the speakers that match `q`. Without one, those of `recording` come first."""
    speakers = archive.list_indexed_speakers(q, limit=MAX_CHOICES)
    appearances = [] if q or recording is None else archive.list_appearances(recording=recording)
    present = [archive.get_speaker(appearance.speaker_id) for appearance in appearances]
    choices = [(item.id, item.name, item.seconds) for item in dict.fromkeys([*present, *speakers])]
    return _render_choices(choices, speakers.total)


@router.get("/choices/recordings")
def show_recording_choices(archive: CurrentArchive, q: QueryText = "") -> HTMLResponse:
    recordings = archive.list_indexed_recordings(q, limit=MAX_CHOICES)
    choices = [(recording.id, recording.file, recording.seconds) for recording in recordings]
    return _render_choices(choices, recordings.total)


def _get_page_range(page: int, page_size: int = PAGE_SIZE) -> dict[str, int]:
    return {"offset": (page - 1) * page_size, "limit": page_size}


def _group_hits(hits: Sequence[Any]) -> list[Match]:
    """Return a match for each speaker and recording of `hits`, strongest first."""
    matches: dict[tuple[int, int], Match] = {}
    for hit in sorted(hits, key=lambda hit: -hit.llr):
        matches.setdefault((hit.recording_id, hit.speaker_id), Match()).hits.append(hit)
    return list(matches.values())


def _build_timeline(recording_id: int, seconds: float, turns: Sequence[Turn]) -> dict[str, Any]:
    """Return the timeline element's data, with the ids that corrections need."""
    segments, texts = [turn.to_segment() for turn in turns], [turn.text for turn in turns]
    data = build_timeline_data(segments, 0, seconds, texts=texts)
    for row, turn in zip(data["turns"], turns, strict=True):
        row.update(id=turn.id, speakerId=turn.speaker_id)
    return data | {"audio": {"endpoint": f"/v1/recordings/{recording_id}/audio"}}


def _render_choices(choices: Sequence[tuple[int, str, float]], total: int) -> HTMLResponse:
    template = _load_templates().get_template("choices.html")
    return HTMLResponse(template.render(choices=choices, total=total))


def _render_page(request: Request, template: str, **values: object) -> HTMLResponse:
    archive: Archive = request.app.state.archive
    html = (
        _load_templates()
        .get_template(template)
        .render(
            values,
            url=request.url,
            archive_name=archive.path.name,
            summary=archive.get_summary(),
            last_correction=next(iter(archive.list_corrections()), None),
            get_sample_turn=archive.get_sample_turn,
        )
    )
    return HTMLResponse(html)


def format_duration(seconds: float) -> str:
    """Return `seconds` rounded for a list.

    >>> [format_duration(seconds) for seconds in (7.4, 59.7, 754, 11_000)]
    ['7 s', '1 min', '13 min', '3 h 3 min']
    """
    if round(seconds) < 60:
        return f"{round(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


@functools.cache
def _load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("superfactor.server"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup has its own type, so only plain text has its control characters escaped.
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters.update(
        count_of=format_count,
        time=format_time,
        duration=format_duration,
        support=describe_support,
        ratio=format_ratio,
        basename=lambda file: PurePath(file).name,
    )
    environment.globals.update(
        page_size=PAGE_SIZE,
        support_scale=SUPPORT_SCALE,
        is_neural_model_installed=store.is_installed,
    )
    return environment
