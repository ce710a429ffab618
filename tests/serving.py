"""Helpers for the tests of the server."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
from fastapi.testclient import TestClient

import superfactor as sf
from superfactor.server.app import create_app
from superfactor.server.settings import Limits, Settings

TOKEN = "test-token"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
BASE_URL = "http://localhost:8123"


@contextmanager
def open_client(path="voices.db", directories=(), allowed_hosts=(), **limits):
    """Yield an authenticated client of an application on the archive at `path`."""
    settings = Settings(
        token=TOKEN,
        directories=tuple(map(Path, directories)),
        allowed_hosts=allowed_hosts,
        limits=Limits(**limits),
        jobs=1,
    )
    app = create_app(sf.Archive(path, "bundled"), settings)
    with TestClient(app, BASE_URL, headers=AUTHORIZATION) as client:
        yield client


@contextmanager
def start_server(prelude=""):
    """Yield a server on voices.db: its process, its client and its sign-in link."""
    program = f"{prelude}\nfrom superfactor.cli import run_program\nexit(run_program())"
    command = [sys.executable, "-c", program, "serve", "voices.db", "--port=0", "--no-browser"]
    with (
        Path("server.log").open("w") as log,
        subprocess.Popen(
            [*command, "--jobs=1"],
            env=os.environ | {"SUPERFACTOR_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            link = [process.stdout.readline() for _ in range(2)][1].strip()
            assert link.startswith("http://127.0.0.1:"), Path("server.log").read_text()
            base_url = link.partition("?")[0]
            with httpx2.Client(
                base_url=base_url, headers=AUTHORIZATION, timeout=120, trust_env=False
            ) as client:
                yield process, client, link
        finally:
            process.kill()


def read_uploads(**paths):
    """Return the `files` of a request, given the path or the paths for each field."""
    return [
        (field, (Path(path).name, Path(path).read_bytes()))
        for field, value in paths.items()
        for path in (value if isinstance(value, list) else [value])
    ]


def get_json(response, status_code=200):
    assert response.status_code == status_code, response.text
    return response.json()


def get_error(response):
    """Return the status and the code of an error response."""
    assert set(response.json()) == {"code", "message"}, response.text
    return response.status_code, response.json()["code"]


def wait_until(get_value, timeout=120):
    """Return the first true result of `get_value`."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, "Timed out."
        time.sleep(0.02)
    return value


def wait_for_job(client, job, statuses=("succeeded", "failed", "cancelled")):
    """Return `job` once it has one of `statuses`."""

    def get_job():
        current = get_json(client.get(f"/v1/jobs/{job['id']}"))
        return current["status"] in statuses and current

    return wait_until(get_job)


def upload_recording(client, path, **files):
    """Return the job that indexes the file at `path`."""
    return get_json(client.post("/v1/recordings", files=read_uploads(file=path, **files)), 202)


def list_uploaded_files(directory="voices.db.uploads"):
    return sorted(path.name for path in Path(directory).glob("*/*"))
