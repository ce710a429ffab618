"""Time Superfactor beside the other toolkits, and print the results as Markdown."""

import argparse
import os
import platform
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import capacity, commands, comparisons
from benchmarks.tables import TablePrinter
from benchmarks.timing import BenchmarkError, BenchmarkRunner

DEFAULT_STAGES = {
    "verify": comparisons.time_verify,
    "extract": comparisons.time_extract,
    "diarize": comparisons.time_diarize,
    "score": comparisons.time_score,
    "iterations": comparisons.time_iterations,
    "metrics": comparisons.time_metrics,
    "cores": capacity.time_cores,
    "train": capacity.time_train,
    "identify": capacity.time_identify,
    "commands": commands.time_small_inputs,
}
LONG_STAGES = {
    "training": comparisons.time_training,
    "scaling": capacity.time_scaling,
    "trials": capacity.time_trials,
    "large-commands": commands.time_large_inputs,
}
STAGES = DEFAULT_STAGES | LONG_STAGES

NOTES = "A ratio beside a peer is its time over ours, on one core. docs/speed.md gives the method."


def resolve_path(text):
    return Path(text).resolve(strict=True)


def read_options():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    stage_help = (
        f"by default {', '.join(DEFAULT_STAGES)}; only when named, {', '.join(LONG_STAGES)}"
    )
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=stage_help)
    parser.add_argument("--quick", action="store_true", help="small inputs, as a smoke test")
    parser.add_argument("--cpu-time", action="store_true", help="CPU time, for a busy machine")
    # Conjugate gradients need twice the iterations on synthetic voices, so speech is more
    # realistic.
    parser.add_argument("--speech", type=resolve_path, help="the directory of `read` and `train`")
    parser.add_argument(
        "--papers-model", type=resolve_path, help="a model of recipe `superfactors`"
    )
    try:
        options = vars(parser.parse_args())
    except FileNotFoundError as error:
        parser.error(f"{error.filename} does not exist")
    if unknown := set(options["stages"]) - set(STAGES):
        parser.error(f"no stage is called {', '.join(unknown)}. They are: {stage_help}")
    if sys.platform != "linux":
        parser.error("setting CPU affinity requires Linux")
    return options.pop("stages") or DEFAULT_STAGES, options


def describe_hardware(bench):
    processor = platform.machine()
    with suppress(IndexError):
        cpu_info = Path("/proc/cpuinfo").read_text().split("model name")[1]
        processor = cpu_info.splitlines()[0].strip(": \t")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{processor}, {len(os.sched_getaffinity(0))} cores, {memory / 1e9:.0f} GB, Python "
        f"{platform.python_version()}. One core multiplies float32 matrices at "
        f"{comparisons.measure_flops(bench) / 1e9:.0f} GFLOP/s. Times are "
        f"{'CPU time' if bench.cpu_time else 'by the clock'}."
        + " The inputs are reduced, so the targets do not apply."
        * bench.quick
    )


def main():
    names, options = read_options()
    tables, failed = TablePrinter(), False
    with tempfile.TemporaryDirectory(prefix="superfactor-benchmark-") as directory:
        bench = BenchmarkRunner(Path(directory), **options)
        print(f"{describe_hardware(bench)}\n\n{NOTES}", flush=True)
        for name in names:
            start = time.perf_counter()
            try:
                for row in STAGES[name](bench):
                    tables.print_row(row)
            except BenchmarkError as error:
                failed = True
                print(f"Failed in stage {name}: {error}", file=sys.stderr)
            print(f"Stage {name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
