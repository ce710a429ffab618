"""Uploads, directories and the model's download, as jobs."""

import shutil
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
from neural_install import neural_home  # noqa: F401
from serving import (
    get_error,
    get_json,
    list_uploaded_files,
    open_client,
    read_uploads,
    upload_recording,
    wait_for_job,
    wait_until,
)

import superfactor as sf
from superfactor.cancellation import check_cancelled
from superfactor.errors import DownloadError, StorageError
from superfactor.progress import track_progress
from superfactor.server import jobs
from superfactor.tasks.download import installation


@pytest.fixture
def release_jobs(monkeypatch):
    """Hold each upload's job half-way, until the returned function is called."""
    is_released, add_file = threading.Event(), sf.Archive.add_file

    def wait_and_add_file(archive, path):
        for index in track_progress(range(2), "Waiting", 2):
            while index and not is_released.wait(0.01):
                check_cancelled()
        return add_file(archive, path)

    monkeypatch.setattr(sf.Archive, "add_file", wait_and_add_file)
    return is_released.set


def read_stored_bytes():
    paths = [Path("voices.db"), *Path("voices.db.uploads").rglob("*")]
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def test_upload_is_indexed_with_its_transcript_and_deleted_with_its_recording(client):
    Path("words.SRT").write_text("1\n00:00:01,000 --> 00:00:02,000\nMarmalade\n")
    job = wait_for_job(client, upload_recording(client, "bob.wav", transcript="words.SRT"))
    assert (job["status"], job["name"], job["progress"]) == ("succeeded", "bob.wav", 1)
    (hit,) = get_json(client.get("/v1/search?text=marmalade"))["hits"]
    assert hit["recording_id"] == job["result"]["recording_id"]
    copy_job = wait_for_job(client, upload_recording(client, shutil.copy("bob.wav", "copy.wav")))
    assert copy_job["result"]["recording_id"] == hit["recording_id"]
    assert list_uploaded_files() == ["bob.srt", "bob.wav", "copy.wav"]
    assert Path("voices.db.uploads").stat().st_mode & 0o077 == 0
    assert client.delete(f"/v1/recordings/{hit['recording_id']}").status_code == 204
    assert (list_uploaded_files(), get_json(client.get("/v1/jobs"))["jobs"]) == ([], [])
    assert b"bob.wav" not in read_stored_bytes()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("../../voices.db", "voices.db"), ("..", "upload"), ("é" * 300 + ".wav", "é" * 100 + ".wav")],
)
def test_upload_name_cannot_choose_a_path(client, release_jobs, name, expected):
    files = {"file": (name, Path("bob.wav").read_bytes())}
    job = get_json(client.post("/v1/recordings", files=files), 202)
    assert [*Path("voices.db.uploads").glob("*/*")] == [
        Path("voices.db.uploads", job["id"], expected)
    ]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        ({"file": "notes.wav"}, "unreadable_audio"),
        ({"file": "notes.srt"}, "invalid_argument"),
        ({"file": "bob.wav", "transcript": "notes.srt"}, "invalid_input"),
        ({"file": "bob.wav", "transcript": "notes.wav"}, "invalid_argument"),
    ],
)
def test_unreadable_upload_is_refused_and_leaves_nothing(client, files, code):
    for name in "notes.wav", "notes.srt":
        Path(name).write_text("Neither audio nor subtitles.")
    response = client.post("/v1/recordings", files=read_uploads(**files))
    assert get_error(response) == (422, code)
    assert "uploads" not in response.json()["message"]
    assert (list_uploaded_files(), get_json(client.get("/v1/jobs"))["jobs"]) == ([], [])


def test_failed_job_has_the_error_and_leaves_no_upload(client):
    soundfile.write("late.wav", np.r_[np.zeros(16000), np.nan], 16000, "FLOAT")
    job = wait_for_job(client, upload_recording(client, "late.wav"))
    assert (job["status"], job["error"]["code"]) == ("failed", "unreadable_audio")
    assert job["error"]["message"].startswith("late.wav contains")
    assert (list_uploaded_files(), get_json(client.get("/v1/errors"))["total"]) == ([], 0)


def test_jobs_report_progress_are_bounded_and_can_be_cancelled(server_directory, release_jobs):
    with open_client(directories=["archive"], max_jobs=2) as client:
        running, queued = (upload_recording(client, name) for name in ("ann1.wav", "bob.wav"))
        wait_until(lambda: get_json(client.get(f"/v1/jobs/{running['id']}"))["progress"] == 0.5)
        for path in "recordings", "directories/1/index":
            response = client.post(f"/v1/{path}", files=read_uploads(file="ann2.wav"))
            assert get_error(response) == (429, "queue_full")
        for job in queued, running:
            assert get_json(client.post(f"/v1/jobs/{job['id']}/cancel"))["status"] == "cancelled"
        wait_until(lambda: not list_uploaded_files())
        release_jobs()
        assert wait_for_job(client, upload_recording(client, "ann2.wav"))["status"] == "succeeded"
        statuses = [job["status"] for job in get_json(client.get("/v1/jobs"))["jobs"]]
        assert statuses == ["succeeded", "cancelled", "cancelled"]
        assert get_json(client.get("/v1/archive"))["recording_count"] == 3


