"""Installing networks: tiny ones from a hub on loopback, and the real ones."""

import errno
import hashlib
import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from mock_hub import MockHub
from neural_install import TEST_NETWORK_PATH, neural_home, with_encoder_only, with_neural  # noqa: F401
from onnx import helper, numpy_helper

import superfactor as sf
from superfactor import SuperfactorError, progress
from superfactor.augmentation.effects import augment_audio
from superfactor.augmentation.sounds import Sounds
from superfactor.cli.terminal import offer_download, report_to_terminal
from superfactor.data.arrays import normalize_length
from superfactor.embedders.encoder import Encoder
from superfactor.errors import DownloadError, MissingDependencyError
from superfactor.features.fbank import compute_filter_banks
from superfactor.features.spectrum import resample_audio
from superfactor.io import runtime
from superfactor.io.audio import read_chunks
from superfactor.networks import registry, store
from superfactor.networks.segmentation import open_segmentation_network
from superfactor.system.loading import find_loaded_model
from superfactor.tasks.download import preparation
from superfactor.tasks.download.installation import download

UPSTREAM_NAME = "speech_campplus_sv_zh_en_16k-common_advanced"
ENCODER_URL = "csukuangfj/speaker-embedding-models/resolve/0743f301.*/3dspeaker_speech.*onnx"
SEGMENTATION_URL = "onnx-community/pyannote-segmentation-3.0/resolve/733a93b6.*/onnx/model.onnx"


def build_network(seed=0, model=UPSTREAM_NAME, dimension=192):
    weights = np.random.default_rng(seed).standard_normal((80, dimension), np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("ReduceMax", ["x"], ["peaks"], axes=[1], keepdims=0),
            helper.make_node("MatMul", ["peaks", "weights"], ["embedding"]),
        ],
        "tiny",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", "T", 80])],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights, "weights")],
    )
    network = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(network, {"comment": f"iic/{model}"})
    return network.SerializeToString()


#: What the mock hub serves for each registry entry.
CONTENTS = {"neural": build_network(), "segmentation": build_network(9, "segmentation", 7)}


def get_origin(name="neural"):
    return registry.get_entry(name).origin


