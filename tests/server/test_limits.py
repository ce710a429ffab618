"""413 and 429, unexpected errors, and the content of the log and the metrics."""

import asyncio
import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from serving import TOKEN, get_error, get_json, open_client, read_uploads, wait_until

from superfactor.server import uploads
from superfactor.tasks import verification

MULTIPART = "multipart/form-data; boundary=b"
FILE_HEADER = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
BLOCK_BYTES = 100_000


def post_endless_body(client, path, content_type, prefix=FILE_HEADER, length=None):
    """Return the status for a body that never ends, and how many of its bytes were read."""
    headers = {"host": "localhost", "content-type": content_type, **client.headers}
    headers |= {"content-length": str(length)} if length else {}
    scope = {
        "type": "http",
        "method": "POST",
        "scheme": "http",
        "path": path,
        "query_string": b"",
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
    messages, sizes = [], []

    async def receive():
        sizes.append(BLOCK_BYTES)
        assert len(sizes) < 1000
        body = (prefix if len(sizes) == 1 else b"").ljust(BLOCK_BYTES)
        return {"type": "http.request", "body": body, "more_body": True}

    async def send(message):
        messages.append(message)

    asyncio.run(client.app(scope, receive, send))
    return messages[0]["status"], sum(sizes)


@pytest.mark.parametrize(
    ("path", "content_type", "max_bytes"),
    [
        ("/v1/verify", MULTIPART, 2e6),
        ("/search", MULTIPART, 2e6),
        ("/v1/recordings", MULTIPART, 3e6),
        ("/v1/verify", "application/x-www-form-urlencoded", 1e6),
        ("/v1/speakers/1/merge", "application/json", 1e6),
    ],
)
def test_large_body_is_refused_at_the_limit(server_directory, path, content_type, max_bytes):
    with open_client(max_request_mb=2, max_upload_mb=3) as client:
        assert post_endless_body(client, path, content_type) == (413, max_bytes + BLOCK_BYTES)
        assert post_endless_body(client, path, content_type, length=int(max_bytes) + 1) == (413, 0)
        assert client.app.state.request_queue.request_count == 0
        del client.headers["Authorization"]
        assert post_endless_body(client, path, content_type) == (401, 0)


def test_form_has_limits_on_what_is_held_in_memory(client):
    prefix = b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\n'
    assert post_endless_body(client, "/v1/enroll", MULTIPART, prefix) == (413, 16e6 + BLOCK_BYTES)
    files = [("file", ("a.wav", b""))] * (uploads.MAX_FILE_COUNT + 1)
    assert get_error(client.post("/v1/enroll", files=files)) == (413, "limit_exceeded")


@pytest.mark.parametrize("content_type", [MULTIPART, "multipart/form-data", "multipart/form-datax"])
def test_malformed_form_is_a_client_error(client, content_type):
    response = client.post(
        "/v1/identify", content=b"nonsense", headers={"Content-Type": content_type}
    )
    assert get_error(response) == (400, "invalid_input")


def encode_silence(seconds, has_duration):
    soundfile.write(file := io.BytesIO(), np.zeros(seconds * 8000, "int16"), 8000, format="FLAC")
    content = bytearray(file.getvalue())
    if not has_duration:
        content[22:26] = bytes(4)  # The sample count in STREAMINFO.
        with av.open(io.BytesIO(content)) as container:
            assert not container.duration
    return bytes(content)


@pytest.mark.parametrize("has_duration", [True, False])
def test_compressed_audio_is_refused_by_its_duration(server_directory, has_duration):
    files = {"file": ("long.flac", encode_silence(400, has_duration))}
    with open_client(max_hours=0.01) as client:
        for path in "audio/diarization", "voiceprints", "search":
            response = client.post(f"/v1/{path}", files=files)
            assert get_error(response) == (413, "limit_exceeded")
            assert "0.01 hours" in response.json()["message"]


def test_queued_analyses_block_no_search_and_a_full_queue_answers_429(
    server_directory, monkeypatch
):
    is_released, verify = threading.Event(), verification.verify
    monkeypatch.setattr(
        verification,
        "verify",
        lambda *args, **kwargs: is_released.wait() and verify(*args, **kwargs),
    )
    files = read_uploads(first="ann1.wav", second="ann2.wav")
    with open_client(max_requests=2) as client, ThreadPoolExecutor() as pool:
        futures = []

        def start_request():
            futures.append(pool.submit(client.post, "/v1/verify", files=files))
            wait_until(lambda: f"upload_requests {len(futures)}.0" in client.get("/metrics").text)

        try:
            start_request()
            assert get_json(client.post("/v1/search", files=read_uploads(file="ann1.wav")))["hits"]
            start_request()
            response = client.post("/v1/verify", files=files)
            assert get_error(response) == (429, "queue_full")
            assert response.headers["Retry-After"] == "1"
            assert post_endless_body(client, "/v1/recordings", MULTIPART) == (429, 0)
            assert get_json(client.get("/v1/search?text=ferry"))["hits"]
        finally:
            is_released.set()
        assert [future.result().status_code for future in futures] == [200, 200]


def test_analysis_leaves_no_file(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before, during, verify = set(tmp_path.rglob("*")), [], verification.verify

    def list_files_and_verify(*args, **kwargs):
        during.append(set(tmp_path.rglob("*")))
        return verify(*args, **kwargs)

    monkeypatch.setattr(verification, "verify", list_files_and_verify)
    content = Path("ann1.wav").read_bytes() + bytes(2 << 20)  # Too large to stay in memory.
    get_json(client.post("/v1/verify", files={"first": content, "second": content}))
    assert during == [before] == [set(tmp_path.rglob("*"))]


def test_unexpected_error_is_json_and_is_logged_without_its_message(client, monkeypatch, caplog):
    def fail(speaker_id, name):
        raise KeyError(name)

    monkeypatch.setattr(client.app.state.archive, "rename", fail)
    with caplog.at_level(logging.INFO, "superfactor.server"):
        response = client.patch("/v1/speakers/1", json={"name": "Zelda"})
    assert get_error(response) == (500, "internal_error")
    assert "Unexpected KeyError" in caplog.text and "in fail" in caplog.text
    assert "Zelda" not in caplog.text + response.text


def test_metrics_count_requests_by_route(client):
    for path in "/v1/speakers/1", "/v1/speakers/999", "/v1/Zelda", f"/?token={TOKEN}":
        client.get(path)
    client.request("ZELDA", "/v1/speakers")
    text = client.get("/metrics").text
    for status in 200, 404:
        labels = f'method="GET",route="/v1/speakers/{{speaker_id}}",status="{status}"'
        assert f"superfactor_requests_total{{{labels}}} 1.0" in text
    assert "zelda" not in text.lower() and TOKEN not in text