def test_cancellation_after_the_commit_keeps_the_recording(client, monkeypatch):
    add_file, job_queue = sf.Archive.add_file, client.app.state.job_queue

    def add_file_and_cancel(archive, path):
        add_file(archive, path)
        job_queue.cancel_job(path.parent.name)
        check_cancelled()

    monkeypatch.setattr(sf.Archive, "add_file", add_file_and_cancel)
    job = wait_for_job(client, upload_recording(client, "bob.wav"), ["succeeded"])
    assert client.get(f"/v1/recordings/{job['result']['recording_id']}/audio").status_code == 200


def test_restart_resumes_jobs_after_the_directory_has_moved(server_directory, release_jobs):
    with open_client() as client:
        job = wait_for_job(client, upload_recording(client, "bob.wav"), ["running"])
    Path("moved").mkdir()
    for name in "voices.db", "voices.db.uploads":
        shutil.move(name, "moved")
    release_jobs()
    with open_client("moved/voices.db") as client:
        assert wait_for_job(client, job)["status"] == "succeeded"


def test_second_server_cannot_take_the_jobs(client):
    wait_for_job(client, get_json(client.post("/v1/directories/1/index"), 202))
    with pytest.raises(StorageError, match="Another `superfactor serve`"), open_client():
        pass


def test_old_finished_jobs_are_deleted(client, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_FINISHED_JOBS", 2)
    ids = [
        wait_for_job(client, get_json(client.post("/v1/directories/1/index"), 202))["id"]
        for _ in range(3)
    ]
    wait_until(lambda: [job["id"] for job in client.get("/v1/jobs").json()["jobs"]] == ids[:0:-1])
    assert get_error(client.get(f"/v1/jobs/{ids[0]}")) == (404, "not_found")


def test_directory_is_chosen_by_id_and_no_link_leads_out_of_it(client, server_directory):
    shutil.copy("bob.wav", "archive")
    Path("archive/notes.wav").write_text("Not audio.")
    Path("outside").mkdir()
    shutil.copy("ann2.wav", "outside")
    Path("outside/secret.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nMarmalade\n")
    for name, target in ("a.wav", "ann1.wav"), ("b", "outside"), ("bob.srt", "outside/secret.srt"):
        Path("archive", name).symlink_to(server_directory / target)
    assert get_json(client.get("/v1/directories")) == {
        "directories": [{"id": 1, "name": "archive"}]
    }
    for directory_id, status_code in (0, 404), (2, 404), (-1, 422), ("outside", 422):
        assert client.post(f"/v1/directories/{directory_id}/index").status_code == status_code
    result = wait_for_job(client, get_json(client.post("/v1/directories/1/index"), 202))["result"]
    assert [result[f"{kind}_count"] for kind in ("added", "unchanged", "problems")] == [1, 2, 1]
    assert get_json(client.get("/v1/archive"))["recording_count"] == 3
    assert get_json(client.get("/v1/search?text=marmalade"))["hits"] == []
    (error,) = get_json(client.get("/v1/errors"))["items"]
    assert (error["file"], error["code"]) == ("archive/notes.wav", "unreadable_audio")
    assert "The page for adding recordings says why." in client.get("/search?turn=1").text


def test_delete_recording_deletes_the_jobs_that_warned_about_it(client):
    Path("archive/Zelda.wav").write_bytes(Path("bob.wav").read_bytes()[:-50_001])
    job = wait_for_job(client, get_json(client.post("/v1/directories/1/index"), 202))
    assert "Zelda" in job["result"]["warnings"][0]
    (recording,) = get_json(client.get("/v1/recordings?q=Zelda"))["items"]
    client.delete(f"/v1/recordings/{recording['id']}")
    assert b"Zelda" not in read_stored_bytes()


def test_download_switches_only_an_empty_archive(server_directory, neural_home, monkeypatch):  # noqa: F811
    def fail_download():
        raise DownloadError("The hub is unreachable.")

    def run_download(client):
        return wait_for_job(client, get_json(client.post("/v1/model/download"), 202))

    sf.Archive("stopped.db", "bundled").create()
    with open_client("empty.db") as client:
        assert get_json(client.get("/v1/model")) == {"name": "bundled", "can_download": True}
        monkeypatch.setattr(installation, "download", fail_download)
        assert run_download(client)["error"]["code"] == "download_failed"
        install = partial(monkeypatch.setenv, "XDG_DATA_HOME", str(neural_home))
        monkeypatch.setattr(installation, "download", install)
        assert run_download(client)["result"] == {"model": "neural", "warnings": []}
        assert get_json(client.get("/v1/model")) == {"name": "neural", "can_download": False}
    with open_client("stopped.db") as client:
        assert get_json(client.get("/v1/model"))["name"] == "neural"
    with open_client() as client:
        result = run_download(client)["result"]
    assert result["model"] == "bundled" and "keeps its model" in result["warnings"][0]
