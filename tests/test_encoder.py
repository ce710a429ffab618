"""The ONNX encoder, on small networks that these tests build."""

import hashlib
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import kaldi_native_fbank
import numpy as np
import onnx
import pytest
import soxr
from onnx import TensorProto, helper, numpy_helper
from synthetic_speech import RATE, synthesize_speech, write_corpus

from superfactor.backend import clustering
from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Scoring
from superfactor.cli import main
from superfactor.data import Audio, Features, Manifest, Recording
from superfactor.embedders.embeddings import NeuralEmbedder, PrecomputedExtractor
from superfactor.embedders.encoder import Encoder
from superfactor.errors import NoSpeechError, SuperfactorError
from superfactor.features import detect_speech
from superfactor.features.fbank import compute_filter_banks, split_speech
from superfactor.io.manifests import read_manifest
from superfactor.networks import registry, store
from superfactor.system import load, schema
from superfactor.system.loading import create_cosine_model
from superfactor.system.model import Model
from superfactor.system.subsystem import Subsystem

WIDTH = 24


def build_network(
    path, shape=("B", "T", 80), name="feats", metadata=None, seed=0, pool=True, **save_options
):
    """Save a network: a per-frame layer or a convolution over samples, then a mean over time."""
    rng = np.random.default_rng(seed)
    if len(shape) == 3 and shape[1] != 1:
        constants = {"weights": rng.standard_normal((shape[2], WIDTH), np.float32)}
        nodes, time_axis = [helper.make_node("MatMul", [name, "weights"], ["linear"])], 1
    else:
        weights = rng.standard_normal((WIDTH, 1, 64), np.float32)
        constants, time_axis = {"weights": weights, "layout": np.array([1, 1, -1])}, 2
        nodes = [
            helper.make_node("Reshape", [name, "layout"], ["samples"]),
            helper.make_node("Conv", ["samples", "weights"], ["linear"], strides=[4]),
        ]
    nodes.append(helper.make_node("Relu", ["linear"], ["active" if pool else "embs"]))
    if pool:
        nodes.append(
            helper.make_node("ReduceMean", ["active"], ["embs"], axes=[time_axis], keepdims=0)
        )
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("embs", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, key) for key, values in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path, **save_options)
    return path


def build_length_network(path, shape=("B", 80, "T"), length_type=TensorProto.INT64, **metadata):
    """Save a network whose embedding is the peak of each row of its input, and then its length."""
    nodes = [
        helper.make_node("ReduceMax", ["audio_signal"], ["peaks"], axes=[-1], keepdims=0),
        helper.make_node("Flatten", ["peaks"], ["logits"], axis=0),
        helper.make_node("Cast", ["length"], ["count"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["count"], ["column"]),
        helper.make_node("Concat", ["logits", "column"], ["embs"], axis=1),
    ]
    inputs = [
        helper.make_tensor_value_info("audio_signal", TensorProto.FLOAT, shape),
        helper.make_tensor_value_info("length", length_type, ["B"]),
    ]
    outputs = [*map(helper.make_empty_tensor_value_info, ("logits", "embs"))]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def detect_test_speech(samples, rate=RATE):
    return detect_speech(Audio(np.float32(samples), rate), "energy")


def extract_statistics(encoder, samples, rate=RATE, previous=None):
    return encoder.accumulate_chunk(
        Recording("r"), detect_test_speech(samples, rate), previous, False
    )


def compute_embedding(encoder, samples, rate=RATE):
    stats = extract_statistics(encoder, samples, rate).stats
    return (stats.sums / stats.counts[..., None]).ravel()


def compute_kaldi_fbank(samples, window, rate=RATE, nemo_layout=None):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.frame_opts.samp_freq, options.mel_opts.num_bins = rate, 80
    if nemo_layout:
        options.mel_opts.num_bins, options.frame_opts.frame_length_ms = nemo_layout
        options.mel_opts.is_librosa, options.mel_opts.low_freq = True, 0
        options.frame_opts.remove_dc_offset = False
    banks = kaldi_native_fbank.OnlineFbank(options)
    banks.accept_waveform(rate, samples.tolist())
    banks.input_finished()
    frames = np.array([banks.get_frame(row) for row in range(banks.num_frames_ready)])
    return frames - frames.mean(axis=0)


@pytest.fixture(autouse=True)
def reset_environment(tmp_path, monkeypatch):
    """A function that simulates a new process or, given a `name`, a new machine."""

    def reset_state(name=None):
        monkeypatch.setattr(store, "open_networks", {})
        if name:
            monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / name))

    monkeypatch.delenv(store.ENCODER_VARIABLE, raising=False)
    reset_state("home")
    return reset_state


