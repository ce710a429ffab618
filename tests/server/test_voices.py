"""Verification, voiceprints, enrolment, identification and diarisation over HTTP."""

import base64
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from serving import get_error, get_json, read_uploads

import superfactor as sf
from superfactor.cli import main

DIARIZATION = "/v1/audio/diarization"


def to_data_url(content, media_type="audio/wav"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def read_pcm(path):
    samples, rate = soundfile.read(path)
    return (soxr.resample(samples, rate, 16000) * 32767).astype("<i2").tobytes()


def create_voiceprint(client, path):
    result = get_json(client.post("/v1/voiceprints", files=read_uploads(file=path)))
    return base64.b64decode(result["voiceprint"])


@pytest.mark.parametrize(
    "options",
    [{}, {"prior": "0.5", "miss_cost": "3", "end": "5"}, {"false_accept_rate": "0.05"}],
)
def test_verify_returns_the_object_of_the_command(client, capsys, options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["verify", "ann1.wav", "ann2.wav", "--json", *flags]) == 0
    files = read_uploads(first="ann1.wav", second="ann2.wav")
    result = get_json(client.post("/v1/verify", files=files, data=options))
    assert result == json.loads(capsys.readouterr().out)


def test_verify_takes_an_indexed_recording(client):
    (monday,) = get_json(client.get("/v1/recordings?q=monday"))["items"]
    files, data = read_uploads(first="ann1.wav"), {"second_recording_id": monday["id"]}
    result = get_json(client.post("/v1/verify", files=files, data=data))
    assert result["llr"] == pytest.approx(sf.verify("ann1.wav", "archive/monday.wav").llr)


def test_verify_reports_the_library_error_with_the_file_name(client):
    soundfile.write("silence.wav", np.zeros(32000), 16000)
    Path("notes.wav").write_text("Not audio at all.")
    for name, code in ("silence.wav", "no_speech"), ("notes.wav", "unreadable_audio"):
        response = client.post("/v1/verify", files=read_uploads(first="ann1.wav", second=name))
        assert get_error(response) == (422, code)
        assert name in response.json()["message"]


@pytest.mark.parametrize(
    "data", [{}, {"second": "ann2.wav"}, {"first_recording_id": "1", "second_recording_id": "1"}]
)
def test_verify_needs_one_source_for_each_side_and_takes_no_path(client, data):
    response = client.post("/v1/verify", files=read_uploads(first="ann1.wav"), data=data)
    assert get_error(response) == (422, "invalid_argument")


def test_voiceprint_equals_the_library_and_replaces_a_recording(client):
    content = create_voiceprint(client, "ann1.wav")
    assert sf.Voiceprint.from_bytes(content) == sf.load("bundled").embed("ann1.wav")
    files = [("first", ("ann", content)), *read_uploads(second="ann2.wav")]
    expected = sf.verify(sf.Voiceprint.from_bytes(content), "ann2.wav").llr
    assert get_json(client.post("/v1/verify", files=files))["llr"] == pytest.approx(expected)
    files[0] = "first", ("ann", content[:-9])
    assert get_error(client.post("/v1/verify", files=files)) == (422, "corrupt_data")


def test_voiceprint_with_a_valid_checksum_and_impossible_values_is_refused(client):
    voiceprint = sf.load("bundled").embed("ann1.wav")
    side = voiceprint.enroll
    first, *others = side.vectors
    sides = [
        replace(side, vectors=(replace(first, values=first.values * np.nan), *others)),
        replace(side, vectors=(replace(first, values=first.values[:, :5]), *others)),
        replace(side, vectors=()),
        replace(side, seconds=-side.seconds),
    ]
    forgeries = [replace(voiceprint, enroll=item, test=item) for item in sides]
    for forgery in *forgeries, replace(voiceprint, model_id=1):
        response = client.post("/v1/enroll", files={"file": bytes(forgery)}, data={"name": "Ann"})
        assert get_error(response) == (422, "corrupt_data")
    files = {"file": bytes(replace(voiceprint, model_id="other"))}
    assert get_error(client.post("/v1/search", files=files)) == (422, "model_mismatch")


def test_enroll_identify_and_delete_a_speaker(client):
    def identify():
        return client.post("/v1/identify", files=read_uploads(file="unknown.wav"))

    assert get_error(identify()) == (409, "insufficient_data")
    files = read_uploads(file=["ann1.wav", "ann2.wav"])
    ann = get_json(client.post("/v1/enroll", files=files, data={"name": "Ann"}))
    files = {"file": ("bob", create_voiceprint(client, "bob.wav"))}
    get_json(client.post("/v1/enroll", files=files, data={"name": "Bob"}))
    files = [*files.items(), *read_uploads(file="bob.wav")]
    response = client.post("/v1/enroll", files=files, data={"name": "Bob"})
    assert get_error(response) == (422, "invalid_argument")
    assert (ann["name"], ann["recordings"]) == ("Ann", 2)
    expected = asdict(sf.Gallery("voices.db").identify("unknown.wav"))
    assert get_json(identify()) == json.loads(json.dumps(expected))
    assert expected["speaker"] == "Ann"
    assert get_json(identify())["candidates"][0]["support"].endswith("for the same speaker")
    assert client.delete(f"/v1/speakers/{ann['id']}").status_code == 204
    assert [item["name"] for item in get_json(identify())["candidates"]] == ["Bob"]


def test_diarization_has_the_json_and_the_rttm_of_speaches(client):
    files, expected = read_uploads(file="interview.wav"), sf.diarize("interview.wav")
    labels = {"speaker 1": "SPEAKER_00", "speaker 2": "SPEAKER_01"}
    data = {"model": "pyannote/speaker-diarization-community-1"}
    result = get_json(client.post(DIARIZATION, files=files, data=data))
    assert result["duration"] == pytest.approx(soundfile.info("interview.wav").duration, abs=0.01)
    assert result["segments"] == [
        {"start": turn.start, "end": turn.end, "speaker": labels[turn.speaker]}
        for turn in expected.turns
    ]
    response = client.post(DIARIZATION, files=files, data={"response_format": "rttm"})
    assert response.headers["Content-Type"].startswith("text/plain")
    assert response.text.split("\n") == [
        f"SPEAKER interview 1 {turn.start:.3f} {turn.seconds:.3f} <NA> <NA> "
        f"{labels[turn.speaker]} <NA> <NA>"
        for turn in expected.turns
    ]


def test_diarization_names_known_speakers_from_data_urls(client):
    def list_speakers(file, references):
        data = {
            "known_speaker_names[]": [*references],
            "known_speaker_references[]": [*references.values()],
        }
        result = get_json(client.post(DIARIZATION, files={"file": file}, data=data))
        return [*dict.fromkeys(segment["speaker"] for segment in result["segments"])]

    ann, interview = Path("ann1.wav").read_bytes(), Path("interview.wav").read_bytes()
    references = {"Ann": to_data_url(ann), "Bob": to_data_url(read_pcm("bob.wav"), "audio/pcm")}
    assert list_speakers(("a.wav", interview), references) == ["Ann", "Bob"]
    # The padding makes the field larger than the framework's own limit of 1 MB.
    references = {"SPEAKER_00": to_data_url(ann + bytes(1 << 20))}
    file = "a.pcm", read_pcm("interview.wav"), "audio/pcm"
    assert list_speakers(file, references) == ["SPEAKER_00", "SPEAKER_01"]


def test_diarization_of_silence_has_no_segments(client):
    response = client.post(DIARIZATION, files={"file": ("a", bytes(64000), "audio/raw")})
    assert (get_json(response)["duration"], response.json()["segments"]) == (2, [])


@pytest.mark.parametrize(
    ("references", "code"),
    [
        ([], "invalid_argument"),
        (["ann1.wav"], "invalid_argument"),
        (["file:ann1.wav"], "invalid_argument"),
        (["data:audio/wav;base64,A"], "invalid_argument"),
        (["data:audio/wav;base64,é"], "invalid_argument"),
        (["data:audio/pcm;base64,"], "unreadable_audio"),
        ([to_data_url(b"ann1.wav")], "unreadable_audio"),
    ],
)
def test_diarization_refuses_a_bad_reference(client, references, code):
    data = {"known_speaker_names[]": ["Ann"], "known_speaker_references[]": references}
    response = client.post(DIARIZATION, files=read_uploads(file="ann2.wav"), data=data)
    assert get_error(response) == (422, code)
