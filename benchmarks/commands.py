"""The other commands, from a cold process on two cores, mostly on synthetic voices."""

import shutil
from functools import cache

from benchmarks import resources
from benchmarks.tables import format_megabytes, format_seconds

#: Each command's arguments. It writes only under `out`.
ARGUMENTS = {
    "download": "--from {network}",
    "verify": "{file} {other} --model {model}",
    "enroll": "out/new Ada {file} --model {model} --force",
    "identify": "{gallery} {file}",
    "find": "{voice} {conversation} --model {model}",
    "group": "{directory} -o out/groups.csv --model {model}",
    "diarize": "{conversation} -o out/turns.TextGrid --report out/page.html --model {model}",
    "index": "out/new.db {directory} --model {model}",
    "speakers": "{archive} -o out/appearances.csv",
    "export": "{archive} {directory}/0.wav -o out/turns.TextGrid",
    "clips": "{archive} 'unknown 1' -o out/clips",
    "case": "--questioned {file} --known {other} --population {data} -o out/case.html "
    "--model {model}",
    "check": "{data} {trials}",
    "extract": "{data} -o out/vectors.npz --model {model}",
    "score": "{data} {trials} -o out/scores.txt --model {model}",
    "eval": "{scores} {trials}",
    "train": "{data} -o out/model.sf",
    "adapt": "{data} -o out/model.sf --model {model}",
    "fuse": "bundled neural --data {data} -o out/model.sf",
    "run": "{data} -o out/run",
    "demo": "-o out/demo",
    "compare": "{data} {trials} -o out/page.html --model bundled",
    "study": "{data} --by take -o out/page.html --model {model}",
}


def time_small_inputs(bench):
    yield from _time_commands(bench, "download", 0, 0)
    yield from _time_commands(bench, "verify enroll identify find diarize", 1000, 600)
    yield from _time_commands(bench, "group index speakers export clips case", 120, 3)
    yield from _time_commands(bench, "check score eval study adapt run", 120, 3)


def time_large_inputs(bench):
    yield from _time_commands(bench, "demo fuse", 120, 3)
    yield from _time_commands(
        bench, "check extract score eval train adapt index speakers", 10_000, 3
    )
    # These score every pair, or use every scorer.
    yield from _time_commands(bench, "group compare study run", 1000, 3)


def _time_commands(bench, commands, count, length):
    """Time `commands` on `count` recordings of `length` seconds, or a gallery of `count`."""
    if bench.quick:
        count, length = min(count, 60), min(length, 10)
    for command in commands.split():
        arguments = ARGUMENTS[command]
        uses_model = any(key in arguments for key in ("{model}", "{gallery}", "{archive}"))
        for model in ("bundled", "neural") if uses_model else ("",):
            command_line = arguments.format(
                **_prepare_inputs(bench, count, length, model, arguments)
            )
            shutil.rmtree(output_directory := bench.directory / "out", ignore_errors=True)
            output_directory.mkdir()
            # Do not modify the user's installation.
            environment = {"XDG_DATA_HOME": str(output_directory)} if command == "download" else {}
            timing = bench.time_command(f"{command} {command_line}", 2, **environment)
            yield {
                "Command": f"`{command}`",
                "Model": model,
                "Input": _describe_size(arguments, count, length),
                "Time": format_seconds(timing),
                "Peak memory": format_megabytes(timing),
            }


def _count_pairs(count):
    return min(count**2, 1_000_000)


@cache
def _prepare_trials(bench, data, count):
    bench.prepare_input(
        "write_all_pairs", path=(path := f"trials{count}.txt"), data=data, count=_count_pairs(count)
    )
    bench.prepare_input("write_random_scores", path=f"scores-{path}", trials=path)
    return path


def _prepare_inputs(bench, count, length, model, arguments):
    """Create only the inputs that `arguments` references."""
    factories = {
        "model": lambda: model,
        "network": lambda: resources.prepare_network(bench),
        "file": lambda: f"{resources.prepare_synthetic(bench, 2, length)}/0.wav",
        "other": lambda: f"{resources.prepare_synthetic(bench, 2, length)}/1.wav",
        "gallery": lambda: resources.prepare_gallery(bench, count, model),
        "voice": lambda: resources.prepare_speech(bench).files[0],
        "conversation": lambda: resources.prepare_conversation(bench)[0],
        "directory": lambda: resources.prepare_synthetic(bench, count, length),
        "archive": lambda: resources.prepare_archive(bench, factories["directory"](), model),
        "data": lambda: resources.get_manifest_path(factories["directory"]()),
        "trials": lambda: _prepare_trials(bench, factories["data"](), count),
        "scores": lambda: f"scores-{factories['trials']()}",
    }
    return {name: factory() for name, factory in factories.items() if f"{{{name}}}" in arguments}


def _describe_size(arguments, count, length):
    sizes = {
        "file": f"{length} s",
        "conversation": "the conversation of `diarize`",
        "directory": f"{count:,} x {length} s",
        "data": f"{count:,} x {length} s",
        "archive": f"archive of {count:,} x {length} s",
        "gallery": f"gallery of {count:,}",
        "trials": f"{_count_pairs(count):,} trials",
    }
    return ", ".join(size for name, size in sizes.items() if f"{{{name}}} " in f"{arguments} ")
