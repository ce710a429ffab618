"""Networks from Hugging Face, through its real client and a hub on loopback."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from mock_hub import MockHub

from superfactor.errors import SuperfactorError
from superfactor.networks import sources, store


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    monkeypatch.delenv(store.ENCODER_VARIABLE, raising=False)
    with MockHub(tmp_path) as hub:
        yield hub


def fill_client_cache():
    importlib.import_module("huggingface_hub").hf_hub_download("lab/voices", "onnx/net.onnx")


@pytest.fixture
def commit(hub):
    return hub.upload_files("lab/voices", {"onnx/net.onnx": b"weights", "README.md": b""})


@pytest.mark.parametrize("file", ["", ":onnx/net.onnx", ":./onnx/net.onnx", ":onnx//net.onnx"])
def test_fetch_network_normalizes_name_and_records_commit(commit, file):
    origin, content = sources.fetch_network(f"lab/voices{file}")
    assert (origin.name, origin.revision) == ("lab/voices:onnx/net.onnx", commit)
    assert content == b"weights"


def test_recorded_commit_requires_explicit_download(hub, commit, tmp_path):
    origin, _ = sources.fetch_network("lab/voices")
    hub.upload_files("lab/voices", {"onnx/net.onnx": b"newer"})
    hub.set_environment(HF_HOME=tmp_path / "other")
    hub.requests.clear()
    with pytest.raises(SuperfactorError, match=r"not on this machine.*download --model FILE`"):
        store.load_graphs(origin)
    assert not hub.requests
    with pytest.raises(SuperfactorError, match="wrong checksum"):
        sources.download_network(replace(origin, revision=""))
    with pytest.raises(SuperfactorError, match="no longer has that revision"):
        sources.download_network(replace(origin, revision="0" * 40))
    assert sources.download_network(origin) == b"weights"


@pytest.mark.parametrize(
    "overrides", [{}, {"name": "lab/voices:./onnx/net.onnx", "revision": "main/"}]
)
def test_load_graphs_uses_hub_cache_without_requests(hub, commit, overrides):
    origin, _ = sources.fetch_network("lab/voices")
    fill_client_cache()
    hub.requests.clear()
    assert store.load_graphs(replace(origin, **overrides)).original == b"weights"
    assert store.read_graphs(store.get_path(origin)).original == b"weights"
    assert not hub.requests


def test_fetch_network_sends_token_to_gated_repository(hub, commit, tmp_path):
    hub.gated["lab/voices"] = "hf_valid"
    hub.set_environment(HF_TOKEN="hf_valid")
    origin, content = sources.fetch_network("lab/voices")
    assert content == sources.download_network(origin) == b"weights"
    assert not list(tmp_path.rglob("*.onnx"))


@pytest.mark.parametrize("location", ["store", "client"])
@pytest.mark.parametrize("source", ["lab/voices", "lab/voices:onnx/net.onnx"])
@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("offline", "HF_HUB_OFFLINE is set"),
        ("disconnect", "(?i:disconnected|closed).*Check the connection"),
        (503, "503"),
        (403, "403 Forbidden"),
    ],
)
def test_fetch_network_uses_cache_or_reports_hub_failure(
    hub, commit, tmp_path, source, failure, reason, location
):
    online = sources.fetch_network(source)
    if location == "store":
        store.write_graphs(online[0], store.Graphs(online[1]))
    else:
        fill_client_cache()
    hub.failure = failure
    hub.set_environment(HF_HUB_OFFLINE=int(failure == "offline"))
    assert sources.fetch_network(source) == online
    hub.set_environment(HF_HOME=tmp_path / "empty", XDG_DATA_HOME=tmp_path / "empty")
    with pytest.raises(SuperfactorError, match=f"Cannot get {source} from .*{reason}"):
        sources.fetch_network(source)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("lab/gated", "is gated. Accept its terms"),
        ("lab/other", "no such repository"),
        ("lab/other:net.onnx", "no such repository"),
        ("lab/voices:other.onnx", "no such file"),
        ("lab/words", r"no \.onnx file"),
        ("lab/two", r"as in lab/two:a\.onnx"),
    ],
)
def test_fetch_network_reports_cause_of_hub_error(hub, commit, source, reason):
    hub.upload_files("lab/gated", {"net.onnx": b"weights"})
    hub.upload_files("lab/words", {"README.md": b""})
    hub.upload_files("lab/two", {"b.onnx": b"b", "a.onnx": b"a"})
    hub.gated["lab/gated"] = "hf_valid"
    with pytest.raises(SuperfactorError, match=f"{source}.*{reason}"):
        sources.fetch_network(source)


def test_fetch_network_accepts_very_long_timeout(hub, commit):
    hub.set_environment(HF_HUB_ETAG_TIMEOUT=10**9)
    assert sources.fetch_network("lab/voices:onnx/net.onnx")[1] == b"weights"


def test_fetch_network_sends_no_request_for_missing_path(hub):
    with pytest.raises(SuperfactorError, match="does not exist"):
        sources.fetch_network("models/mistyped.onnx")
    assert not hub.requests


#: Prints an environment variable when a module is first imported, then exits.
IMPORT_SPY_SCRIPT = """
import os, sys
class ImportSpy:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            print(os.environ.get(sys.argv[2]))
            sys.exit()
sys.meta_path.insert(0, ImportSpy())
from superfactor.io import runtime
from superfactor.networks import sources
runtime.Network(*reversed(sources.fetch_network("lab/voices")))
"""


@pytest.mark.parametrize(
    ("module", "variable"),
    [("huggingface_hub", "HF_HUB_DISABLE_TELEMETRY"), ("onnxruntime", "ORT_DISABLE_TELEMETRY")],
)
def test_telemetry_is_disabled_before_import(commit, module, variable):
    environment = {name: value for name, value in os.environ.items() if name != variable}
    command = [sys.executable, "-c", IMPORT_SPY_SCRIPT, module, variable]
    assert subprocess.check_output(command, env=environment, text=True).strip() == "1"
