"""Superfactor against a peer, on one core. Each stage yields the rows of one table."""

from dataclasses import replace
from functools import cache, partial

from benchmarks import kaldi, resources
from benchmarks.tables import format_megabytes, format_seconds
from benchmarks.timing import require_peer, time_interleaved

#: Each Python peer's environment. The others are among the tests' dependencies.
PEER_ENVIRONMENTS = {"bob": "bob", "SIDEKIT": "sidekit"}

#: A complete script, since its start-up is included in the time.
SHERPA_SCRIPT = """
import sys
import numpy, sherpa_onnx, soundfile
network, *files = sys.argv[1:]
config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=network, num_threads=1)
extractor, vectors = sherpa_onnx.SpeakerEmbeddingExtractor(config), []
for file in files:
    samples, rate = soundfile.read(file, dtype="float32")
    stream = extractor.create_stream()
    stream.accept_waveform(rate, samples)
    stream.input_finished()
    vectors.append(extractor.compute(stream))
numpy.savez("sherpa.npz", vectors=vectors)
"""


@cache
def measure_flops(bench):
    """Return the operations per second of a large float32 matrix product."""
    return 2 * 2048**3 / bench.time_call("workloads.build_matmul", size=2048).seconds


def make_row(label, size, timing, peer, peer_timing, target, audio=None, note=""):
    """Return a comparison row. `audio` is the input's duration in seconds."""
    rates = audio and f"{audio / timing.seconds:,.0f} / {audio / peer_timing.seconds:,.0f}"
    return {
        "Work": label,
        "Input": size,
        "Ours": format_seconds(timing),
        "Peer": f"{peer} {format_seconds(peer_timing)}",
        "Ratio": f"{peer_timing.seconds / timing.seconds:.2f}",
        "Target": target,
        "x real time, ours / peer": rates or "",
        "Peak memory, ours / peer": f"{format_megabytes(timing)} / {format_megabytes(peer_timing)}",
        "Note": note,
    }


def _make_sherpa_runner(bench, files):
    script = [
        require_peer("sherpa") / "python",
        "-c",
        SHERPA_SCRIPT,
        resources.prepare_network(bench),
        *files,
    ]
    return partial(bench.time_process, script)


def time_verify(bench):
    files = resources.prepare_speech(bench).files[:2]
    size = f"2 recordings, {resources.measure_duration(bench, files):.0f} s"

    def make_runner(model):
        return partial(bench.time_command, f"verify {' '.join(files)} --model {model}")

    models = "neural", "bundled"
    *timings, peer_timing = time_interleaved(
        bench, *map(make_runner, models), _make_sherpa_runner(bench, files)
    )
    for model, timing in zip(models, timings, strict=True):
        work = f"`verify` from a cold start, {model}"
        yield make_row(work, size, timing, "sherpa-onnx", peer_timing, 1)


def time_extract(bench):
    data = resources.prepare_speech(bench)
    peer_runner = _make_sherpa_runner(bench, data.files)
    timing, peer_timing = time_interleaved(
        bench, partial(bench.time_command, resources.build_extract_command(bench)), peer_runner
    )
    eers = (
        bench.prepare_input(
            "compute_cosine_eer", vectors=file, data=data.manifest, trials=data.trials
        )
        for file in ("vectors.npz", "sherpa.npz")
    )
    note = "EER {:.2%} / {:.2%}".format(*eers)
    yield make_row(
        "`extract`, neural", data.size, timing, "sherpa-onnx", peer_timing, 2, data.seconds, note
    )


def time_score(bench):
    """Time each model against the Kaldi system for the same audio."""
    paper_model = resources.prepare_paper_model(bench)
    for name, model, rate, feature_options, rank, target in [
        ("bundled", "bundled", 16000, kaldi.VOXCELEB_FEATURES, 200, 2.5),
        ("recipe `superfactors`", paper_model, 8000, kaldi.PAPER_FEATURES, 400, 5),
    ]:
        data = resources.prepare_speech(bench, rate)
        sizes = (64, 25) if bench.quick else (512, rank)
        timing, peer_timing = time_interleaved(
            bench,
            partial(bench.time_command, resources.build_score_command(data, model)),
            kaldi.prepare_pipeline(bench, data, feature_options, *sizes),
        )
        size = f"{data.size} at {rate // 1000} kHz, {data.pairs:,} trials"
        yield make_row(
            f"WAV files to scores, {name}", size, timing, "Kaldi", peer_timing, target, data.seconds
        )


def time_diarize(bench):
    file, length = resources.prepare_conversation(bench)
    peer_timing = bench.time_call("peer_workloads.build_senko_diarize", peer="senko", file=file)
    for model, target in ("neural", 10), ("bundled", 28):
        (timing,) = time_interleaved(
            bench, partial(bench.time_command, resources.build_diarize_command(file, model))
        )
        size, note = f"{length / 60:.0f} minutes", "senko's time leaves out its start-up"
        yield make_row(
            f"`diarize`, {model}", size, timing, "senko", peer_timing, target, length, note
        )


def _compare_function(bench, label, function, peer, target, count, unit, **sizes):
    """Time `workloads.build_FUNCTION` against `peer_workloads.build_PEER_FUNCTION`."""
    count //= 8 if bench.quick else 1
    timing = bench.time_call(f"workloads.build_{function}", count=count, **sizes)
    peer_timing = bench.time_call(
        f"peer_workloads.build_{peer.lower()}_{function}",
        peer=PEER_ENVIRONMENTS.get(peer),
        count=count,
        **sizes,
    )
    size = f"{count:,} {unit}" + f", model {' x '.join(map(str, sizes.values()))}" * bool(sizes)
    return make_row(label, size, timing, peer, peer_timing, target)


def time_iterations(bench):
    """Time the training iterations against the toolkits that implement them."""
    compare = partial(_compare_function, bench, gaussians=32 if bench.quick else 512, width=24)
    yield compare("UBM iteration", "ubm_iteration", "sklearn", 4, 128, "x 8 s")
    yield compare("V iteration", "em_iteration", "SIDEKIT", 20, 320, "speakers", rank=300)
    yield compare("U iteration", "em_iteration", "bob", 20, 200, "recordings", rank=100)


def time_metrics(bench):
    yield _compare_function(
        bench, "EER, minDCF, Cllr, minCllr", "metrics", "llreval", 3, 10**7, "scores"
    )


def time_training(bench):
    data, timing = resources.prepare_training_data(bench), resources.time_paper_training(bench, 1)
    decoding = bench.time_call("workloads.build_decoding", name="decoded", data=data, rate=16000)
    kaldi_timing = kaldi.time_training(bench, "decoded", *((32, 10) if bench.quick else (512, 200)))
    peer_timing = replace(kaldi_timing, seconds=decoding.seconds + kaldi_timing.seconds)
    yield make_row(
        "Training, decoding included",
        resources.describe_training_data(bench),
        timing,
        "Kaldi",
        peer_timing,
        10,
    )