@pytest.fixture(params=[("B", "T", 80), ("B", "T")], ids=["banks", "waveform"])
def encoder(request, tmp_path):
    return Encoder.from_source(build_network(tmp_path / "net.onnx", request.param))


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("window", ["hamming", "povey"])
def test_filter_banks_match_kaldi(window, rate):
    samples = np.append(synthesize_speech(1) + 0.01, np.zeros(2000, np.float32)) * 32768
    actual = compute_filter_banks(Audio(samples, rate), window)
    np.testing.assert_allclose(actual, compute_kaldi_fbank(samples, window, rate), atol=0.02)


@pytest.mark.parametrize(("band_count", "milliseconds"), [(80, 25), (64, 20)])
def test_nemo_input_matches_kaldi_native_fbank(tmp_path, band_count, milliseconds):
    path = build_length_network(
        tmp_path / "net.onnx", ("B", band_count, "T"), window_size_ms=str(milliseconds)
    )
    encoder = Encoder.from_source(path)
    assert (encoder.input_format, encoder.dimension) == ("nemo", band_count + 1)
    samples = synthesize_speech(1).copy()
    samples += np.random.default_rng(0).normal(0, 0.05, len(samples))
    samples *= 1000  # Near silence, NeMo's guard of the logarithm differs from Kaldi's.
    expected = compute_kaldi_fbank(samples, "hanning", nemo_layout=(band_count, milliseconds))
    actual = encoder.compute_input(encoder.get_network(), samples)
    np.testing.assert_allclose(actual.T, expected / expected.std(axis=0), atol=0.005)


@pytest.mark.parametrize(
    ("shape", "length_type", "expected"),
    [
        (("B", 80, "T"), TensorProto.INT64, 98),
        (("B", "T"), TensorProto.INT32, 16000),
        (("B", "T"), TensorProto.FLOAT, 1),
    ],
)
def test_encoder_passes_length_as_second_input(tmp_path, shape, length_type, expected):
    encoder = Encoder.from_source(build_length_network(tmp_path / "net.onnx", shape, length_type))
    network = encoder.get_network()
    assert network(encoder.compute_input(network, synthesize_speech(1)[:16000]))[-1] == expected


def test_encoder_rejects_unsupported_nemo_features(tmp_path):
    with pytest.raises(SuperfactorError, match="window_stride_ms as '20', not 10"):
        Encoder.from_source(build_length_network(tmp_path / "net.onnx", window_stride_ms="20"))


def test_load_scores_onnx_file_by_raw_cosine_and_stores_nothing(tmp_path):
    path = build_network(tmp_path / "net.onnx")
    model, signals = load(path), [(synthesize_speech(speaker), RATE) for speaker in (1, 2)]
    manifest = Manifest([Recording(str(i), Audio(*signal)) for i, signal in enumerate(signals)])
    first, second = model.extract(manifest)[1]
    voiceprints = [load(path).embed(signal, force=True) for signal in signals]
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert model.match(voiceprints[:1], voiceprints).ravel() == pytest.approx([1, cosine], abs=1e-4)
    assert (model.name, model.calibration) == ("net.onnx", None)
    assert model.id != load(build_network(tmp_path / "other.onnx", seed=1)).id
    assert not (tmp_path / "home").exists()


def test_load_applies_registry_entry_with_matching_checksum(tmp_path, monkeypatch):
    path, entry = build_network(tmp_path / "net.onnx"), registry.get_entry("neural")
    monkeypatch.setitem(entry.clustering, "min_distance", 123)
    assert Encoder.from_file(path).clustering_parameters == clustering.ENCODER
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(entry.source, "checksum", checksum)
    assert (load(path).id, bool(load(path).calibration)) == ("neural-cam++-1", True)
    encoder = Encoder.from_file(path)
    assert (encoder.input_format, encoder.clustering_parameters.min_distance) == ("povey", 123)


def test_load_rejects_segmentation_network(tmp_path, monkeypatch):
    path = build_network(tmp_path / "net.onnx")
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(registry.get_entry("segmentation").source, "checksum", checksum)
    with pytest.raises(SuperfactorError, match="is the segmentation network"):
        load(path)


