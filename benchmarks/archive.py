"""The figures of docs/archive.md, as Markdown. Times are CPU time, on one thread.

    python -m benchmarks.archive SPEECH HARPER_VALLEY [--model MODEL] [STAGE...]

SPEECH holds `read`. HARPER_VALLEY is a clone of cricketclub/gridspace-stanford-harper-valley.
"""

import argparse
import itertools
import logging
import re
import shutil
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

import superfactor as sf
from benchmarks import archive_inputs as inputs
from benchmarks.tables import TablePrinter
from benchmarks.timing import BenchmarkRunner
from superfactor.tasks.archive import analysis

#: The settings of linking were chosen on the first 350 calls, and on conversations of seed 1.
CALLS = {"telephone calls, used in tuning": slice(150, 350), "other calls": slice(350, None)}
SEED = 2
SPEAKER_COUNTS = 10_000, 100_000
FILE_COUNT = 10_000
#: Runs a command and saves its own peak memory. `getrusage` would start from this process's.
REPORT_MEMORY = """
import pathlib, sys, superfactor.cli
status = superfactor.cli.run_program()
pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text())
sys.exit(status)
"""


def reuse_analyses():
    """Return a context in which each file is analysed once, however many archives index it."""
    return mock.patch("superfactor.tasks.archive.indexing.analyze_file", _analyze_once)


_analyze_once = cache(analysis.analyze_file)


def measure_pairs(archive, speakers):
    """Return the precision, recall and F of the pairs of files that share one of `speakers`."""
    linked = {Path(file).name: set() for file in speakers}
    for appearance in archive.list_appearances():
        linked[Path(appearance.file).name].add(appearance.speaker_id)
    actual, expected = (
        np.array([bool(first & second) for first, second in itertools.combinations(sets, 2)])
        for sets in (linked.values(), speakers.values())
    )
    precision, recall = expected[actual].mean(), actual[expected].mean()
    return precision, recall, 2 * precision * recall / (precision + recall)


def index_batches(files, batch_size, model):
    archive = sf.Archive(":memory:", model)
    for batch in itertools.batched(files, batch_size, strict=False):
        archive.index(batch, jobs=1)
    return archive


def measure_linking(name, speakers, model):
    """Return a row for one batch, with the range of F over other orders and batch sizes."""
    files, rng = list(speakers), np.random.default_rng(0)
    with reuse_analyses():
        archive = index_batches(files, len(files), model)
        orders = [(files[::-1], 1), *((rng.permutation(files).tolist(), n) for n in (1, 10, 1000))]
        scores = [measure_pairs(index_batches(*order, model), speakers)[2] for order in orders]
    precision, recall, score = measure_pairs(archive, speakers)
    summary = archive.get_summary()
    return {
        "Recordings": f"{len(files)} {name}",
        "People": len(set().union(*speakers.values())),
        "Speakers": summary.speaker_count,
        "Suggestions": summary.suggestion_count,
        "Precision": f"{precision:.3f}",
        "Recall": f"{recall:.3f}",
        "F in five orders": f"{min(score, *scores):.3f} to {max(score, *scores):.3f}",
    }


def measure_calls(options, directory):
    for name, rows in CALLS.items():
        speakers = inputs.write_calls(options.harper_valley, directory / "calls", rows)
        yield measure_linking(name, speakers, options.model)


def measure_conversations(options, directory):
    speakers = inputs.write_conversations(options.speech, directory / "conversations", SEED)
    yield measure_linking("conversations", speakers, options.model)


def time_call(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def create_runner(directory):
    return BenchmarkRunner(directory, quick=False, cpu_time=True, speech=None, papers_model=None)


def measure_speed(options, directory):
    inputs.write_calls(options.harper_valley, directory / "speed", slice(30))
    for command in "diarize speed -o speed.rttm", "index speed.db speed":
        timing = create_runner(directory).time_command(f"{command} --model {options.model}")
        yield {"30 calls": f"`{command.split()[0]}`", "Seconds": f"{timing.seconds:.1f}"}


def measure_reindexing(options, directory):
    """Time a run over unchanged files. They are distinct but tiny, since none is read."""
    rng = np.random.default_rng(0)
    for index in range(FILE_COUNT):
        (parent := directory / f"many/{index // 100}").mkdir(parents=True, exist_ok=True)
        soundfile.write(parent / f"{index}.wav", rng.uniform(-1e-3, 1e-3, 800), 8000)
    inputs.write_synthetic_archive(
        directory / "many.db",
        embed_template(options),
        2 * FILE_COUNT,
        options.model,
        sorted((directory / "many").rglob("*.wav")),
    )
    timing = create_runner(directory).time_command("index many.db many")
    yield {"Unchanged files": f"{FILE_COUNT:,}", "Seconds for `index`": f"{timing.seconds:.2f}"}


def list_utterances(options):
    return sorted((options.speech / "read").rglob("*.opus"))


def embed_template(options):
    return sf.load(options.model).embed(list_utterances(options)[0])


def measure_scale(options, directory):
    runner, template = create_runner(directory), embed_template(options)
    known, first, second, third = (
        Path(shutil.copy(path, directory)) for path in list_utterances(options)[:4]
    )
    for count in SPEAKER_COUNTS:
        path = directory / f"{count}.db"
        inputs.write_synthetic_archive(path, template, count, options.model)
        archive = sf.Archive(path)
        archive.index(first, jobs=1)
        if not archive.find(template):
            raise RuntimeError(f"find missed the speaker of {first} in {path}")
        warm = min(time_call(archive.find, template) for _ in range(5))
        analysis_seconds = time_call(sf.analyze_recording, second, model=options.model, jobs=1)
        added = time_call(archive.index, second, jobs=1) - analysis_seconds
        cold = runner.time_process([sys.executable, "-c", REPORT_MEMORY, "find", known, path])
        status = (directory / "status").read_text()
        megabytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6
        diarize = runner.time_command(f"diarize {third} --model {options.model}")
        cold_added = runner.time_command(f"index {path} {third}").seconds - diarize.seconds
        yield {
            "Speakers": f"{count:,}",
            "File": f"{path.stat().st_size / 1e6:.0f} MB",
            "`find`, open": f"{warm:.3f} s",
            "`find`, cold": f"{cold.seconds:.2f} s, {megabytes:.0f} MB",
            "Adding one, open": f"{added:.2f} s",
            "Adding one, cold": f"{cold_added:.2f} s",
        }


STAGES = {
    "calls": measure_calls,
    "conversations": measure_conversations,
    "speed": measure_speed,
    "reindexing": measure_reindexing,
    "scale": measure_scale,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=lambda path: Path(path).absolute())
    parser.add_argument("harper_valley", type=Path)
    parser.add_argument("stages", nargs="*", choices=STAGES)
    parser.add_argument("--model", default="neural")
    options, table = parser.parse_intermixed_args(), TablePrinter()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        for stage in options.stages or STAGES:
            for row in STAGES[stage](options, Path(directory)):
                table.print_row(row)


if __name__ == "__main__":
    main()
