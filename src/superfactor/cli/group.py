"""`superfactor group`."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from superfactor.cli.options import Channel, CoreCount, Force, Json, ModelName, OptionalOutput
from superfactor.cli.results import (
    Destination,
    check_record_extension,
    collect_inputs,
    describe_populations,
)
from superfactor.cli.terminal import offer_download, print_result
from superfactor.io.outputs import FileFormat
from superfactor.report.text import format_count, format_time

if TYPE_CHECKING:
    from superfactor.tasks.grouping import Grouping

GROUPS = FileFormat("a list of groups")
COLUMNS = (
    "path",
    "speaker",
    "model",
    "seconds",
    "start",
    "end",
    "channel",
    "id",
    "problem",
    "population",
)


def group_recordings(
    *files: str,
    output: OptionalOutput = None,
    json: Json = False,
    model: ModelName = None,
    channel: Channel = None,
    jobs: CoreCount = None,
    force: Force = False,
) -> int:
    """Sort recordings by their voices, with nobody enrolled.

    Parameters
    ----------
    files
        Audio files or directories. A file with several speakers is in several groups.
    output
        Write .csv, with a row for each speaker of each file, or .json.
    """
    from superfactor.tasks import grouping

    recordings = collect_inputs(files, channel)
    destination = Destination(GROUPS, output, json, force).check_paths(recordings, model)
    check_record_extension(output)
    offer_download(model, json=json)
    result = grouping.group(recordings, model=model, jobs=jobs)
    document, file_order = asdict(result), {item.id: index for index, item in enumerate(recordings)}
    records = sorted(_list_records(result), key=lambda record: file_order[record["path"]])
    destination.write_records(document, COLUMNS, records)
    lines = (
        f"{item.speaker:6} {format_time(item.seconds):>9}  {item.file}"
        for item in sorted(result.appearances, key=lambda item: (len(item.speaker), item.speaker))
    )
    summary = [_format_summary(result), *describe_populations(result.population)]
    errors = list(result.problems.values())
    return destination.print_results(document, [*lines, *summary], summary, errors, print_result)


def _list_records(result: Grouping) -> list[dict[str, Any]]:
    """Return a record for each speaker of each file, and for each failure.

    In a file with several speakers, each has an id and their longest turn, as a manifest needs.
    """
    speaker_counts = Counter(item.file for item in result.appearances)
    records: list[dict[str, Any]] = []
    for item in result.appearances:
        record = {"path": item.file, "speaker": item.speaker, "seconds": item.seconds}
        if speaker_counts[item.file] > 1:
            longest_turn = max(item.turns, key=lambda turn: turn.seconds)
            record |= asdict(longest_turn) | {"id": f"{item.file}#{item.speaker}"}
        records.append(record)
    records += ({"path": file, "problem": message} for file, message in result.problems.items())
    common = {"model": result.model, "population": result.population}
    return [{"id": record["path"]} | common | record for record in records]


def _format_summary(result: Grouping) -> str:
    singleton_count = sum(len(files) == 1 for files in result.groups)
    return (
        f"{format_count(len(result.groups), 'voice')} in "
        f"{format_count(len(result.speakers), 'recording')}, "
        f"{singleton_count:,} of them in only one recording. Model: {result.model}."
    )