def read_installed(name="neural"):
    return store.load_graphs(get_origin(name))


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty data directory, and preparation with few synthetic voices."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    for name in "SUPERFACTOR_MODEL", store.ENCODER_VARIABLE, runtime.DEVICE_VARIABLE:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(preparation, "CALIBRATION_COUNT", 2)
    monkeypatch.setattr(preparation, "VALIDATION_COUNT", 2)
    monkeypatch.setattr(store, "open_networks", {})
    return tmp_path / "home"


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    """A hub that serves tiny networks at the pinned addresses, and others at newer commits."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with MockHub(tmp_path) as hub:
        for name, content in CONTENTS.items():
            source = registry.get_entry(name).source
            monkeypatch.setitem(source, "checksum", hashlib.sha256(content).hexdigest())
            hub.upload_files(source["repository"], {source["file"]: content}, source["revision"])
            hub.upload_files(source["repository"], {source["file"]: build_network(seed=1)})
        yield hub


@pytest.fixture
def export_path(home, tmp_path):
    (path := tmp_path / "export.onnx").write_bytes(build_network(seed=2))
    return path


@pytest.fixture
def progress_listener_setter():
    yield progress.progress_callback.set
    progress.progress_callback.set(None)


def test_download_installs_pinned_files_once_and_removes_them(
    hub, home, tmp_path, progress_listener_setter, capfd
):
    hub.redirects, events = True, []
    progress_listener_setter(lambda *step: events.append(step))
    assert sf.load().name == "bundled"
    paths = [home / "superfactor/neural.zip", home / "superfactor/segmentation.zip"]
    assert download() == paths
    hub.requests.clear()
    assert (download(), hub.requests, sf.load().name) == (paths, [], "neural")
    assert {name: read_installed(name).original for name in CONTENTS} == CONTENTS
    size = len(CONTENTS["neural"])
    assert events[:2] == [("Downloading", 0, size), ("Downloading", size, size)]
    assert sorted(snapshot_files(tmp_path)) == paths
    assert download(remove=True) == paths
    assert (download(remove=True), sf.load().name) == ([], "bundled")
    assert capfd.readouterr() == ("", "")


def test_download_keeps_encoder_installed_by_version_0_2(hub, home):
    (path := home / "superfactor/neural.zip").parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("original.onnx", build_network(seed=7))
        for name in "prepared.onnx", "onnxruntime.txt", "probe.bin":
            archive.writestr(name, b"")
    assert store.open_network(get_origin())(np.ones((9, 80))).shape == (192,)
    download()
    assert (sf.load().id, read_installed().original) == ("neural-cam++-1", build_network(seed=7))
    assert all("segmentation" in path for path, _ in hub.requests)


def test_find_loaded_model_prefers_named_model_to_stored_copy():
    stale = sf.System.from_model(replace(sf.load("bundled"), calibration=None), "bundled")
    assert find_loaded_model(stale.id, "bundled").calibration


def test_download_ignores_stale_token(hub, tmp_path):
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("hf_stale")
    assert len(download()) == 2
    assert {headers["Authorization"] for _, headers in hub.requests} == {None}


def test_download_resumes_truncated_response(hub, monkeypatch):
    hub.failure = "truncation"
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1000)
    download()
    assert read_installed().original == CONTENTS["neural"]
    assert "bytes=30000-" in [headers["Range"] for _, headers in hub.requests]


@pytest.mark.parametrize(
    ("failing", "url", "other"),
    [("neural", ENCODER_URL, "segmentation"), ("segmentation", SEGMENTATION_URL, "neural")],
)
def test_download_failure_keeps_other_network(hub, failing, url, other):
    del hub.repositories[registry.get_entry(failing).source["repository"]]
    message = f"(?s){url} as FILE.*`superfactor download --from FILE`.*{other}.zip is installed"
    with pytest.raises(DownloadError, match=message):
        download()
    assert read_installed(other).original == CONTENTS[other]
    assert sf.load().name == ("neural" if other == "neural" else "bundled")


@pytest.mark.parametrize("names", [["neural"], ["segmentation"], ["segmentation", "neural"]])
def test_download_recognizes_files_without_requests(hub, tmp_path, run_cli, names):
    arguments = []
    for index, name in enumerate(names):
        (tmp_path / f"{index}.onnx").write_bytes(CONTENTS[name])
        arguments += ["--from", f"{index}.onnx"]
    stderr = run_cli("download", *arguments).err
    assert {name for name in CONTENTS if store.is_installed(name)} == set(names)
    assert all(read_installed(name).original == CONTENTS[name] for name in names)
    assert ("is not installed yet" in stderr) == (len(names) == 1)
    assert not hub.requests


@pytest.fixture
def terminal(hub, capsys, monkeypatch):
    """A function that calls `offer_download` with `typed` on stdin, and returns the stderr."""

    def run_offer(typed, model=None, streams=("stdin", "stderr"), **options):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        for name in "stdin", "stderr":
            monkeypatch.setattr(getattr(sys, name), "isatty", lambda name=name: name in streams)
        offer_download(model, **options)
        output = capsys.readouterr()
        assert not output.out
        return output.err

    return run_offer


@pytest.mark.parametrize(
    ("typed", "expected"), [("y\n", "neural"), ("\n", "neural"), ("ls\nN\n", "bundled")]
)
def test_offer_download_asks_once(terminal, hub, typed, expected):
    assert "34 MB" in terminal("")  # The end of input is no answer.
    assert "34 MB" in terminal(typed)
    assert (sf.load().name, bool(hub.requests)) == (expected, expected == "neural")
    assert terminal("y\n") == ""


def test_offer_download_continues_after_failure(terminal, hub):
    hub.failure = 404
    assert re.search("(?s)404.*--from.*Using the bundled model", terminal("y\n"))
    assert terminal("y\n") == ""


def test_offer_download_needs_terminal_and_default_model(terminal, hub, home, monkeypatch):
    cases = {"streams": ["stdin"]}, {"streams": ["stderr"]}, {"json": True}, {"model": "bundled"}
    assert [terminal("y\n", **options) for options in cases] == [""] * 4
    monkeypatch.setenv("SUPERFACTOR_MODEL", "bundled")
    assert (terminal("y\n"), hub.requests, home.exists()) == ("", [], False)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_display_shows_time_left(capsys, monkeypatch, is_terminal):
    clock = SimpleNamespace(monotonic=iter([0, 10, 30]).__next__)
    monkeypatch.setattr("superfactor.cli.terminal.time", clock)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with report_to_terminal():
        for completed in 0, 1, 2:
            progress.progress_callback.get()("Scoring", completed, 10)
    assert re.search("20%.*0:02:00 left", capsys.readouterr().err)


def test_missing_onnxruntime_is_reported(export_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingDependencyError, match="pip install onnxruntime"):
        download(export_path)


def test_download_uses_proxy(hub):
    with MockHub(hub.directory) as proxy:
        proxy.repositories = hub.repositories
        proxy.set_environment(
            HF_ENDPOINT=hub.address, http_proxy=proxy.address, no_proxy="", NO_PROXY=""
        )
        download()
    assert proxy.requests
    assert not hub.requests


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        (503, "503"),
        (404, "404"),
        ("disconnect", "Check the connection"),
        ("truncation", "without sending complete"),
        ("offline", "HF_HUB_OFFLINE is set"),
        ("checksum", "wrong checksum"),
    ],
)
def test_download_failure_reports_cause_and_leaves_no_files(
    hub, tmp_path, monkeypatch, failure, reason
):
    hub.failure = failure
    hub.set_environment(HF_HUB_OFFLINE=int(failure == "offline"))
    if failure == "checksum":
        for entry in registry.read_entries().values():
            monkeypatch.setitem(entry.source, "checksum", "0" * 64)
    with pytest.raises(DownloadError, match=f"{reason}.*{ENCODER_URL}.*--from"):
        download()
    assert not snapshot_files(tmp_path)


def test_download_interrupt_leaves_no_files(hub, tmp_path, progress_listener_setter):
    def raise_interrupt(label, done, total):
        if done:
            raise KeyboardInterrupt

    progress_listener_setter(raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        download()
    assert not snapshot_files(tmp_path)


def test_download_preserves_installed_network_on_full_disk(home, export_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    download(export_path)
    before = snapshot_files(home)
    export_path.write_bytes(build_network(seed=3))
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(SuperfactorError, match=r"No space left.*XDG_DATA_HOME"):
        download(export_path)
    assert snapshot_files(home) == before


def test_download_checks_directory_before_request(hub, home):
    home.touch()
    with pytest.raises(SuperfactorError, match=r"not a writable directory.*XDG_DATA_HOME"):
        download()
    assert not hub.requests


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (build_network(model="speech_campplus_sv_zh-cn_16k-common"), "is another network"),
        (build_network(dimension=512), "does not give 192"),
        (build_network()[:5000], "is not an ONNX network"),
        (b"<html>Please log in</html>", "is not an ONNX network"),
    ],
    ids=["other", "dimension", "truncated", "page"],
)
def test_download_rejects_invalid_export(home, export_path, content, reason):
    download(export_path)
    before = snapshot_files(home)
    export_path.write_bytes(content)
    with pytest.raises(SuperfactorError, match=reason):
        download(export_path)
    assert snapshot_files(home) == before


def test_download_invalidates_loaded_network(export_path, synthetic_manifests):
    manifest = sf.Manifest(synthetic_manifests[1].recordings[:1], "one")
    download(export_path)
    before = sf.load().extract(manifest)[1]
    export_path.write_bytes(build_network(seed=3))
    download(export_path)
    after = sf.load().extract(manifest)[1]
    assert not np.allclose(before, after)


def test_download_repairs_detected_corruption(hub):
    path, _ = download()
    content, graphs, rejected_count = path.read_bytes(), read_installed(), 0
    offsets = [*range(60), len(content) // 2, *range(len(content) - 400, len(content))]
    flipped = (
        content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :]
        for offset in offsets
    )
    for damaged in [*flipped, b"", content[:-1000]]:
        path.write_bytes(damaged)
        try:
            assert read_installed() == graphs
        except SuperfactorError as error:
            rejected_count += "is damaged. Run `superfactor download` again" in str(error)
    assert rejected_count > 100
    with pytest.raises(SuperfactorError, match="is damaged"):
        sf.load().statistics_extractor.prepare_extractors()
    download()
    assert read_installed() == graphs


def replace_encoder(source):
    """Return the model `neural` with the encoder `source`, uninstalled, and its origin."""
    encoder = Encoder.from_source(source)
    encoder.load_resources()
    store.get_path(encoder.origin).unlink()
    model = sf.load()
    (subsystem,) = model.subsystems
    new_subsystem = replace(subsystem, embedder=replace(subsystem.embedder, extractor=encoder))
    return sf.System.from_model(replace(model, subsystems=(new_subsystem,), id="")), encoder.origin


def test_download_installs_encoder_of_model_or_gallery(
    hub, export_path, tmp_path, synthetic_manifests
):
    download(export_path)
    hub.upload_files("lab/voices", {"net.onnx": build_network(seed=4)})
    model, origin = replace_encoder("lab/voices")
    model.save(tmp_path / "model.sf")
    sf.Gallery(tmp_path / "people.db", model).enroll(
        "Ann", synthetic_manifests[1].recordings[0].source
    )
    for file in "model.sf", "people.db":
        (path,) = download(model=tmp_path / file)
        assert store.load_graphs(origin).original == build_network(seed=4)
        path.unlink()


def test_download_requires_source_for_local_encoder(export_path, tmp_path):
    download(export_path)
    (encoder_path := tmp_path / "own.onnx").write_bytes(build_network(seed=5))
    model, origin = replace_encoder(encoder_path)
    with pytest.raises(SuperfactorError, match=r"did not come from Hugging Face.*--from"):
        download(model=model)
    with pytest.raises(SuperfactorError, match=r"another network. Give own\.onnx"):
        download(export_path, model=model)
    assert download(encoder_path, model=model) == download(model=model) == [store.get_path(origin)]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"model": "bundled"}, "needs no download"),
        ({"source": "absent.onnx"}, "does not exist"),
        ({"source": "lab/voices"}, "does not exist"),
        ({"source": "export.onnx", "remove": True}, "Give it alone"),
    ],
)
def test_download_rejects_invalid_arguments(hub, arguments, reason):
    with pytest.raises(SuperfactorError, match=reason):
        download(**arguments)
    assert not hub.requests


@pytest.mark.parametrize(
    ("device", "providers", "reason"),
    [("tpu", [], "cpu or gpu"), ("gpu", [runtime.CPU_PROVIDER], "offers none")],
)
def test_network_rejects_unavailable_device(monkeypatch, device, providers, reason):
    monkeypatch.setenv(runtime.DEVICE_VARIABLE, device)
    monkeypatch.setattr(runtime.import_onnxruntime(), "get_available_providers", lambda: providers)
    with pytest.raises(SuperfactorError, match=reason):
        runtime.Network(build_network(), "tiny")


def test_gpu_uses_original_graph_without_cpu_fallback(with_neural, monkeypatch):  # noqa: F811
    calls, cpu_session = [], runtime.create_session(build_network())
    monkeypatch.setenv(runtime.DEVICE_VARIABLE, "gpu")
    monkeypatch.setattr(store, "open_networks", {})
    monkeypatch.setattr(
        runtime.import_onnxruntime(), "get_available_providers", lambda: runtime.GPU_PROVIDERS
    )
    monkeypatch.setattr(
        runtime, "create_session", lambda *arguments, **_: calls.append(arguments) or cpu_session
    )
    with pytest.raises(SuperfactorError, match="could not start its CUDA"):
        store.open_network(get_origin())
    assert calls == [(read_installed().original, "CUDAExecutionProvider")]


def test_segmentation_network_detects_speech_and_overlap(with_neural, shared_directory):  # noqa: F811
    first, second = (
        np.resize(resample_audio(next(read_chunks(recording)), 16000).samples, 160000)
        for recording in sf.read_manifest(
            shared_directory / "speech/read/recordings.tsv"
        ).recordings[:400:200]
    )
    windows = np.array([0 * first, first, first / first.std() + second / second.std()]) / 20
    network = open_segmentation_network()
    log_probabilities = np.array([*map(network.compute_log_probabilities, windows)])
    assert log_probabilities.shape == (3, 589, 7)
    assert (network.window_length - network.frame_length) // network.frame_step + 1 == 589
    counts = np.array([*map(len, network.classes)])[log_probabilities.argmax(axis=2)]
    assert np.median(counts, axis=1).tolist() == [0, 1, 2]
    with ThreadPoolExecutor(3) as executor:
        concurrent = list(executor.map(network.compute_log_probabilities, windows))
    np.testing.assert_allclose(concurrent, log_probabilities)


def test_missing_segmentation_network_is_reported_once(with_encoder_only, caplog):  # noqa: F811
    assert open_segmentation_network() is open_segmentation_network() is None
    assert caplog.text.count("Run `superfactor download`") == 1
    script = "from superfactor.networks.segmentation import *; print(open_segmentation_network())"
    output = subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT)
    assert output.strip() == b"None"


def test_missing_segmentation_network_is_not_reported_without_encoder(home, caplog):
    assert open_segmentation_network() is None
    assert not caplog.text
    assert not home.exists()


@pytest.fixture(scope="module")
def real_graphs(neural_home):  # noqa: F811
    """The installed graphs, and a session of the original graph."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(neural_home))
        graphs = read_installed()
    assert graphs.prepared
    return graphs, runtime.Network(graphs.original, "original")


