"""Quantising a network to 8 bits, if that is accurate and faster on this machine."""

import logging
import time

import numpy as np
import onnx

from superfactor.augmentation.effects import augment_audio
from superfactor.augmentation.sounds import Sounds
from superfactor.augmentation.vocoder import Voice
from superfactor.data import Floats, Integers
from superfactor.data.arrays import normalize_length
from superfactor.embedders.encoder import Encoder
from superfactor.errors import UnsupportedModelError
from superfactor.features.fbank import TARGET_RMS
from superfactor.features.spectrum import resample_audio
from superfactor.io import runtime
from superfactor.networks.registry import RegistryEntry
from superfactor.networks.store import Graphs, open_prepared
from superfactor.progress import track_progress
from superfactor.tasks.download import dense_tdnn, lstm, quantization

log = logging.getLogger(__name__)

#: The numbers of synthetic voices that calibrate the ranges, and that validate the result.
CALIBRATION_COUNT, VALIDATION_COUNT = 48, 16
#: The minimum cosine to the original's embeddings: on average, and for each voice.
MIN_MEAN_COSINE, MIN_COSINE = 0.99, 0.97
#: The minimum fraction of frames in which a segmentation network keeps its most probable class.
MIN_AGREEMENT = 0.95
#: A smaller speed-up does not justify any loss of precision.
MIN_SPEEDUP = 1.2
#: Without VNNI, an x86 CPU adds pairs of products in 16 bits, which only 7-bit weights fit.
WEIGHT_BITS = (8, 7)
#: The graph builders that the key `preparation` of an encoder's registry entry selects.
PREPARATIONS = {"dense_tdnn": dense_tdnn.build_quantized_graph}


def normalize_pooling(content: bytes) -> bytes:
    """Return `content` with pooling that every onnxruntime release computes as in training."""
    model = onnx.load_from_string(content)
    for node in model.graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        # Older releases count the overhang of `ceil_mode` as padding, which lowers the last
        # average.
        if "count_include_pad" in attributes and not (
            "pads" in attributes and any(attributes["pads"].ints)
        ):
            attributes["count_include_pad"].i = 0
    return bytes(model.SerializeToString())


def prepare_graphs(original: bytes, entry: RegistryEntry) -> Graphs:
    """Return `original` and its most accurate quantised graph, if that meets the thresholds."""
    if entry.preparation == "lstm":
        return _prepare_segmentation(original, entry)
    encoder = Encoder.from_entry(entry)
    network = runtime.Network(original, entry.title, runtime.CPU_PROVIDER)
    features = [
        encoder.compute_input(network, _synthesize_samples(seed, encoder.rate))
        for seed in range(CALIBRATION_COUNT + VALIDATION_COUNT)
    ]
    validation, build_graph = features[CALIBRATION_COUNT:], PREPARATIONS[entry.preparation]
    expected, seconds = _time_embeddings(network, validation)
    if expected.shape[1] != encoder.dimension or not np.isfinite(expected).all():
        raise UnsupportedModelError(
            f"The network does not give {encoder.dimension} finite numbers, as {entry.title} "
            "does. Give an intact export."
        )
    try:
        model = onnx.load_from_string(original)
        examples = track_progress(features[:CALIBRATION_COUNT], "Preparing", CALIBRATION_COUNT)
        ranges = quantization.measure_ranges(model, examples)
        graphs = [build_graph(model, ranges, bits) for bits in WEIGHT_BITS]
        runs = [_time_embeddings(open_prepared(graph), validation) for graph in graphs]
    except Exception as error:
        return _keep_original(original, error)
    cosines = np.array([(vectors * expected).sum(axis=1) for vectors, _ in runs])
    best_index = int(cosines.mean(axis=1).argmax())
    mean_cosine, speedup = cosines[best_index].mean(), seconds / runs[best_index][1]
    is_accepted = (
        mean_cosine >= MIN_MEAN_COSINE
        and cosines[best_index].min() >= MIN_COSINE
        and speedup >= MIN_SPEEDUP
    )
    log.info(
        f"With {WEIGHT_BITS[best_index]}-bit weights the network runs {speedup:.1f} times as "
        f"fast here, at a cosine of {mean_cosine:.3f} to the original. "
        + ("That form will be used." if is_accepted else "The original will be used.")
    )
    return Graphs.from_prepared(original, graphs[best_index]) if is_accepted else Graphs(original)


def _prepare_segmentation(original: bytes, entry: RegistryEntry) -> Graphs:
    rate, length = entry.features["rate"], entry.features["window_length"]
    voices = np.concatenate([_synthesize_samples(seed, rate) for seed in range(VALIDATION_COUNT)])
    windows = np.resize(voices, (-(-len(voices) // length), 1, 1, length))

    def time_classes(network: runtime.Network) -> tuple[Integers, float]:
        network.run_batch(windows[0])  # The first call allocates memory.
        start = time.thread_time()
        classes = np.array([network.run_batch(window).argmax(axis=-1) for window in windows])
        return classes, max(time.thread_time() - start, 1e-3)

    try:
        prepared = lstm.quantize_lstms(original, length)
        actual, prepared_seconds = time_classes(open_prepared(prepared))
    except Exception as error:
        return _keep_original(original, error)
    expected, seconds = time_classes(runtime.Network(original, entry.title, runtime.CPU_PROVIDER))
    agreement, speedup = np.mean(actual == expected), seconds / prepared_seconds
    is_accepted = agreement >= MIN_AGREEMENT and speedup >= MIN_SPEEDUP
    log.info(
        f"With 8-bit LSTMs {entry.title} runs {speedup:.1f} times as fast here, and agrees on "
        f"{agreement:.1%} of frames. {'That form' if is_accepted else 'The original'} will be used."
    )
    return Graphs.from_prepared(original, prepared) if is_accepted else Graphs(original)


def _keep_original(original: bytes, error: Exception) -> Graphs:
    """Return `original` alone. It still works where a rewrite fails, as on another export."""
    log.info(f"No faster form could be made ({type(error).__name__}). The original will be used.")
    return Graphs(original)


def _synthesize_samples(seed: int, rate: int) -> Floats:
    """Return an augmented synthetic voice at `rate`. Its length varies with `seed`."""
    rng = np.random.default_rng(seed)
    voice = Voice.from_rng(rng, female=bool(seed % 2))
    seconds, breath = rng.uniform(1.2, 4), float(rng.choice([0.005, 0.02, 0.1]))
    audio = voice.synthesize_speech(rng, seconds, breath=breath)
    samples = resample_audio(augment_audio(audio, ["any"], [seed], [seed], Sounds()), rate).samples
    return samples * np.float32(TARGET_RMS / samples.std())


def _time_embeddings(network: runtime.Network, examples: list[Floats]) -> tuple[Floats, float]:
    """Return the unit embeddings of `examples`, and the CPU time, which load hardly affects."""
    start = time.thread_time()
    vectors = np.array([network(example) for example in examples])
    return normalize_length(vectors), max(time.thread_time() - start, 1e-3)
