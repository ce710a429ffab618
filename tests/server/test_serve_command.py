"""`superfactor serve` as a process on loopback: its start, its output, and signals."""

import re
import signal
import socket
import webbrowser
from pathlib import Path

import httpx2
import pytest
from serving import (
    TOKEN,
    get_json,
    list_uploaded_files,
    open_client,
    read_uploads,
    start_server,
    upload_recording,
    wait_for_job,
    wait_until,
)

from superfactor.cli import main
from superfactor.server import runner

#: Makes the server kill itself once it has written an upload, before it acknowledges that.
KILL_DURING_UPLOAD = """
import os, superfactor.server.jobs as jobs
jobs.probe_recording = lambda _: os.kill(os.getpid(), 9)
"""
#: Makes `verify` run until it is cancelled.
BLOCK_VERIFY = """
import time, superfactor.cancellation as cancellation, superfactor.tasks.verification as module
def wait_for_cancellation(*args, **kwargs):
    print("started", flush=True)
    while True:
        time.sleep(0.01)
        cancellation.check_cancelled()
module.verify = wait_for_cancellation
"""


@pytest.mark.parametrize(("number", "exit_status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_signal_loses_nothing_that_was_acknowledged(server_directory, number, exit_status):
    names = "interview.wav", "ann1.wav", "ann2.wav"
    with start_server() as (process, client, _):
        get_json(client.patch("/v1/speakers/1", json={"name": "Zelda"}))
        get_json(
            client.post("/v1/enroll", files=read_uploads(file="bob.wav"), data={"name": "Bob"})
        )
        jobs = [upload_recording(client, name) for name in names]
        client.post(f"/v1/jobs/{jobs[2]['id']}/cancel")
        is_cancelled = get_json(client.get(f"/v1/jobs/{jobs[2]['id']}"))["status"] == "cancelled"
        process.send_signal(number)
        assert process.wait(60) == exit_status
    assert "Traceback" not in Path("server.log").read_text()
    with open_client() as client:
        statuses = [wait_for_job(client, job)["status"] for job in jobs]
        assert statuses == ["succeeded", "succeeded", "cancelled" if is_cancelled else "succeeded"]
        speakers = {speaker["name"] for speaker in get_json(client.get("/v1/speakers"))["items"]}
        assert {"Zelda", "Bob"} <= speakers
        assert len(list_uploaded_files()) == statuses.count("succeeded")


def test_restart_deletes_an_upload_that_was_not_acknowledged(server_directory):
    with start_server(KILL_DURING_UPLOAD) as (_, client, _), pytest.raises(httpx2.TransportError):
        upload_recording(client, "bob.wav")
    assert list_uploaded_files() == ["bob.wav"]
    with open_client() as client:
        assert (list_uploaded_files(), get_json(client.get("/v1/jobs"))["jobs"]) == ([], [])


def test_disconnect_cancels_the_analysis_and_the_log_has_no_values(server_directory):
    Path("Zelda.wav").write_bytes(Path("ann1.wav").read_bytes()[:-50_001])  # It gives a warning.
    with start_server(BLOCK_VERIFY) as (process, client, link):
        files = read_uploads(first="ann1.wav", second="bob.wav")
        request = client.build_request("POST", "/v1/verify", files=files)
        headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            connection.sendall(
                f"POST /v1/verify HTTP/1.1\r\n{headers}\r\n".encode() + request.read()
            )
            assert process.stdout.readline() == "started\n"
        # The server has one core, so this waits for the cancellation.
        files = read_uploads(file="Zelda.wav")
        assert get_json(client.post("/v1/enroll", files=files, data={"name": "Zelda"}))["warnings"]
        assert wait_for_job(client, upload_recording(client, "Zelda.wav"))["result"]["warnings"]
        client.get("/v1/search?text=Zelda&speaker_id=999")
        client.get(f"/Zelda?token={TOKEN}")
        headers = {"Content-Type": "multipart/form-data; boundary=b"}
        client.post("/v1/enroll", content=b"Zelda", headers=headers)
        del client.headers["Authorization"]
        assert client.get(link, follow_redirects=True).status_code == 200
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    log = Path("server.log").read_text()
    assert "POST /v1/verify 409" in log and TOKEN not in link
    pattern = (
        r"\S+ \S+ INFO ((GET|POST) (/v1/[a-z]+|other) \d+ \d+ ms|Job \w+ \(index\): succeeded)"
    )
    assert [line for line in log.splitlines() if not re.fullmatch(pattern, line)] == []


def test_serve_creates_the_archive_makes_a_token_and_opens_its_link(tmp_path, monkeypatch, capsys):
    links, apps = [], []
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SUPERFACTOR_TOKEN", raising=False)
    monkeypatch.setattr(webbrowser, "open", links.append)
    monkeypatch.setattr(runner, "run_server", lambda app, listener: apps.append(app))
    assert main(["serve", "--port=0", "--max-hours=2"]) == 0
    settings = apps[0].state.settings
    assert wait_until(lambda: links) == [capsys.readouterr().out.split()[-1]]
    assert re.fullmatch(rf"http://127\.0\.0\.1:\d+/\?token={settings.token}", links[0])
    assert (len(settings.token), settings.limits.max_hours) == (32, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["archive.db"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--port=USED", "Cannot listen on 127.0.0.1"),
        ("--port=70000", "--port is 70000"),
        ("--port=0 --token=é", "The token is empty, or"),
        ("--port=0 --max-jobs=0", "--max-jobs is 0"),
        ("--port=0 --jobs=0", "--jobs is 0"),
        ("--port=0 new.db nowhere", "nowhere is not a directory"),
        ("--port=0 .", "is a directory or a recording"),
    ],
)
def test_serve_refuses_bad_options_and_creates_nothing(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = arguments.replace("USED", str(listener.getsockname()[1]))
        assert main(["serve", "--no-browser", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
