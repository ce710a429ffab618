"""The files that a call of `Archive.index` names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from superfactor.diagnostics import warn
from superfactor.errors import InvalidArgumentError, NotFoundError, SuperfactorError
from superfactor.io.manifests.inputs import collect_recordings
from superfactor.io.paths import PathLike, require_path
from superfactor.io.transcripts import list_transcripts
from superfactor.storage.files import PathCodec

type Outcome = Literal["added", "updated", "moved", "copies", "unchanged", "excluded"]


@dataclass(eq=False)
class InputFile:
    #: The path as the user wrote it, the absolute one, and the stored one.
    name: str
    path: Path
    key: bytes
    #: Whether it was named itself, and not found in a directory.
    is_explicit: bool
    #: The directory that symbolic links must not lead out of, if any.
    root: Path | None = None
    version: str | None = None
    content_hash: str | None = None
    outcome: Outcome | SuperfactorError | None = None

    def list_transcripts(self) -> list[Path]:
        return [path for path in list_transcripts(self.path) if _check_within(path, self.root)]


def list_input_files(
    inputs: Sequence[PathLike], paths: PathCodec, follow_links: bool
) -> list[InputFile]:
    """Return the distinct files of `inputs`, which are files and directories."""
    files: dict[bytes, InputFile] = {}
    for item in inputs:
        require_path(item, "paths of files or directories, since an archive holds no audio")
        is_explicit = not Path(item).is_dir()
        root = (
            None if follow_links else (Path(item).parent if is_explicit else Path(item)).resolve()
        )
        try:
            recordings = collect_recordings(item)
        except InvalidArgumentError:
            key, error = paths.encode_path(item), NotFoundError(f"{item} holds no audio files.")
            files[key] = InputFile(os.fspath(item), Path(item), key, True, outcome=error)
            continue
        for recording in recordings:
            if recording.channel is not None or not isinstance(path := recording.source, Path):
                raise InvalidArgumentError(f"{item} selects a channel. Index the whole file.")
            if _check_within(path, root):
                key = paths.encode_path(path)
                files.setdefault(key, InputFile(recording.id, path, key, False, root))
                files[key].is_explicit |= is_explicit
    return [*files.values()]


def _check_within(path: Path, root: Path | None) -> bool:
    """Return whether `path` resolves to a file below `root`, if that is given. Warn if not."""
    if root and not path.resolve().is_relative_to(root):
        warn(f"Symbolic links that lead out of {root} were not followed.")
        return False
    return True
