"""The subprocess of `BenchmarkRunner.time_call`. It runs in the workload's environment."""

import importlib
import json
import sys
import time
from pathlib import Path

#: A short workload is repeated for this long, and its best time is reported.
MIN_TOTAL_SECONDS = 1.5


def main(function, arguments, cpu_time):
    module, name = function.split(".")
    workload = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**arguments)
    clock, times = time.process_time if cpu_time else time.perf_counter, []
    while sum(times) < MIN_TOTAL_SECONDS:
        start = clock()
        workload()
        times.append(clock() - start)
    Path("result.json").write_text(json.dumps(min(times)))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
