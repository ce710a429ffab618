"""Superfactor's scaling with cores, gallery size, training data and trial count."""

from functools import partial

from benchmarks import resources
from benchmarks.tables import format_megabytes, format_seconds
from benchmarks.timing import time_interleaved


def make_row(label, size, cores, timing, result="", target=""):
    return {
        "Work": label,
        "Input": size,
        "Cores": cores,
        "Time": format_seconds(timing),
        "Peak memory": format_megabytes(timing),
        "Ratio": result,
        "Target": target,
    }


def time_cores(bench):
    """Compare one core with two. With two, only Superfactor limits the BLAS threads."""
    file, length = resources.prepare_conversation(bench, 60)
    data, duration = resources.prepare_speech(bench), f"{length / 60:.0f} minutes"
    for label, input_size, command_line in [
        ("`score`, bundled", data.size, resources.build_score_command(data, "bundled")),
        ("`find`, bundled", data.size, resources.build_find_command(data, "bundled")),
        ("`extract`, neural", data.size, resources.build_extract_command(bench)),
        ("`diarize`, neural", duration, resources.build_diarize_command(file, "neural")),
        ("`diarize`, bundled", duration, resources.build_diarize_command(file, "bundled")),
    ]:
        one_core, two_cores = time_interleaved(
            bench, *(partial(bench.time_command, command_line, count) for count in (1, 2))
        )
        speedup = f"{one_core.elapsed / two_cores.elapsed:.2f} x as fast as one core, by the clock"
        yield make_row(label, input_size, 2, two_cores, speedup, "1.7 x")


def time_train(bench):
    timing = resources.time_paper_training(bench, 2)
    yield make_row(
        "`train`, recipe `superfactors`", resources.describe_training_data(bench), 2, timing
    )


def time_identify(bench):
    file = resources.prepare_speech(bench).files[1]
    for model, full_count in ("neural", 100_000), ("bundled", 10_000):
        speaker_count = 1000 if bench.quick else full_count
        gallery = resources.prepare_gallery(bench, speaker_count, model)
        timing = bench.time_call("workloads.build_identify", gallery=gallery, file=file)
        label, size = f"`identify` in an open gallery, {model}", f"{speaker_count:,} people"
        yield make_row(label, size, 1, timing, target="under 0.2 s")


def time_scaling(bench):
    name, baseline = (
        resources.describe_training_data(bench),
        resources.time_replicated_training(bench, 1),
    )
    yield make_row("`train`", name, 2, baseline)
    timing = resources.time_replicated_training(bench, 10)
    growth = f"{timing.seconds / baseline.seconds:.1f} x the time"
    yield make_row("`train`", f"10 x {name}", 2, timing, growth, "linear, under 4 GB")


def time_trials(bench):
    recordings, count = (120, 14_400) if bench.quick else (10_000, 50_000_000)
    data = resources.get_manifest_path(resources.prepare_synthetic(bench, recordings, 3))
    bench.prepare_input("write_all_pairs", path="long-trials.txt", data=data, count=count)
    size = f"{recordings:,} x 3 s, {count:,} trials"
    for line in (
        f"score {data} long-trials.txt -o long.txt --model bundled",
        "eval long.txt long-trials.txt",
    ):
        yield make_row(
            f"`{line.split()[0]}`", size, 2, bench.time_command(line, 2), target="under 8 GB"
        )
