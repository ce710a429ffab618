"""The uploaded recordings that an archive refers to, in a directory beside it."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from superfactor.errors import NotFoundError
from superfactor.io.outputs import write_atomically
from superfactor.tasks.archive import Archive
from superfactor.tasks.archive.results import IndexedRecording


class StoredUploads:
    """ARCHIVE.uploads, which has a subdirectory for each upload, named by the id of its job."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.directory = archive.path.absolute().parent.resolve() / f"{archive.path.name}.uploads"

    def get_path(self, job_id: str, name: str) -> Path:
        return self.directory / job_id / name

    def write_files(self, job_id: str, files: Mapping[str, BinaryIO]) -> None:
        """Store `files` durably under their names, which must be sanitised."""
        for name, source in files.items():
            with (
                write_atomically(self.get_path(job_id, name), private=True) as temporary_path,
                temporary_path.open("wb") as target,
            ):
                shutil.copyfileobj(source, target)
        for directory in self.directory / job_id, self.directory:
            with suppress(PermissionError):  # Windows cannot open a directory.
                descriptor = os.open(directory, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)

    def find_recording(self, job_id: str, name: str) -> IndexedRecording | None:
        """Return the recording that an upload became, or None if it is not in the archive."""
        try:
            return self._archive.get_recording(self.get_path(job_id, name))
        except NotFoundError:
            return None

    def list_job_ids(self, recording_id: int) -> list[str]:
        """Return the ids of the uploads that hold the recording. The user's own files have none."""
        paths = self._archive.list_files(recording_id)
        return [path.parent.name for path in paths if path.parent.parent == self.directory]

    def delete_files(self, job_id: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.directory / job_id)

    def shorten_paths(self, job_id: str, message: str) -> str:
        """Return `message` with only the names of the upload's files."""
        return message.replace(f"{self.directory / job_id}{os.sep}", "")
