"""The figures of docs/server.md, as Markdown. Times are wall-clock, so use a quiet machine.

    python -m benchmarks.server [--model MODEL] [--quick] [STAGE...]

Each server listens on a free port of loopback. The clients are threads of this process.
"""

import argparse
import http.client
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import superfactor as sf
from benchmarks import inputs
from benchmarks.tables import TablePrinter
from benchmarks.timing import SLOWDOWN_VARIABLES, BenchmarkError

TOKEN, BOUNDARY = "benchmark", "superfactor-benchmark-boundary"
FILES, FILE_SECONDS = [f"voices/{index}.wav" for index in range(12)], 10
CLIENT_COUNT = 50
#: Seconds after which a request, or a stage that waits for a job, gives up.
TIMEOUT = 600


@cache
def encode_form(**paths):
    """Return a multipart body with the file at each of `paths`."""
    parts = [
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"; '
        f'filename="{Path(path).name}"\r\n\r\n'.encode()
        + Path(path).read_bytes()
        for name, path in paths.items()
    ]
    return b"\r\n".join([*parts, f"--{BOUNDARY}--\r\n".encode()])


@dataclass(frozen=True)
class Client:
    """A minimal client, since it shares the cores with the server."""

    port: int

    def send_request(self, path, **paths):
        """Return the body of the response to a GET or, with files, a POST."""
        headers = {
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": f"multipart/form-data; boundary={BOUNDARY}",
        }
        method, body = ("POST", encode_form(**paths)) if paths else ("GET", None)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT)) as connection:
            connection.request(method, path, body, headers)
            content = (response := connection.getresponse()).read()
        if response.status >= 400:
            raise BenchmarkError(f"{path} gave {response.status}: {content}")
        return content

    def verify_files(self):
        self.send_request("/v1/verify", first=FILES[0], second=FILES[1])

    def measure_throughput(self, client_count, request_count):
        """Return the verifications per second that `client_count` concurrent clients get."""
        with ThreadPoolExecutor(client_count) as pool:
            start = time.perf_counter()
            results = pool.map(lambda _: self.verify_files(), range(request_count))
            return len([*results]) / (time.perf_counter() - start)

    def read_memory(self):
        """Return the server's resident size in megabytes."""
        metrics = self.send_request("/metrics")
        return float(re.search(rb"(?m)^process_resident_memory_bytes (.+)", metrics)[1]) / 1e6

    def start_job(self, file):
        """Upload `file`, and return a function that says whether its job is unfinished."""
        path = f"/v1/jobs/{json.loads(self.send_request('/v1/recordings', file=file))['id']}"
        deadline = time.monotonic() + TIMEOUT

        def is_unfinished():
            if (job := json.loads(self.send_request(path)))["error"] or time.monotonic() > deadline:
                raise BenchmarkError(f"The job failed or timed out: {job}")
            return job["status"] != "succeeded"

        return is_unfinished


@contextmanager
def start_server(options, archive="empty.db", cores=2):
    """Yield the client of a warm server that is pinned to `cores` cores."""
    command = [sys.executable, "-m", "superfactor", "serve", archive, "--model", options.model]
    with subprocess.Popen(
        [*command, "--port=0", "--no-browser", f"--token={TOKEN}"],
        env={key: value for key, value in os.environ.items() if key not in SLOWDOWN_VARIABLES},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]),
    ) as process:
        try:
            output = process.stdout.readline() + process.stdout.readline()
            if not (match := re.search(r":(\d+)/", output)):
                raise BenchmarkError(f"{command} did not start.")
            (client := Client(int(match[1]))).measure_throughput(cores, 2 * cores)
            yield client
        finally:
            process.terminate()


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_alternately(options, *functions):
    """Return the median milliseconds of each of `functions`, after one call to warm up."""
    rounds = [[*map(time_call, functions)] for _ in range(4 if options.quick else 61)]
    return [1000 * median(times) for times in zip(*rounds[1:], strict=True)]


