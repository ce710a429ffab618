"""Kaldi data directories."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from superfactor.data import Recording
from superfactor.diagnostics import warn
from superfactor.errors import InvalidInputError, UnreadableAudioError, format_names
from superfactor.io.archives import list_base_directories, read_keyed_lines, read_script
from superfactor.io.audio.channels import parse_channel
from superfactor.io.manifests.commands import resolve_command
from superfactor.io.paths import format_path, locate_file, translate_read_errors
from superfactor.io.text import parse_seconds

#: Tables of one label for each utterance, and the column that each becomes.
LABEL_TABLES = {"utt2spk": "speaker", "utt2gender": "gender", "utt2lang": "language"}
TABLES = ("wav.scp", "feats.scp", "segments", "spk2utt", "spk2gender", *LABEL_TABLES)


@dataclass(frozen=True)
class ArchivedWav:
    """A WAV file at a byte offset in an archive."""

    path: Path
    offset: int

    def open(self) -> bytes:
        with translate_read_errors(self.path, UnreadableAudioError), self.path.open("rb") as file:
            file.seek(self.offset)
            head = file.read(8)
            declared_size = int.from_bytes(head[4:], "little")
            return head + file.read(min(declared_size, self.path.stat().st_size))


def find_utterance_table(path: Path) -> Path | None:
    """Return the utterance table if `path` is Kaldi data. Audio takes priority over features."""
    if path.is_dir():
        tables = (path / name for name in ("wav.scp", "feats.scp", "utt2spk"))
        return next((table for table in tables if table.is_file()), None)
    return path if path.suffix.lower() == ".scp" or path.name == "utt2spk" else None


def read_recordings(table: Path, allow_commands: bool) -> list[Recording]:
    if table.name == "utt2spk":
        recordings = [Recording(key) for _, key, _ in read_keyed_lines(table)]
    elif table.name.startswith("feats"):
        recordings = [Recording(key, entry) for key, entry in read_script(table)]
    else:
        recordings = list(_read_wav_scp(table, allow_commands))
        if (segments := table.with_name("segments")).is_file():
            recordings = list(_read_segments(segments, recordings))
    return list(_attach_labels(recordings, table.parent))


def _read_wav_scp(table: Path, allow_commands: bool) -> Iterator[Recording]:
    directories = list_base_directories(table)
    for location, key, value in read_keyed_lines(table):
        if value.endswith("|"):
            yield Recording(
                key, *resolve_command(value[:-1].strip(), directories, allow_commands, location)
            )
        elif match := re.fullmatch(r"(.+\.ark):(\d+)", value):
            yield Recording(key, ArchivedWav(locate_file(match[1], *directories), int(match[2])))
        else:
            yield Recording(key, locate_file(value, *directories))


def _read_segments(table: Path, files: list[Recording]) -> Iterator[Recording]:
    files_by_id: dict[str, Recording] = {}
    for file in files:
        if files_by_id.setdefault(file.id, file) is not file:
            raise InvalidInputError(
                f"The wav.scp beside {table} repeats {file.id!r}. Keep one line."
            )
    for location, key, value in read_keyed_lines(table):
        fields = value.split()
        if len(fields) not in (3, 4):
            raise InvalidInputError(
                f"{location} is not a segment. Write: utterance recording start end"
            )
        if fields[0] not in files_by_id:
            raise InvalidInputError(
                f"{location}: wav.scp has no recording {fields[0]!r}. "
                "Add it, or remove the segment."
            )
        file = files_by_id[fields[0]]
        # A command that selects a channel prints only that one, so it overrides the segment's.
        segment_channel = parse_channel(fields[3], location) if len(fields) == 4 else None
        yield Recording(
            key,
            file.source,
            segment_channel if file.channel is None else file.channel,
            parse_seconds(fields[1], location),
            None if re.fullmatch(r"-1(\.0*)?", fields[2]) else parse_seconds(fields[2], location),
            {"session": file.id},
        )


def _attach_labels(recordings: list[Recording], directory: Path) -> Iterator[Recording]:
    columns = {column: _read_mapping(directory / name) for name, column in LABEL_TABLES.items()}
    speakers = columns["speaker"] = columns["speaker"] or {
        utterance: speaker
        for speaker, utterances in _read_mapping(directory / "spk2utt").items()
        for utterance in utterances.split()
    }
    genders = _read_mapping(directory / "spk2gender")
    columns["gender"] |= {key: genders[name] for key, name in speakers.items() if name in genders}
    if missing := sorted(speakers.keys() - {recording.id for recording in recordings}):
        warn(f"{format_path(directory)} gives a speaker but no audio for {format_names(missing)}.")
    for recording in recordings:
        labels = {
            name: column[recording.id] for name, column in columns.items() if recording.id in column
        }
        yield replace(recording, labels={**labels, **recording.labels})


def _read_mapping(table: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for location, key, value in read_keyed_lines(table) if table.is_file() else ():
        if values.setdefault(key, value) != value:
            raise InvalidInputError(f"{location} gives {key!r} a second value. Keep one line.")
    return values