@pytest.mark.parametrize("effects", [[], ["reverb", "noise"], ["telephone"]])
def test_prepared_graph_matches_original_on_real_speech(real_graphs, shared_directory, effects):
    graphs, original = real_graphs
    recordings = sf.read_manifest(shared_directory / "speech/read/recordings.tsv").recordings[
        :400:40
    ]
    # The pooling windows span 200 frames.
    lengths, features = (98, 150, 199, 200, 201, 202, 203, 333, 400, 599), []
    for seed, (recording, length) in enumerate(zip(recordings, lengths, strict=True)):
        audio = augment_audio(next(read_chunks(recording)), effects, [seed], [seed], Sounds())
        samples = resample_audio(audio, 16000).samples[8000:][: 240 + 160 * length]
        features.append(compute_filter_banks(sf.Audio(samples, 16000), "povey"))
    expected, actual = (
        normalize_length(np.array([*map(network, features)]))
        for network in (original, graphs.open_if_compatible())
    )
    assert (expected * actual).sum(axis=1).min() > 0.975
    assert abs((actual @ actual.T - expected @ expected.T).mean()) < 0.01


def test_normalize_pooling_changes_only_count_include_pad(real_graphs, shared_directory):
    before, after = (
        onnx.load(shared_directory / TEST_NETWORK_PATH).graph,
        onnx.load_from_string(real_graphs[0].original).graph,
    )
    changed = [new for old, new in zip(before.node, after.node, strict=True) if old != new]
    assert [node.op_type for node in changed] == ["AveragePool"] * (12 + 24 + 16)
    assert {helper.get_node_attr_value(node, "count_include_pad") for node in changed} == {0}
    assert before.initializer == after.initializer


