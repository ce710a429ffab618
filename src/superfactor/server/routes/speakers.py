"""Speakers, their appearances and turns, and the corrections to them."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body
from fastapi.responses import StreamingResponse
from pydantic import Field

from superfactor.diagnostics import collect_warnings
from superfactor.server.responses import get_attachment_headers
from superfactor.server.routes.parameters import (
    MAX_ID,
    MAX_NAME_LENGTH,
    CurrentArchive,
    ItemPage,
    PageRange,
    PathId,
    QueryId,
    QueryText,
)
from superfactor.server.streams import iter_zip_bytes
from superfactor.server.uploads import LimitedRoute, sanitize_file_name
from superfactor.storage.history import Correction
from superfactor.tasks.archive.results import (
    Appearance,
    CoSpeaker,
    IndexedSpeaker,
    Suggestion,
    Turn,
)

router = APIRouter(prefix="/v1", tags=["speakers"], route_class=LimitedRoute)


@dataclass(frozen=True)
class RenamedSpeaker(IndexedSpeaker):
    warnings: list[str]


@dataclass(frozen=True)
class SpeakerDetails(IndexedSpeaker):
    #: A turn by which to recognise them, if they are in any recording.
    sample_turn: Turn | None


@router.get("/speakers")
def list_speakers(
    archive: CurrentArchive, page_range: PageRange, q: QueryText = ""
) -> ItemPage[IndexedSpeaker]:
    """Return the speakers whose names contain `q`, by descending speech duration."""
    return ItemPage.from_page(archive.list_indexed_speakers(q, **page_range))


@router.get("/speakers/{speaker_id}")
def get_speaker(archive: CurrentArchive, speaker_id: PathId) -> SpeakerDetails:
    """Return the speaker or, after a merge, the one that remains."""
    speaker = archive.get_speaker(speaker_id)
    return SpeakerDetails(**vars(speaker), sample_turn=archive.get_sample_turn(speaker.id))


@router.patch("/speakers/{speaker_id}")
def rename_speaker(
    archive: CurrentArchive,
    speaker_id: PathId,
    name: Annotated[str, Body(embed=True, max_length=MAX_NAME_LENGTH)],
) -> RenamedSpeaker:
    """Name the speaker. A warning says if their voice is enrolled under another name."""
    with collect_warnings() as warnings:
        archive.rename(speaker_id, name)
    return RenamedSpeaker(**vars(archive.get_speaker(speaker_id)), warnings=warnings)


@router.delete("/speakers/{speaker_id}", status_code=204)
def delete_speaker(archive: CurrentArchive, speaker_id: PathId) -> None:
    """Erase the speaker's voice data and the history of corrections. This cannot be undone."""
    archive.remove(speaker_id)


@router.post("/speakers/{speaker_id}/merge")
def merge_speakers(
    archive: CurrentArchive,
    speaker_id: PathId,
    target_id: Annotated[int, Body(embed=True, strict=True, ge=0, le=MAX_ID)],
) -> IndexedSpeaker:
    """Make the speaker part of `target_id`, who is returned."""
    archive.merge(speaker_id, target_id)
    return archive.get_speaker(target_id)


@router.get("/speakers/{speaker_id}/co-speakers")
def list_co_speakers(
    archive: CurrentArchive, speaker_id: PathId, page_range: PageRange
) -> ItemPage[CoSpeaker]:
    """Return those who share recordings with the speaker, with the most recordings first."""
    return ItemPage.from_page(archive.list_co_speakers(speaker_id, **page_range))


@router.get(
    "/speakers/{speaker_id}/clips",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
def export_clips(archive: CurrentArchive, speaker_id: PathId) -> StreamingResponse:
    """Return a ZIP file with each of the speaker's turns as a WAV file, and clips.csv."""
    name = sanitize_file_name(f"{archive.get_speaker(speaker_id).name} clips.zip")
    content = iter_zip_bytes(archive.iter_clip_files(speaker_id))
    return StreamingResponse(content, 200, get_attachment_headers(name), "application/zip")


@router.get("/appearances")
def list_appearances(
    archive: CurrentArchive,
    page_range: PageRange,
    speaker_id: QueryId = None,
    recording_id: QueryId = None,
) -> ItemPage[Appearance]:
    """Return who is in which recording, longest first."""
    return ItemPage.from_page(
        archive.list_appearances(speaker=speaker_id, recording=recording_id, **page_range)
    )


@router.post("/appearances/{appearance_id}/detach")
def detach_appearance(archive: CurrentArchive, appearance_id: PathId) -> IndexedSpeaker:
    """Make the appearance a new speaker, who is returned and never linked back."""
    return archive.detach(appearance_id)


@router.get("/turns")
def list_turns(
    archive: CurrentArchive,
    page_range: PageRange,
    speaker_id: QueryId = None,
    recording_id: QueryId = None,
) -> ItemPage[Turn]:
    """Return the turns with their text, by recording and time."""
    return ItemPage.from_page(
        archive.list_turns(speaker=speaker_id, recording=recording_id, **page_range)
    )


@router.get("/turns/{turn_id}")
def get_turn(archive: CurrentArchive, turn_id: PathId) -> Turn:
    return archive.get_turn(turn_id)


@dataclass(frozen=True)
class Reassignment:
    speaker_id: Annotated[int | None, Field(strict=True, ge=0, le=MAX_ID)]


@router.patch("/turns/{turn_id}")
def reassign_turn(archive: CurrentArchive, turn_id: PathId, reassignment: Reassignment) -> Turn:
    """Give the turn to `speaker_id` or, with null, to a new speaker."""
    return archive.reassign(turn_id, reassignment.speaker_id)


@router.get("/suggestions")
def list_suggestions(
    archive: CurrentArchive, page_range: PageRange, speaker_id: QueryId = None
) -> ItemPage[Suggestion]:
    """Return the links that were too doubtful to make, strongest first."""
    return ItemPage.from_page(archive.list_suggestions(speaker_id, **page_range))


@router.post("/suggestions/{suggestion_id}/accept")
def accept_suggestion(archive: CurrentArchive, suggestion_id: PathId) -> IndexedSpeaker:
    """Merge the two speakers, and return the one that remains."""
    return archive.accept_suggestion(suggestion_id)


@router.post("/suggestions/{suggestion_id}/reject", status_code=204)
def reject_suggestion(archive: CurrentArchive, suggestion_id: PathId) -> None:
    """Record that the two speakers are different people, who are then never linked."""
    archive.reject_suggestion(suggestion_id)


@router.get("/corrections")
def list_corrections(archive: CurrentArchive, page_range: PageRange) -> ItemPage[Correction]:
    """Return the corrections that can be undone, the latest first."""
    corrections = archive.list_corrections()
    return ItemPage(corrections[page_range["offset"] :][: page_range["limit"]], len(corrections))


@router.post("/undo")
def undo_correction(archive: CurrentArchive) -> Correction:
    """Reverse the latest correction, and return it."""
    return archive.undo()
