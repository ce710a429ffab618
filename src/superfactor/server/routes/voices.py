"""Verification, voiceprints, enrolment and identification."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, File, Form, UploadFile

from superfactor.data import Recording
from superfactor.diagnostics import collect_warnings
from superfactor.errors import InvalidArgumentError
from superfactor.evaluation.costs import OperatingPoint
from superfactor.io.audio import to_recording
from superfactor.server.routes.parameters import (
    MAX_NAME_LENGTH,
    CurrentArchive,
    FormChannel,
    FormFlag,
    FormId,
    FormNumber,
    FormSpeaker,
)
from superfactor.server.routes.recordings import open_recording
from superfactor.server.uploads import AnalysisRoute, read_audio, read_voice
from superfactor.system import Voiceprint
from superfactor.tasks import verification
from superfactor.tasks.archive import Archive
from superfactor.tasks.gallery.results import EnrolledSpeaker, Identification

router = APIRouter(prefix="/v1", tags=["voices"], route_class=AnalysisRoute)

MAX_CANDIDATES = 1000


@dataclass(frozen=True)
class EncodedVoiceprint:
    #: In Base64. Its decoded bytes can be uploaded in place of a recording.
    voiceprint: str
    #: A unit vector, for finding candidates in a vector database.
    vector: list[float]
    seconds: float
    model: str
    warnings: list[str]


@dataclass(frozen=True)
class Enrollment(EnrolledSpeaker):
    id: int
    warnings: list[str]


@router.post("/verify")
def verify_speaker(
    archive: CurrentArchive,
    first: Annotated[UploadFile | None, File()] = None,
    second: Annotated[UploadFile | None, File()] = None,
    first_recording_id: FormId = None,
    second_recording_id: FormId = None,
    first_channel: FormChannel = None,
    second_channel: FormChannel = None,
    channel: FormChannel = None,
    start: FormNumber = None,
    end: FormNumber = None,
    prior: FormNumber = None,
    miss_cost: FormNumber = None,
    false_accept_cost: FormNumber = None,
    false_accept_rate: FormNumber = None,
) -> verification.Verdict:
    """Return the object of `verify --json` for two recordings or voiceprints.

    Each side is a file, or the id of an indexed recording.
    """
    costs = {"prior": prior, "miss_cost": miss_cost, "false_accept_cost": false_accept_cost}
    given_costs = {name: value for name, value in costs.items() if value is not None}
    if given_costs and false_accept_rate is not None:
        raise InvalidArgumentError("Give either `false_accept_rate=`, or a prior and costs.")
    return verification.verify(
        _read_side(archive, "first", first, first_recording_id, first_channel),
        _read_side(archive, "second", second, second_recording_id, second_channel),
        model=archive.system,
        point=OperatingPoint(**given_costs),
        false_accept_rate=false_accept_rate,
        channel=channel,
        start=start,
        end=end,
    )


def _read_side(
    archive: Archive,
    side: str,
    upload: UploadFile | None,
    recording_id: int | None,
    channel: str | None,
) -> Recording | Voiceprint:
    if upload and recording_id is None:
        return read_voice(upload, channel)
    if recording_id is not None and not upload:
        return to_recording(open_recording(archive, recording_id), channel)
    raise InvalidArgumentError(f"Give either the file `{side}` or `{side}_recording_id`.")


@router.post("/voiceprints")
def create_voiceprint(
    archive: CurrentArchive,
    file: list[UploadFile],
    channel: FormChannel = None,
    start: FormNumber = None,
    end: FormNumber = None,
    speaker: FormSpeaker = None,
    force: FormFlag = False,
) -> EncodedVoiceprint:
    """Return the voiceprint of one person's recordings. Nothing is stored."""
    recordings = [read_audio(upload) for upload in file]
    with collect_warnings() as warnings:
        voiceprint = archive.system.embed(
            recordings, channel=channel, start=start, end=end, speaker=speaker, force=force
        )
    encoded, vector = base64.b64encode(bytes(voiceprint)).decode(), voiceprint.vector.tolist()
    return EncodedVoiceprint(encoded, vector, voiceprint.seconds, voiceprint.model, warnings)


@router.post("/enroll")
def enroll_speaker(
    archive: CurrentArchive,
    name: Annotated[str, Form(max_length=MAX_NAME_LENGTH)],
    file: list[UploadFile],
    channel: FormChannel = None,
    start: FormNumber = None,
    end: FormNumber = None,
    speaker: FormSpeaker = None,
    force: FormFlag = False,
) -> Enrollment:
    """Add recordings or voiceprints to the new or existing speaker `name`. No audio is stored."""
    voices: list[Any] = [read_voice(upload) for upload in file]
    if len({type(voice) for voice in voices}) > 1:
        raise InvalidArgumentError("Enrol voiceprints and recordings in separate requests.")
    with collect_warnings() as warnings:
        enrolled = archive.enroll(
            name, voices, channel=channel, start=start, end=end, speaker=speaker, force=force
        )
    return Enrollment(**vars(enrolled), id=archive.get_speaker(name).id, warnings=warnings)


@router.post("/identify")
def identify_speaker(
    archive: CurrentArchive,
    file: UploadFile,
    prior: Annotated[float, Form(gt=0, lt=1)] = 0.5,
    top: Annotated[int, Form(ge=1, le=MAX_CANDIDATES)] = 5,
    channel: FormChannel = None,
    start: FormNumber = None,
    end: FormNumber = None,
) -> Identification:
    """Return which of the enrolled or named speakers is in a recording or a voiceprint."""
    voice = read_voice(file)
    return archive.identify(voice, prior=prior, top=top, channel=channel, start=start, end=end)
