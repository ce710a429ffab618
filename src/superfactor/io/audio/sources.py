"""Audio sources: files, pipes, shell commands and arrays."""

import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Features, Floats, Manifest, Recording
from superfactor.errors import (
    InvalidArgumentError,
    InvalidInputError,
    LimitExceededError,
    UnreadableAudioError,
    format_names,
)
from superfactor.io.audio.channels import parse_channel, split_channel_suffix
from superfactor.io.audio.time_ranges import TimeRange
from superfactor.io.escaping import escape_unprintable
from superfactor.io.paths import PathLike, format_path, translate_read_errors

type Content = bytes | bytearray | memoryview | IO[bytes]
type AudioLike = PathLike | Content | Audio | Features | tuple[Floats, int] | Recording

NUMBER_TYPES = (int, float, np.integer, np.floating)
#: A pipe cannot be read twice, so its content is buffered in memory.
MAX_PIPED_BYTES = 1 << 31


@dataclass(frozen=True, eq=False)
class BytesSource:
    """The bytes of an audio file that came through a pipe, or from the caller."""

    content: bytes = field(repr=False)

    def open(self) -> bytes:
        return self.content


@dataclass(frozen=True, eq=False)
class CommandSource:
    """A shell command that prints an audio file. It is created only with `allow_commands=True`."""

    line: str
    working_directory: Path

    def open(self) -> bytes:
        return _run_command(self)


@lru_cache(maxsize=4)  # The segments of one recording share a command, and are consecutive.
def _run_command(command: CommandSource) -> bytes:
    import tempfile

    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            command.line,
            shell=True,
            cwd=command.working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
        ) as process,
    ):
        assert process.stdout is not None
        content = _read_pipe(process.stdout, f"The output of {command.line!r}")
        if status := process.wait():
            stderr_file.seek(0)
            message = stderr_file.read().decode(errors="replace").strip()[-300:]
            raise UnreadableAudioError(
                f"The command {command.line!r} failed with status {status}: "
                f"{message or 'no message'}. Make it work in a shell in "
                f"{command.working_directory}."
            )
    return content


def _read_pipe(pipe: IO[bytes], name: str) -> bytes:
    content = bytearray()
    while block := pipe.read(1 << 20):
        check_cancelled()
        content += block
        if len(content) > MAX_PIPED_BYTES:
            raise LimitExceededError(f"{name} is over the limit of 2 GB. Save it as a file first.")
    return bytes(content)


def to_recording(
    value: AudioLike,
    channel: str | int | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
) -> Recording:
    """Convert any supported form of audio to a `Recording`, without decoding it.

    Args:
        value: A path, `path:B`, `path:track2`, `-` for standard input, the bytes of an audio
            file, a file open in binary mode (read from its position), `(samples, rate)` with
            samples shaped (time,) or (time, channels), or a `Recording`.
        channel: `A`, `B`, a number from 0, `mix` or `track2`. It applies if `value` selects none.
        start: Seconds from the recording's own start, which for a segment is not its file's.
        end: Likewise. It never reaches past the end of a segment.

    >>> recording = to_recording(([0.0] * 80000, 8000), start=2, end=8)
    >>> part = to_recording(recording, start=1, end=10)
    >>> part.start, part.end
    (3.0, 8.0)
    """
    recording = _coerce_recording(value)
    if recording.channel is None and channel is not None:
        recording = replace(recording, channel=parse_channel(channel))
    if start is None and end is None:
        return recording
    if not all(time is None or isinstance(time, NUMBER_TYPES) for time in (start, end)):
        raise TypeError(f"Give start and end as numbers of seconds, not {start!r} and {end!r}.")
    requested = TimeRange(
        describe_recording(recording), float(start or 0), None if end is None else float(end)
    )
    origin = recording.start or 0.0
    ends = [recording.end, None if requested.end is None else origin + requested.end]
    absolute_end = min((time for time in ends if time is not None), default=None)
    if absolute_end is not None and origin + requested.start >= absolute_end:
        raise requested.make_empty_error()
    return replace(recording, start=origin + requested.start, end=absolute_end)


