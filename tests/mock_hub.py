"""A mock Hugging Face hub on loopback, for testing with the real client.

with MockHub(tmp_path) as hub:
    commit = hub.upload_files("lab/voices", {"net.onnx": content})
    ...  # This process and its children now use only that hub, with a separate cache.
"""

import hashlib
import json
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

TREE_PATTERN = re.compile(r"/api/models/([^/]+/[^/]+)/tree/([^/]+)()")
FILE_PATTERN = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class MockHub:
    def __init__(self, directory):
        self.directory = directory
        #: Each repository's commits, oldest first, with the content of each file.
        self.repositories = {}
        #: The token that each gated repository requires. Any other token is refused everywhere.
        self.gated = {}
        #: Whether files are served from another address, as the real hub's large ones are.
        self.redirects = False
        #: An HTTP status for every response, "disconnect" to close the connection without a
        #: response, or "truncation" to close it half-way through any body that starts at byte 0.
        self.failure = None
        #: The path and headers of each request.
        self.requests = []

    def upload_files(self, repository, files, commit=None):
        """Add `files` as the newest commit of `repository`, and return the commit hash."""
        commits = self.repositories.setdefault(repository, {})
        commit = commit or hashlib.sha1(f"{repository} {len(commits)}".encode()).hexdigest()
        commits[commit] = files
        return commit

    def set_environment(self, **variables):
        """Set environment `variables`, and unload the client so that it rereads them."""
        for name, value in variables.items():
            self._patch.setenv(name, str(value))
        _unload_client()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(time, "sleep", lambda _: None)  # The client sleeps between retries.
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            self._patch.delenv(name)
        self.set_environment(
            HF_ENDPOINT=self.address,
            HF_HOME=self.directory / "hf",
            HF_HUB_DISABLE_PROGRESS_BARS=1,
            no_proxy="127.0.0.1",
        )
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._patch.undo()
        _unload_client()

    def build_response(self, path, token):
        """Return the status, headers and body for `path`."""
        if self.redirects and FILE_PATTERN.fullmatch(path):
            return 302, {"Location": f"/storage{path}"}, b""
        path = path.removeprefix("/storage")
        if token and token not in self.gated.values():
            return 401, {}, b""
        failure = self.failure if isinstance(self.failure, int) else None
        if failure or not (match := TREE_PATTERN.fullmatch(path) or FILE_PATTERN.fullmatch(path)):
            return failure or 404, {}, b""
        repository, revision, file = match.groups()
        if not (commits := self.repositories.get(repository)):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        commit = list(commits)[-1] if revision == "main" else revision
        if commit not in commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files, headers = commits[commit], {"X-Repo-Commit": commit}
        if not file:  # Anyone may list a gated repository.
            tree = [{"type": "file", "path": name, "size": 1, "oid": commit} for name in files]
            return 200, headers, json.dumps(tree).encode()
        if token != self.gated.get(repository, token):
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if file not in files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        return 200, headers | {"ETag": f'"{hashlib.sha256(files[file]).hexdigest()}"'}, files[file]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append((path, self.headers))
        if hub.failure == "disconnect":
            return
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, headers, body = hub.build_response(path, token)
        if start := int(re.sub(r"\D", "", self.headers.get("Range", "0"))):
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            is_truncated = hub.failure == "truncation" and not start
            self.wfile.write(body[: len(body) // 2] if is_truncated else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _unload_client():
    """Force a new import, since the client reads the environment only on import."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]:
        del sys.modules[name]
