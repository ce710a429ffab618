"""Lhotse's JSON or JSON lines: recordings with their supervisions, or cuts."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from superfactor.data import Recording, Source
from superfactor.errors import InvalidInputError
from superfactor.io.archives import list_base_directories
from superfactor.io.manifests.commands import resolve_command
from superfactor.io.paths import locate_file
from superfactor.io.text import read_numbered_lines, read_text

type Item = dict[str, Any]
JSONL_SUFFIXES, JSON_SUFFIXES = (".jsonl", ".jsonl.gz"), (".json", ".json.gz")


def find_manifest_files(path: Path) -> list[Path]:
    """Return the Lhotse files to read for `path`. Either file of a pair implies the other."""
    if path.is_dir():
        # A directory of audio may contain another program's recordings.json.
        suffixes = (
            JSONL_SUFFIXES + JSON_SUFFIXES
            if any(path.glob("*supervisions*.json*"))
            else JSONL_SUFFIXES
        )
        files = sorted(file for file in path.iterdir() if file.name.lower().endswith(suffixes))
        pairs = [file for file in files if "recordings" in file.name or "supervisions" in file.name]
        return pairs or [file for file in files if "cuts" in file.name]
    if not path.name.lower().endswith(JSONL_SUFFIXES + JSON_SUFFIXES):
        return []
    swaps = (("recordings", "supervisions"), ("supervisions", "recordings"))
    counterparts = (path.with_name(path.name.replace(*swap)) for swap in swaps)
    return [
        path,
        *(
            counterpart
            for counterpart in counterparts
            if counterpart != path and counterpart.is_file()
        ),
    ]


def read_recordings(paths: list[Path], allow_commands: bool) -> Iterator[Recording]:
    directories, location = list_base_directories(paths[0]), str(paths[0])
    files: list[tuple[str, Item]] = []
    segments: list[tuple[str, Item]] = []
    try:
        for path in paths:
            is_array = path.name.lower().endswith(JSON_SUFFIXES)
            for location, text in (
                [(str(path), read_text(path))] if is_array else read_numbered_lines(path)
            ):
                for item in parsed if isinstance(parsed := json.loads(text), list) else [parsed]:
                    (files if "sources" in item else segments).append((location, item))
        files_by_id = {item["id"]: item for _, item in files}
        cut_counts = Counter(
            supervision["id"] for _, cut in segments for supervision in cut.get("supervisions", [])
        )
        for location, item in segments or files:
            for supervision, file in _list_supervisions(item, files_by_id, cut_counts, location):
                yield _build_recording(supervision, file, directories, allow_commands, location)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidInputError(
            f"{location} is not a Lhotse recording, supervision or plain cut "
            f"({type(error).__name__}: {error}). Export recordings and supervisions from Lhotse."
        ) from error


def _list_supervisions(
    item: Item, files_by_id: dict[str, Item], cut_counts: Counter[str], location: str
) -> list[tuple[Item, Item]]:
    """Return each supervision in `item`, with its recording."""
    if "sources" in item:
        return [({"id": item["id"]}, item)]
    if "recording" in item:
        clipped = [
            _clip_to_cut(supervision, item, cut_counts[supervision["id"]] > 1)
            for supervision in item.get("supervisions", [])
        ]
        return [(supervision, item["recording"]) for supervision in clipped or [item]]
    if item["recording_id"] not in files_by_id:
        raise InvalidInputError(
            f"{location}: there is no recording {item['recording_id']!r}. Keep the recordings file "
            "beside this one, with 'recordings' in its name in place of 'supervisions'."
        )
    return [(item, files_by_id[item["recording_id"]])]


def _clip_to_cut(supervision: Item, cut: Item, is_shared: bool) -> Item:
    """Return `supervision` with absolute times, clipped to `cut`. Its own are relative to `cut`."""
    start = max(supervision["start"], 0)
    end = min(supervision["start"] + supervision["duration"], cut["duration"])
    name = f"{cut['id']}-{supervision['id']}" if is_shared else supervision["id"]
    return {**supervision, "id": name, "start": cut["start"] + start, "duration": end - start}


def _build_recording(
    supervision: Item, file: Item, directories: list[Path], allow_commands: bool, location: str
) -> Recording:
    if transforms := {step["name"] for step in file.get("transforms") or []} - {"Resample"}:
        raise InvalidInputError(
            f"{location}: the audio has the transforms {', '.join(sorted(transforms))}, which only "
            "Lhotse can apply. Save the changed audio from Lhotse, or use the original manifests."
        )
    requested = supervision.get("channel", [])
    requested = requested if isinstance(requested, list) else [requested]
    sources = [
        entry for entry in file["sources"] if not requested or {*requested} & {*entry["channels"]}
    ]
    if len(sources) != 1:
        raise InvalidInputError(
            f"{location}: {len(sources)} files hold the audio of {supervision['id']!r}. "
            "Give it a supervision with one of its recording's channels."
        )
    source, channel = _resolve_source(sources[0], directories, allow_commands, location)
    if channel is None and len(requested) == 1 and len(sources[0]["channels"]) > 1:
        channel = sources[0]["channels"].index(requested[0])
    recording = Recording(str(supervision["id"]), source, channel)
    if "start" not in supervision:
        return recording
    standard_fields = {name: supervision.get(name) for name in ("speaker", "gender", "language")}
    fields = {"session": file["id"], **(supervision.get("custom") or {}), **standard_fields}
    labels = {name: str(value) for name, value in fields.items() if isinstance(value, str | int)}
    start = float(supervision["start"])
    end = round(start + supervision["duration"], 6)
    return replace(recording, start=max(start, 0.0), end=end, labels=labels)


def _resolve_source(
    entry: Item, directories: list[Path], allow_commands: bool, location: str
) -> tuple[Source, int | None]:
    if entry["type"] == "file":
        return locate_file(entry["source"], *directories), None
    if entry["type"] == "command":
        return resolve_command(entry["source"], directories, allow_commands, location)
    raise InvalidInputError(
        f"{location}: audio of type {entry['type']!r} is not read. Save it to local files first."
    )
