"""Lists, corrections, searches, audio and exports over HTTP."""

import csv
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from muxing import write_container
from serving import get_error, get_json, read_uploads

import superfactor as sf
from superfactor.server import streams


def list_items(client, path, **query):
    return get_json(client.get(f"/v1/{path}", params=query))["items"]


@pytest.fixture
def monday(client):
    return list_items(client, "recordings", q="monday")[0]


@pytest.fixture
def ann_turn(client, monday):
    return list_items(client, "turns", recording_id=monday["id"])[-1]


def read_wav(response):
    assert len(response.content) == int(response.headers["Content-Length"])
    return soundfile.read(io.BytesIO(response.content), dtype="int16")


def test_lists_match_the_library_and_are_paged(client, ann_turn):
    speakers = sf.Archive("voices.db").list_indexed_speakers()
    page = get_json(client.get("/v1/speakers?offset=1&limit=1"))
    assert page == {"items": [vars(speakers[1])], "total": len(speakers)}
    assert get_json(client.get("/v1/archive"))["recording_count"] == 2
    details = get_json(client.get(f"/v1/speakers/{speakers[0].id}"))
    assert details["sample_turn"]["speaker_id"] == speakers[0].id
    (co_speaker,) = list_items(client, f"speakers/{ann_turn['speaker_id']}/co-speakers")
    appearances = list_items(client, "appearances", recording_id=ann_turn["recording_id"])
    expected_ids = {ann_turn["speaker_id"], co_speaker["speaker"]["id"]}
    assert {appearance["speaker_id"] for appearance in appearances} == expected_ids


def test_corrections_change_the_archive_and_are_undone(client, ann_turn):
    turns, speaker_id = list_items(client, "turns"), ann_turn["speaker_id"]
    other_id = next(turn["speaker_id"] for turn in turns if turn["speaker_id"] != speaker_id)
    renamed = get_json(client.patch(f"/v1/speakers/{speaker_id}", json={"name": "Zoë <b>"}))
    assert (renamed["name"], renamed["is_named"], renamed["warnings"]) == ("Zoë <b>", True, [])
    merged = get_json(client.post(f"/v1/speakers/{other_id}/merge", json={"target_id": speaker_id}))
    assert merged["seconds"] > renamed["seconds"]
    detached = get_json(client.post(f"/v1/appearances/{turns[0]['appearance_id']}/detach"))
    moved = get_json(client.patch(f"/v1/turns/{ann_turn['id']}", json={"speaker_id": None}))
    assert len({speaker_id, other_id, detached["id"], moved["speaker_id"]}) == 4
    corrections = list_items(client, "corrections")
    assert [get_json(client.post("/v1/undo")) for _ in range(4)] == corrections
    assert list_items(client, "turns") == turns
    assert get_error(client.post("/v1/undo")) == (404, "not_found")


def test_reassign_needs_an_explicit_speaker(client, ann_turn):
    response = client.patch(f"/v1/turns/{ann_turn['id']}", json={"speaker": 1})
    assert get_error(response) == (422, "invalid_argument")


@pytest.mark.parametrize(("action", "speaker_change"), [("accept", -1), ("reject", 0)])
def test_suggestion_is_accepted_or_rejected(client, action, speaker_change):
    speakers = list_items(client, "speakers")
    with client.app.state.archive._store.begin_write() as tables:
        tables.execute_query("DELETE FROM suggestions")
        tables.insert_row(
            "suggestions", first_id=speakers[0]["id"], second_id=speakers[1]["id"], llr=1
        )
    (suggestion,) = list_items(client, "suggestions")
    assert client.post(f"/v1/suggestions/{suggestion['id']}/{action}").is_success
    assert list_items(client, "suggestions") == []
    assert len(list_items(client, "speakers")) == len(speakers) + speaker_change


def test_search_finds_words_a_voice_and_a_turn(client, ann_turn):
    (hit,) = get_json(client.get("/v1/search", params={"text": "the FERRY"}))["hits"]
    assert (hit["speaker_id"], hit["llr"]) == (ann_turn["speaker_id"], None)
    expected = sf.Archive("voices.db").find("ann1.wav").hits
    hits = get_json(client.post("/v1/search", files=read_uploads(file="ann1.wav")))["hits"]
    assert [hit["turn_id"] for hit in hits] == [hit.turn_id for hit in expected]
    assert ann_turn["id"] in [hit["turn_id"] for hit in hits]
    assert "same speaker" in hits[0]["support"]
    hits = get_json(client.get(f"/v1/turns/{ann_turn['id']}/matches"))["hits"]
    assert ann_turn["id"] in [hit["turn_id"] for hit in hits]