@pytest.mark.parametrize("change", [{"version": b"1.0.0"}, {"probe_output": b"another CPU's"}])
def test_incompatible_graph_falls_back_until_prepared_again(
    real_graphs, hub, monkeypatch, caplog, change
):
    graphs, _ = real_graphs
    store.write_graphs(get_origin(), replace(graphs, **change))
    assert not store.open_network(get_origin()).prepared
    assert "Run `superfactor download` to prepare it again" in caplog.text
    monkeypatch.setattr(preparation, "prepare_graphs", lambda *_: graphs)
    download()
    assert store.open_network(get_origin()).prepared
    assert all("segmentation" in path for path, _ in hub.requests)


@pytest.mark.parametrize("fault", ["slow", "wrong"])
def test_prepare_graphs_discards_slow_or_inaccurate_graph(home, monkeypatch, fault):
    monkeypatch.setattr(preparation.quantization, "measure_ranges", lambda *_: {})
    monkeypatch.setitem(preparation.PREPARATIONS, "dense_tdnn", lambda *_: build_network())
    monkeypatch.setattr(preparation, "MIN_SPEEDUP", 0)
    assert preparation.prepare_graphs(
        build_network(), entry := registry.get_entry("neural")
    ).prepared
    monkeypatch.setattr(preparation, "MIN_SPEEDUP", np.inf if fault == "slow" else 0)
    assert not preparation.prepare_graphs(build_network(seed=int(fault == "wrong")), entry).prepared


def test_gallery_accepts_original_and_prepared_embeddings(real_graphs, home, shared_directory):
    first, second, other = (
        shared_directory / f"speech/field/digits-{name}.opus"
        for name in ("theo-0", "theo-1", "lucas-0")
    )
    store.write_graphs(get_origin(), store.Graphs(real_graphs[0].original))
    gallery = sf.Gallery(":memory:", "neural")
    gallery.enroll("Theo", first)
    gallery.enroll("Lucas", other)
    store.write_graphs(get_origin(), real_graphs[0])
    assert gallery.identify(second).speaker == "Theo"
