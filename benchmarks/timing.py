"""Timing workloads in new processes.

This process imports nothing large, since a child's peak memory starts at its parent's.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks import peers

#: These would restrict OpenBLAS to slower kernels, or recompile bytecode at every start.
SLOWDOWN_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
#: The limits of `time_interleaved`. No round starts after the time budget.
MAX_ROUNDS, TIME_BUDGET_SECONDS = 9, 25


class BenchmarkError(Exception):
    """One measurement failed. The other stages continue."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    #: The peak resident size of the largest process, in bytes.
    memory: int
    #: Wall-clock seconds, even if `seconds` is CPU time.
    elapsed: float


@dataclass(frozen=True)
class BenchmarkRunner:
    """The options of a benchmark run, and its working directory."""

    directory: Path
    quick: bool
    cpu_time: bool
    speech: Path | None
    papers_model: Path | None

    def time_process(self, command, cores=1, **variables):
        """Time `command` from start to exit, pinned to `cores` cores and with an empty cache."""
        cpu_ids = sorted(os.sched_getaffinity(0))[-cores:]
        if len(cpu_ids) < cores:
            raise BenchmarkError(f"this needs {cores} cores")
        cache = self.directory / "cache"
        shutil.rmtree(cache, ignore_errors=True)
        environment = {
            key: os.environ[key]
            for key in os.environ.keys() - {*SLOWDOWN_VARIABLES, *THREAD_VARIABLES}
        }
        path = os.pathsep.join(map(str, [peers.CHECKOUT, peers.CHECKOUT / "src"]))
        environment |= {"XDG_CACHE_HOME": str(cache), "PYTHONPATH": path, **variables}
        if cores == 1:
            environment |= dict.fromkeys(THREAD_VARIABLES, "1")
        with tempfile.TemporaryFile() as log:
            start = time.perf_counter()
            child = subprocess.Popen(
                command,
                cwd=self.directory,
                env=environment,
                stdout=log,
                stderr=log,
                preexec_fn=partial(os.sched_setaffinity, 0, cpu_ids),
            )
            _, status, usage = os.wait4(child.pid, 0)
            elapsed = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
            if child.returncode:
                log.seek(0)
                log_tail = log.read()[-1500:].decode(errors="replace")
                command_line = " ".join(map(str, command))[:300]
                raise BenchmarkError(f"{command_line} gave {child.returncode}:\n{log_tail}")
        seconds = usage.ru_utime + usage.ru_stime if self.cpu_time else elapsed
        return Timing(seconds, usage.ru_maxrss * 1024, elapsed)

    def time_command(self, command_line, cores=1, **variables):
        """Time the Superfactor command `command_line`."""
        command = [sys.executable, "-m", "superfactor", *shlex.split(command_line)]
        return self.time_process(command, cores, **variables)

    def time_call(self, function, *, peer=None, **arguments):
        """Time the callable that `module.function` returns, excluding imports and set-up."""
        python = require_peer(peer) / "python" if peer else sys.executable
        request = json.dumps([function, arguments, self.cpu_time])
        timing = self.time_process([python, "-m", "benchmarks.worker", request])
        return replace(timing, seconds=self._read_result())

    def prepare_input(self, function, **arguments):
        """Call `inputs.function` in a subprocess, and return its result."""
        call = f"json.dump(inputs.{function}(**{arguments!r}), open('result.json', 'w'))"
        self.time_process(
            [sys.executable, "-c", f"import json; from benchmarks import inputs; {call}"]
        )
        return self._read_result()

    def _read_result(self):
        return json.loads((self.directory / "result.json").read_text())

    def time_script(self, peer, script):
        """Time a script of a peer's programs. They share one core."""
        return self.time_process(
            ["bash", "-euo", "pipefail", "-c", f'PATH="$0:$PATH"\n{script}', require_peer(peer)]
        )


def time_interleaved(bench, *runners):
    """Return each runner's best timing. They alternate, so each has the same run count and load."""
    rounds, start = [], time.perf_counter()
    while (
        len(rounds) < (1 if bench.quick else MAX_ROUNDS)
        and time.perf_counter() - start < TIME_BUDGET_SECONDS
    ):
        rounds.append([run() for run in runners])
    return [
        min(timings, key=lambda timing: timing.seconds) for timings in zip(*rounds, strict=True)
    ]


def require_peer(peer):
    """Return the directory of the executables of `peer`, installing it if necessary."""
    if not peers.install_peer(peer):
        raise BenchmarkError(f"{peer} could not be installed")
    return peers.get_executable(peer).parent