def is_samples(value: object) -> bool:
    """Return whether `value` is `(samples, rate)`, and not two recordings."""
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], NUMBER_TYPES)


def _coerce_recording(value: Any) -> Recording:
    match value:
        case Recording():
            return value
        case Features():
            return Recording("the audio", value)
        case Audio(_, rate) | tuple((_, rate)) if isinstance(rate, NUMBER_TYPES):
            TimeRange("the audio").check_shape(float(rate))
            return Recording("the audio", value if isinstance(value, Audio) else Audio(*value))
        case str() | os.PathLike():
            return _resolve_path(os.fsdecode(value))
        case bytes() | bytearray() | memoryview():
            return Recording("the audio", BytesSource(bytes(value)))
        case object(read=_):
            return _read_file_object(value)
    raise TypeError(
        f"Cannot take this {type(value).__name__} as a recording. Give a path, the bytes of an "
        "audio file, an open binary file, or samples with their rate: (samples, 16000)."
    )


def _read_file_object(file: Any) -> Recording:
    name = file.name if isinstance(getattr(file, "name", None), str) else "the audio"
    try:
        with translate_read_errors(name, UnreadableAudioError):
            return Recording(name, BytesSource(_read_pipe(file, name)))
    except (TypeError, ValueError) as error:  # The file is in text mode, or closed.
        raise TypeError(f"Cannot read bytes from {name}. Open it with mode 'rb'.") from error


def _resolve_path(name: str) -> Recording:
    file, channel = (name, None) if os.path.lexists(name) else split_channel_suffix(name)
    if file == "-":
        if sys.stdin.isatty():
            raise InvalidArgumentError(
                "Nothing is piped to standard input. Pipe audio, or name a file."
            )
        content = _read_pipe(sys.stdin.buffer, "Standard input")
        return Recording("standard input", BytesSource(content), channel)
    path = Path(file).absolute()
    with translate_read_errors(escape_unprintable(file), UnreadableAudioError):
        if not path.is_file():
            # A named pipe, as from the shell's <(...). Anything else raises an error here.
            with path.open("rb") as pipe:
                return Recording(name, BytesSource(_read_pipe(pipe, file)), channel)
    return Recording(name, path, channel)


def open_source(recording: Recording) -> Path | bytes | Audio | Features:
    source = recording.source
    if source is None:
        raise InvalidInputError(
            f"Recording {recording.id!r} has no audio. Give it a 'path' in the manifest."
        )
    return source if isinstance(source, Path | Audio | Features) else source.open()


def describe_recording(recording: Recording) -> str:
    """Return the name of `recording` for messages: its path as given, and any other id."""
    name = escape_unprintable(recording.id)
    if not isinstance(recording.source, Path):
        return name
    given = Path(split_channel_suffix(recording.id)[0])
    if given.is_absolute() and given == recording.source:
        return name
    file = format_path(recording.source)
    if file == escape_unprintable(str(given)):
        return name
    return file if file.endswith(name.lstrip("./")) else f"{file} ({name})"


def find_missing_files(manifest: Manifest) -> list[Path]:
    """Return the distinct files that `manifest` refers to and that do not exist."""
    # An entry of an archive has its file as `path`.
    sources = (getattr(recording.source, "path", recording.source) for recording in manifest)
    files = dict.fromkeys(source for source in sources if isinstance(source, Path))
    return [file for file in files if not os.path.isfile(file)]  # noqa: PTH113 (never raises)


def require_files(manifest: Manifest) -> None:
    """Raise an error if any file of `manifest` is missing, before any long computation."""
    if missing := find_missing_files(manifest):
        raise UnreadableAudioError(
            f"{manifest.name} names files that do not exist: "
            f"{format_names([format_path(file) for file in missing])}. Correct the paths or "
            "remove their rows. A manifest's paths are relative to the manifest."
        )