def test_create_cosine_model_scores_precomputed_embeddings(tmp_path):
    vectors = {"a": [3.0, 4.0], "b": [8.0, 6.0], "c": [0.0, -1.0]}
    manifest = Manifest([Recording(id, embedding=np.array(row)) for id, row in vectors.items()])
    (tmp_path / "trials").write_text("a b\na c\n")
    scores = create_cosine_model(manifest).score(manifest, tmp_path / "trials")
    assert scores.values == pytest.approx([0.96, -0.8])
    with pytest.raises(NoSpeechError, match="all zero"):
        PrecomputedExtractor(2).initialize_statistics(Recording("d", embedding=np.zeros(2)))
    with pytest.raises(SuperfactorError, match="No recording has an embedding"):
        create_cosine_model(Manifest([Recording("a")]))


def test_encoder_input_matches_wespeaker(tmp_path):
    path = build_network(tmp_path / "net.onnx")
    ((chunk, _),) = split_speech(detect_test_speech(synthesize_speech(1)), RATE)
    weights = numpy_helper.to_array(onnx.load(path).graph.initializer[0])
    expected = np.maximum(compute_kaldi_fbank(chunk * 32768, "hamming") @ weights, 0).mean(axis=0)
    actual = compute_embedding(Encoder.from_source(path), synthesize_speech(1))
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ({}, ("hamming", 16000, 32768)),
        ({"name": "feature"}, ("povey", 16000, 1)),
        ({"name": "x", "metadata": {"framework": "3d-speaker"}}, ("povey", 16000, 1)),
        ({"metadata": {"framework": "wespeaker", "sample_rate": "8000"}}, ("hamming", 8000, 32768)),
        ({"shape": ["T"]}, ("waveform", 16000, 1)),
        ({"shape": [1, 1, "T"]}, ("waveform", 16000, 1)),
        ({"shape": [1, "T"], "metadata": {"normalize_samples": "0"}}, ("waveform", 16000, 32768)),
    ],
)
def test_encoder_detects_input_format(tmp_path, network, expected):
    encoder = Encoder.from_source(build_network(tmp_path / "net.onnx", **network))
    assert (encoder.input_format, encoder.rate, encoder.scale) == expected
    assert (encoder.name, encoder.dimension) == ("net.onnx", WIDTH)
    assert np.linalg.norm(compute_embedding(encoder, synthesize_speech(1))) == pytest.approx(
        1, abs=1e-5
    )


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"shape": ["B", "T", 40]}, r"shape \(any, any, 40\)"),
        ({"shape": ["B", 200, 80]}, "any number of frames"),
        ({"pool": False}, "one vector of a recording"),
        ({"metadata": {"sample_rate": "fast"}}, "sample_rate"),
        ({"save_as_external_data": True, "location": "weights"}, "weights in external files"),
    ],
)
def test_encoder_rejects_unsupported_network(tmp_path, monkeypatch, network, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SuperfactorError, match=f"net.onnx.*{message}"):
        Encoder.from_source(build_network(tmp_path / "net.onnx", **network))
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_encoder_rejects_non_onnx_file_without_output(tmp_path, capfd, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(SuperfactorError, match=r"net\.onnx is not an ONNX network"):
        Encoder.from_source(tmp_path / "net.onnx")
    assert capfd.readouterr() == ("", "")


def test_embedding_is_invariant_to_level_offset_rate_and_padding(encoder):
    samples, silence = synthesize_speech(1), np.zeros(30 * RATE)
    expected = compute_embedding(encoder, samples)
    for changed in (samples / 300, samples + 0.2):
        np.testing.assert_allclose(compute_embedding(encoder, changed), expected, atol=1e-4)
    between_speakers = np.linalg.norm(compute_embedding(encoder, synthesize_speech(2)) - expected)
    padded = compute_embedding(encoder, np.concatenate([silence, samples, silence]))
    assert np.linalg.norm(padded - expected) < between_speakers / 20
    resampled = compute_embedding(encoder, soxr.resample(samples, RATE, 44100), 44100)
    assert np.linalg.norm(resampled - expected) < between_speakers / 3


def test_silence_leaves_statistics_unchanged(encoder):
    for samples in (np.zeros(RATE), np.full(RATE, 0.3), synthesize_speech(1)[:100]):
        assert extract_statistics(encoder, samples) is None
    previous = extract_statistics(encoder, synthesize_speech(1))
    assert (
        extract_statistics(encoder, np.zeros(RATE), previous=previous).stats.sums
        == previous.stats.sums
    ).all()


def test_long_recording_is_chunked_and_weighted_by_duration(encoder):
    samples = np.concatenate(
        [synthesize_speech(1, 0, 25), np.zeros(60 * RATE, np.float32), synthesize_speech(1, 1, 25)]
    )
    lengths = [seconds for _, seconds in split_speech(detect_test_speech(samples), RATE)]
    assert lengths == pytest.approx([50.4 / 3] * 3, abs=0.1)
    long, short = (
        extract_statistics(encoder, samples),
        extract_statistics(encoder, synthesize_speech(2)),
    )
    assert long.stats.counts.item() == pytest.approx(sum(lengths))
    combined = extract_statistics(encoder, synthesize_speech(2), previous=long)
    np.testing.assert_allclose(combined.stats.sums, long.stats.sums + short.stats.sums)


def test_encoder_is_thread_safe(encoder):
    signals = [synthesize_speech(speaker, seconds=1 + speaker % 3) for speaker in range(8)]
    with ThreadPoolExecutor(4) as executor:
        concurrent = list(
            executor.map(lambda samples: compute_embedding(encoder, samples), signals)
        )
    np.testing.assert_array_equal(
        concurrent, [compute_embedding(encoder, samples) for samples in signals]
    )


def test_encoder_rejects_features(encoder):
    with pytest.raises(SuperfactorError, match="Give audio"):
        encoder.accumulate_chunk(Recording("r"), Features(np.ones((99, 80))), None, False)


def test_encoder_is_serialized_without_path(encoder, tmp_path):
    subsystem = Subsystem(NeuralEmbedder(encoder), Cohort.create_empty(), Scoring())
    content = schema.encode_model(Model("energy", (subsystem,), None, ()))
    assert tmp_path.name.encode() not in content
    (stored,) = schema.decode_model(content, "It").subsystems
    assert stored.embedder.extractor == pickle.loads(pickle.dumps(encoder)) == encoder
    with pytest.raises(ValueError, match="checksum"):
        replace(encoder.origin, checksum="../elsewhere")


def test_missing_network_error_names_environment_variable(tmp_path, reset_environment, monkeypatch):
    encoder = Encoder.from_source(path := build_network(tmp_path / "net.onnx"))
    expected = compute_embedding(encoder, synthesize_speech(1))
    reset_environment("other")
    with pytest.raises(SuperfactorError, match=r"net\.onnx.*not on this machine.*SUPERFACTOR_ENC"):
        encoder.get_network()
    monkeypatch.setenv(
        store.ENCODER_VARIABLE, str(build_network(tmp_path / "foreign.onnx", seed=1))
    )
    with pytest.raises(SuperfactorError, match=r"foreign\.onnx is a different network"):
        encoder.get_network()
    monkeypatch.setenv(store.ENCODER_VARIABLE, str(path))
    encoder.get_network()
    monkeypatch.delenv(store.ENCODER_VARIABLE)
    reset_environment()
    np.testing.assert_array_equal(compute_embedding(encoder, synthesize_speech(1)), expected)


def test_encoder_rejects_modified_copy(encoder):
    store.write_graphs(encoder.origin, store.Graphs(b"other weights"))
    with pytest.raises(SuperfactorError, match=rf"{encoder.origin.checksum}\.zip .* been changed"):
        encoder.get_network()


def test_encoder_stored_by_version_0_2_opens_without_copy(encoder, tmp_path, reset_environment):
    expected = compute_embedding(encoder, synthesize_speech(1))
    reset_environment("release")
    path = tmp_path / f"release/superfactor/encoders/{encoder.origin.checksum}.onnx"
    path.parent.mkdir(parents=True)
    shutil.copy(tmp_path / "net.onnx", path)
    np.testing.assert_array_equal(compute_embedding(encoder, synthesize_speech(1)), expected)
    assert list(path.parents[1].iterdir()) == [path.parent]


def test_model_loads_without_original_file_or_cache(tmp_path, reset_environment, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, model = write_corpus(tmp_path / "data", range(10), 4), tmp_path / "model.sf"
    path = build_network(tmp_path / "net.onnx")
    options = ["--encoder", str(path), "--set", "speech_detector=energy"]
    assert main(["train", str(data), "-o", str(model), *options]) == 0
    assert tmp_path.name.encode() not in model.read_bytes()
    path.unlink()
    shutil.rmtree(tmp_path / "cache")
    reset_environment()
    test_set = read_manifest(write_corpus(tmp_path / "others", range(20, 26), 2))
    pairs = [
        (enroll_id, test_id) for enroll_id in test_set.ids[::2] for test_id in test_set.ids[1::2]
    ]
    (tmp_path / "trials").write_text(
        "".join(f"{enroll_id} {test_id}\n" for enroll_id, test_id in pairs)
    )
    scores = load(model).score(test_set, tmp_path / "trials").values.reshape(6, 6)
    assert scores.diagonal().mean() > scores[~np.eye(6, dtype=bool)].mean() + scores.std() / 2
