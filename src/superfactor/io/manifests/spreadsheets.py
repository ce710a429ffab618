"""Manifests in CSV or TSV, as spreadsheet programs save them."""

import csv
import os
import re
from pathlib import Path

from superfactor.data import Manifest, Recording
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, format_names
from superfactor.io import text
from superfactor.io.audio.channels import format_channel, parse_channel, split_channel_suffix
from superfactor.io.escaping import escape_formula
from superfactor.io.headers import find_header, parse_rows
from superfactor.io.paths import PathLike, locate_file

ALIASES = {
    "id": "utteranceid uttid utt recordingid",
    "path": "filepath audiopath wavpath audiofile file filename wav audio",
    "speaker": "speakerid spkid spk subjectid clientid",
    "gender": "sex",
    "session": "sessionid",
    "channel": "side",
    "start": "starts starttime",
    "end": "ends endtime",
}
STRUCTURAL_COLUMNS = ("id", "path", "channel", "start", "end")
#: These columns mark a file that `identify`, `group` or `find` wrote.
RESULT_COLUMNS = {"path", "model", "problem"}


def read_recordings(path: Path) -> list[Recording]:
    lines = text.read_text(path).split("\n")
    if not (header := find_header(path, lines, ALIASES, {"id", "path"})):
        raise InvalidInputError(
            f"{path} has no header with a 'path' or 'id' column. "
            "Begin it with a line such as: id,path,speaker"
        )
    directories, rows = [path.absolute().parent], list(parse_rows(path, lines, header))
    if RESULT_COLUMNS.issubset(header.names):
        # A command wrote the paths as they were given to it, from its working directory.
        directories.append(Path.cwd())
        rows = _remove_failures(path, rows)
    else:
        _reject_ambiguous_numbers(path, [row for _, row in rows])
    return [_parse_row(row, directories, location) for location, row in rows]


def _remove_failures(
    path: Path, rows: list[tuple[str, dict[str, str]]]
) -> list[tuple[str, dict[str, str]]]:
    """Return `rows` without those that have a problem and no speaker, and warn of them."""
    failures = {
        location: row.get("path", "")
        for location, row in rows
        if "problem" in row and "speaker" not in row
    }
    if failures:
        warn(
            f"{path} gives a problem and no speaker for {format_names(list(failures.values()))}, "
            "so those rows are left out."
        )
    return [(location, row) for location, row in rows if location not in failures]


def _reject_ambiguous_numbers(path: Path, rows: list[dict[str, str]]) -> None:
    if {row["channel"] for row in rows if "channel" in row} == {"1", "2"}:
        raise InvalidInputError(
            f"{path} has channels 1 and 2, but channels count from 0. Write A and B for the "
            "first two, or B and C for the second and third."
        )
    times = [row[name] for row in rows for name in ("start", "end") if name in row]
    for separator, other_separator in (",.", ".,"):
        grouped = [time for time in times if re.fullmatch(rf"[1-9]\d?[{separator}]\d{{3}}", time)]
        only_grouped = 0 < len(grouped) == sum(separator in time for time in times)
        if only_grouped and any(other_separator in time for time in times):
            raise InvalidInputError(
                f"{path}: the {separator!r} in the time {grouped[0]!r} may mark decimals or "
                "thousands. Write all times with one decimal mark and no grouping."
            )


def _parse_row(row: dict[str, str], directories: list[Path], location: str) -> Recording:
    name = row.get("id") or row.get("path")
    if not name:
        raise InvalidInputError(
            f"{location} has neither an id nor a path. Fill it in or remove it."
        )
    file, path_channel = split_channel_suffix(row.get("path", ""))
    channel = parse_channel(row.get("channel"), location)
    if None not in (path_channel, channel) and path_channel != channel:
        raise InvalidInputError(
            f"{location}: the path and the channel select different channels. Keep one."
        )
    start = text.parse_seconds(row["start"], location) if "start" in row else None
    end = None if row.get("end", "-1") == "-1" else text.parse_seconds(row["end"], location)
    if end is not None and end <= (start or 0):
        raise InvalidInputError(
            f"{location} ends at {end:g} s, which is not after its start. "
            "'end' is a time in the file, not a duration."
        )
    labels = {column: cell for column, cell in row.items() if column not in STRUCTURAL_COLUMNS}
    source = locate_file(file, *directories) if file else None
    return Recording(
        name, source, channel if path_channel is None else path_channel, start, end, labels
    )


def write_manifest(manifest: Manifest, path: PathLike) -> None:
    """Write tab-separated rows, with paths relative to the new file."""
    directory = Path(path).absolute().parent.resolve()
    rows = [_format_row(recording, directory) for recording in manifest]
    used_columns = [
        name for name in STRUCTURAL_COLUMNS if name == "id" or any(row[name] for row in rows)
    ]
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        columns = used_columns + manifest.columns
        writer = csv.DictWriter(
            file, columns, extrasaction="ignore", delimiter="\t", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows({name: escape_formula(row[name]) for name in row} for row in rows)


def _format_row(recording: Recording, directory: Path) -> dict[str, str]:
    """Return the cells for `recording`. The path is empty if its source is not a file."""
    source, file = recording.source, ""
    if isinstance(source, Path):
        # Resolve both directories, because ".." does not lead back through a symbolic link.
        resolved = source.parent.resolve() / source.name
        same_drive = resolved.drive == directory.drive
        file = Path(os.path.relpath(resolved, directory) if same_drive else resolved).as_posix()
    return {
        **recording.labels,
        "id": recording.id,
        "path": file,
        "channel": "" if recording.channel is None else format_channel(recording.channel),
        "start": "" if recording.start is None else str(recording.start),
        "end": "" if recording.end is None else str(recording.end),
    }