def test_audio_has_exactly_the_samples_of_the_range(client, monday, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_SECONDS", 2)
    expected, rate = soundfile.read("archive/monday.wav", dtype="int16")
    url = f"/v1/recordings/{monday['id']}/audio"
    for query, selection in [
        ("", slice(None)),
        ("?start=1.25&end=8.5", slice(round(1.25 * rate), round(8.5 * rate))),
        ("?start=10&end=1e6", slice(10 * rate, None)),
    ]:
        samples, actual_rate = read_wav(client.get(url + query))
        assert actual_rate == rate
        np.testing.assert_array_equal(samples, expected[selection])
    for query in "start=99", "start=2&end=1", "start=nan", "channel=../x", "channel=B":
        assert client.get(f"{url}?{query}").status_code == 422


def test_audio_serves_a_range_of_bytes(client, monday, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_SECONDS", 2)
    url = f"/v1/recordings/{monday['id']}/audio?start=1"
    content = client.get(url).content
    for first, last in (0, 1), (0, ""), (43, 44), (101, 200_002), (len(content) - 3, 10**9):
        response = client.get(url, headers={"Range": f"bytes={first}-{last}"})
        assert (response.status_code, response.content) == (
            206,
            content[first : (last or 10**9) + 1],
        )
    response = client.get(url, headers={"Range": f"bytes={len(content)}-"})
    assert get_error(response) == (416, "invalid_argument")


def test_audio_is_refused_after_the_file_is_replaced_by_a_link(client, monday):
    Path("archive/monday.wav").unlink()
    Path("archive/monday.wav").symlink_to(Path("bob.wav").absolute())
    response = client.get(f"/v1/recordings/{monday['id']}/audio")
    assert get_error(response) == (422, "unreadable_audio")


@pytest.mark.parametrize("format", ["rttm", "csv", "json", "TextGrid", "txt", "srt", "vtt", "md"])
def test_export_equals_the_library_file(client, monday, format):
    sf.Archive("voices.db").export(monday["id"], f"expected.{format}")
    response = client.get(f"/v1/recordings/{monday['id']}/export?format={format}")
    assert response.content == Path(f"expected.{format}").read_bytes()
    assert response.headers["Content-Disposition"].endswith(f"''monday.{format}")


def test_clips_are_a_zip_with_a_safe_name(client, ann_turn):
    client.patch(f"/v1/speakers/{ann_turn['speaker_id']}", json={"name": 'Zoë"; x=y'})
    response = client.get(f"/v1/speakers/{ann_turn['speaker_id']}/clips")
    expected = "attachment; filename*=UTF-8''Zo%C3%AB_%3B%20x%3Dy%20clips.zip"
    assert response.headers["Content-Disposition"] == expected
    with zipfile.ZipFile(io.BytesIO(response.content)) as clips:
        rows = list(csv.DictReader(io.StringIO(clips.read("clips.csv").decode("utf-8-sig"))))
        seconds = soundfile.info(io.BytesIO(clips.read(rows[-1]["clip"]))).duration
    assert seconds == pytest.approx(float(rows[-1]["end"]) - float(rows[-1]["start"]), abs=0.01)


def test_delete_recording_keeps_the_users_own_file(client, monday):
    assert client.delete(f"/v1/recordings/{monday['id']}").status_code == 204
    assert get_error(client.get(f"/v1/recordings/{monday['id']}")) == (404, "not_found")
    assert Path("archive/monday.wav").is_file()


def test_routes_handle_a_file_name_that_is_not_unicode(client):
    name = os.fsdecode(b"caf\xe9.wav")
    recording_id = client.app.state.archive.add_file(Path("bob.wav").rename(name)).id
    assert get_json(client.get(f"/v1/recordings/{recording_id}"))["file"] == name
    assert list_items(client, "turns", recording_id=recording_id)[0]["file"] == name
    for path in "audio", "export?format=json", "export?format=eaf":
        assert client.get(f"/v1/recordings/{recording_id}/{path}").status_code == 200


def test_audio_mixes_the_tracks_of_all_speakers(client):
    (ann, rate), (bob, _) = (
        soundfile.read(name, dtype="float32") for name in ("ann1.wav", "bob.wav")
    )
    write_container("call.mkv", [("flac", ann[: 4 * rate]), ("flac", bob[: 6 * rate])], rate)
    url = f"/v1/recordings/{client.app.state.archive.add_file('call.mkv').id}/audio"
    ann[4 * rate :] = 0
    for query, expected in ("", (ann + bob)[: 6 * rate] / 2), ("?channel=1&end=1", bob[:rate]):
        np.testing.assert_allclose(
            read_wav(client.get(url + query))[0] / 2**15, expected, atol=1e-4
        )
