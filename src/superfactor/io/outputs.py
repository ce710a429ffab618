"""The overwrite policy for outputs, and atomic writes.

An output replaces a file only if that is empty or an unmodified output of the same format, so that
a command can be repeated. Any other file requires `force`, and inputs, audio and databases are
never replaced.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from superfactor.errors import CancelledError, InvalidArgumentError, OutputError, SuperfactorError
from superfactor.io import checksums
from superfactor.io.paths import PathLike, get_data_directory, require_path, translate_read_errors


@dataclass(frozen=True)
class FileFormat:
    """A kind of output. `name` appears in messages, and is part of its checksum records."""

    name: str
    #: Whether it contains voiceprints, in which case a new file gets mode 0o600.
    private: bool = False


@dataclass(frozen=True, kw_only=True)
class BinaryFormat(FileFormat):
    """A format that a regular expression for its first bytes identifies."""

    signature: bytes

    def matches_file(self, path: Path) -> bool:
        with translate_read_errors(path), path.open("rb") as file:
            return re.match(self.signature, file.read(256), re.DOTALL) is not None


MODEL = BinaryFormat("a model", private=True, signature=rb".{8}\{.{0,200}superfactor-model")
DATABASE = BinaryFormat("a gallery or another database", signature=rb"SQLite format 3\0")
GALLERY = BinaryFormat("a gallery", private=True, signature=DATABASE.signature + rb".{52}SPFG")
SCORES = FileFormat("a score file")
VECTORS = FileFormat("a file of vectors", private=True)
FUSION = FileFormat("a fusion of score files")
PAGE = FileFormat("a page")
TABLE = FileFormat("a table")


#: A path, which is None if the output was not requested, and its format.
type PlannedOutput = tuple[PathLike | None, FileFormat]


def check_writable(path: Path) -> None:
    """Raise OutputError if no file can be written at `path`."""
    if path.is_dir():
        raise OutputError(f"{path} is a directory. Give the name of a file to write.")
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is a device or a pipe. Give the name of a file to write.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise OutputError(f"Cannot write {path}: {directory} is not a writable directory.")


def check_outputs(
    outputs: Iterable[PlannedOutput], inputs: Iterable[PathLike | None] = (), *, force: bool = False
) -> None:
    """Raise an error, before any long computation, if writing `outputs` would fail or lose data.

    The error names every file that `force` would replace.
    """
    requested = [(Path(path), format) for path, format in outputs if path is not None]
    if force and not requested:
        raise InvalidArgumentError(
            "`force=True` replaces an output file, and none is given. Leave it out."
        )
    inputs, targets, conflicts = list(inputs), set(), []
    for path, format in requested:
        check_writable(path)
        if path.resolve() in targets:
            raise InvalidArgumentError(f"{path} is given for two outputs. Name two files.")
        targets.add(path.resolve())
        if not path.exists():
            continue
        if any(file and os.path.exists(file) and path.samefile(file) for file in inputs):  # noqa: PTH110
            raise OutputError(f"{path} is an input of this command. Write to another file.")
        if not path.stat().st_size or checksums.find_record(path, format.name) is not None:
            continue
        _check_replaceable(path)
        conflicts.append(
            f"{path} would be lost: it was edited, or was not written here as {format.name}."
        )
    if conflicts and not force:
        raise OutputError(f"{' '.join(conflicts)} Write to another path, or give `force=True`.")


def check_output(
    path: PathLike,
    format: FileFormat,
    inputs: Iterable[PathLike | None] = (),
    *,
    force: bool = False,
) -> None:
    """Apply `check_outputs` to the single output `path`."""
    require_path(path, "the path of a file to write")
    check_outputs([(path, format)], inputs, force=force)


def _check_replaceable(path: Path) -> None:
    """Raise OutputError if not even `force` may replace the file at `path`."""
    if path.resolve().is_relative_to(get_data_directory().resolve()):
        raise OutputError(f"{path} is an input of installed models. Write to another file.")
    if (is_database := DATABASE.matches_file(path)) or is_audio(path):
        raise OutputError(
            f"{path} is {DATABASE.name if is_database else 'audio'}, and is never replaced. "
            "Write to another file."
        )


def is_audio(path: Path) -> bool:
    from superfactor.io.audio import read_chunks, to_recording
    from superfactor.io.names import has_audio_extension

    try:
        next(read_chunks(to_recording(path, "A"), 1))
    except CancelledError:
        raise
    except SuperfactorError:
        return has_audio_extension(path.name)
    return True


@contextmanager
def write_output(
    path: PathLike,
    format: FileFormat,
    inputs: Iterable[PathLike | None] = (),
    *,
    force: bool = False,
    metadata: checksums.Metadata | None = None,
) -> Iterator[Path]:
    """Apply `check_output` to `path`, yield as `write_atomically` does, and record the checksum.

    `checksums.find_record` returns `metadata` for as long as the file is unmodified.
    """
    check_output(path, format, inputs, force=force)
    # Recorded before the rename, so that a concurrent command never sees a file with no record.
    record = partial(checksums.append_record, Path(path), format.name, metadata or {})
    with write_atomically(path, private=format.private, before_rename=record) as temporary_path:
        yield temporary_path


def write_text(
    path: PathLike,
    text: str,
    format: FileFormat,
    inputs: Iterable[PathLike | None] = (),
    *,
    force: bool = False,
) -> None:
    """Write `text` to `path` as UTF-8, as `write_output` does."""
    with write_output(path, format, inputs, force=force) as temporary_path:
        temporary_path.write_bytes(text.encode(errors="backslashreplace"))


@contextmanager
def write_atomically(
    path: PathLike, *, private: bool = False, before_rename: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """Yield an empty temporary file, which replaces `path` only if the block succeeds.

    A file that is replaced keeps its mode. `before_rename` receives the complete temporary file.
    """
    check_writable(Path(path))
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(4)}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch(0o600 if private or target.exists() else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        if before_rename:
            before_rename(temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another "
            "path; any earlier file is unchanged."
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)