def measure_verify(options):
    verify = partial(sf.verify, *FILES[:2], model=sf.load(options.model), jobs=2)
    with start_server(options) as client:
        library, served = time_alternately(options, verify, client.verify_files)
    yield (
        f"`verify` of two {FILE_SECONDS} s files: library, server",
        f"{library:.0f} ms, {served:.0f} ms ({served / library - 1:+.0%})",
    )


def measure_scaling(options):
    with start_server(options, cores=1) as one_core, start_server(options, "other.db") as two_cores:
        rounds = [
            [
                client.measure_throughput(4, 4 if options.quick else 60)
                for client in (one_core, two_cores)
            ]
            for _ in range(1 if options.quick else 5)
        ]
    single, double = map(median, zip(*rounds, strict=True))
    yield (
        "Verifications a second: one core, two cores",
        f"{single:.1f}, {double:.1f} ({double / single:.2f} times)",
    )


def measure_identify(options):
    count = 200 if options.quick else 100_000
    for path, speaker_count in ("small.db", 10), ("large.db", count):
        inputs.write_gallery(path, FILES[1:11], speaker_count, options.model)
    with start_server(options, "small.db") as small, start_server(options, "large.db") as large:
        few, many = time_alternately(
            options,
            *(partial(item.send_request, "/v1/identify", file=FILES[0]) for item in (small, large)),
        )
    yield (
        f"`identify` among 10 people, and among {count:,}",
        f"{few:.0f} ms, {many:.0f} ms ({many - few:+.0f} ms)",
    )


def measure_memory(options):
    round_count, request_count = (2, CLIENT_COUNT) if options.quick else (5, 4 * CLIENT_COUNT)
    with start_server(options) as client:
        sizes = [client.read_memory()]
        for _ in range(round_count):
            client.measure_throughput(CLIENT_COUNT, request_count)
            sizes.append(client.read_memory())
    yield (
        f"Memory at first, and after each {request_count} requests of {CLIENT_COUNT} clients",
        f"{', '.join(f'{size:.0f}' for size in sizes)} MB",
    )


def measure_search(options):
    minutes, client_count = (1, 2) if options.quick else (30, CLIENT_COUNT)
    Path("voices/0.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nThe ferry is late.\n")
    sf.Archive("search.db", options.model).index("voices")
    inputs.write_conversation("long.wav", FILES * minutes, 60 * minutes)
    with start_server(options, "search.db") as client, ThreadPoolExecutor(client_count) as pool:
        searches = [
            partial(client.send_request, "/v1/search?text=ferry"),
            partial(client.send_request, "/v1/turns/1/matches"),
            partial(client.send_request, "/v1/search", file=FILES[0]),
        ]
        is_finished, rounds = threading.Event(), []

        def verify_until_finished():
            while not is_finished.is_set():
                client.verify_files()

        is_indexing = client.start_job("long.wav")
        futures = [pool.submit(verify_until_finished) for _ in range(client_count)]
        try:
            while not rounds or is_indexing():
                rounds.append([*map(time_call, searches)])
                time.sleep(0.5)
        finally:
            is_finished.set()
        for future in futures:
            future.result()
    for name, times in zip(("words", "a turn", "a file"), zip(*rounds, strict=True), strict=True):
        yield (
            f"Search by {name}, while {minutes} minutes are indexed and {client_count} clients "
            f"verify: median and slowest of {len(times)}",
            f"{1000 * median(times):.0f} ms, {1000 * max(times):.0f} ms",
        )


STAGES = {
    "verify": measure_verify,
    "scaling": measure_scaling,
    "identify": measure_identify,
    "memory": measure_memory,
    "search": measure_search,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", choices=STAGES, help="By default, all.")
    parser.add_argument("--model", default="neural", choices=["neural", "bundled"])
    parser.add_argument("--quick", action="store_true", help="Only check that it runs.")
    options, table = parser.parse_args(), TablePrinter()
    logging.getLogger("superfactor").setLevel(logging.ERROR)  # The galleries repeat their voices.
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        inputs.write_synthetic_corpus("voices", len(FILES), FILE_SECONDS, 16_000)
        for stage in options.stages or STAGES:
            for name, value in STAGES[stage](options):
                table.print_row({"Measurement": name, f"Model `{options.model}`": value})


if __name__ == "__main__":
    main()
