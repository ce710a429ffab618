"""Diarisation, with the request and the response that the clients of speaches expect."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Literal

from fastapi import APIRouter, Form, UploadFile
from fastapi.responses import PlainTextResponse

from superfactor.data import Recording, Segment
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError
from superfactor.io.rttm import escape_field, rttm_text
from superfactor.server.routes.parameters import CurrentArchive, FormChannel
from superfactor.server.uploads import AnalysisRoute, create_recording, read_audio
from superfactor.storage.database import MEMORY_PATH
from superfactor.system import System
from superfactor.tasks.diarization import Diarization, diarize
from superfactor.tasks.gallery import Gallery

router = APIRouter(prefix="/v1", tags=["voices"], route_class=AnalysisRoute)


@dataclass(frozen=True)
class DiarizationSegment:
    start: float
    end: float
    #: A known speaker's name, or else SPEAKER_00, SPEAKER_01... in order of appearance.
    speaker: str


@dataclass(frozen=True)
class DiarizationResponse:
    duration: float
    segments: list[DiarizationSegment]
    warnings: list[str]


@router.post(
    "/audio/diarization",
    response_model=DiarizationResponse,
    responses={200: {"content": {"text/plain": {}}}},
)
def diarize_audio(
    archive: CurrentArchive,
    file: UploadFile,
    names: Annotated[list[str] | None, Form(alias="known_speaker_names[]")] = None,
    references: Annotated[list[str] | None, Form(alias="known_speaker_references[]")] = None,
    response_format: Annotated[Literal["json", "rttm"], Form()] = "json",
    model: Annotated[str | None, Form(description="Ignored: the archive's model is used.")] = None,
    speakers: Annotated[int | None, Form(description="How many there are, if known.")] = None,
    channel: FormChannel = None,
) -> DiarizationResponse | PlainTextResponse:
    """Return who speaks when. Each known speaker's reference is a Base64 data URL of audio."""
    recording, system = read_audio(file), archive.system
    with collect_warnings() as warnings:
        gallery = _enroll_known_speakers(system, names or [], references or [])
        result = diarize(
            recording, speakers=speakers, gallery=gallery, model=system, channel=channel
        )
    labels = _label_speakers(result)
    # Without channels, since speaches mixes them.
    turns = [Segment(turn.start, turn.end, labels[str(turn.speaker)]) for turn in result.turns]
    if response_format == "rttm":
        return PlainTextResponse(rttm_text({PurePath(recording.id).stem: turns}).rstrip("\n"))
    segments = [DiarizationSegment(turn.start, turn.end, str(turn.speaker)) for turn in turns]
    return DiarizationResponse(result.seconds, segments, warnings)


def _enroll_known_speakers(
    system: System, names: Sequence[str], references: Sequence[str]
) -> Gallery | None:
    """Return a gallery in memory with each of `names`, or None if there are none."""
    if len(names) != len(references):
        raise InvalidArgumentError(
            f"known_speaker_names[] has {len(names)} values, and known_speaker_references[] has "
            f"{len(references)}. Give one reference for each name."
        )
    recordings = [_parse_data_url(*pair) for pair in zip(names, references, strict=True)]
    gallery = Gallery(MEMORY_PATH, system)
    for name, recording in zip(names, recordings, strict=True):
        gallery.enroll(name, recording, force=True)
    return gallery if names else None


def _parse_data_url(name: str, url: str) -> Recording:
    """Return the audio in `url`, which is the reference of `name`. No other scheme is read."""
    label, (header, _, encoded) = f"The reference of {name[:80]!r}", url.partition(",")
    try:
        if not header.lower().startswith("data:"):
            raise ValueError("its scheme is not data")
        content = base64.b64decode(encoded)
    except ValueError as error:
        raise InvalidArgumentError(
            f"{label} is not a data URL. Write data:audio/wav;base64, and then the encoded file."
        ) from error
    return create_recording(label, content, header.lower().removeprefix("data:").split(";")[0])


def _label_speakers(result: Diarization) -> dict[str, str]:
    """Return the label of each speaker of `result`, by the library's name."""
    labels = {item.name: item.name for item in result.speakers if item.llr is not None}
    known_fields = {escape_field(name) for name in labels}
    candidates = (f"SPEAKER_{number:02}" for number in itertools.count())
    unused = (label for label in candidates if label not in known_fields)
    return {item.name: labels.get(item.name) or next(unused) for item in result.speakers}
