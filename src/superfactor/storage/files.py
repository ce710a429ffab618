"""The paths of indexed files. They are relative to the archive, so the two can move together."""

import os
from pathlib import Path
from typing import NamedTuple

from superfactor.io.paths import PathLike
from superfactor.storage.database import Transaction

#: SQL for the stored path of the row `recordings`: its first file that was not missing.
PRIMARY_PATH = """(
    SELECT path FROM files WHERE recording_id = recordings.id
    ORDER BY version IS NULL, rowid LIMIT 1
)"""


class FileRow(NamedTuple):
    path: bytes
    recording_id: int | None
    content_hash: str | None
    version: str | None
    transcript_version: str | None
    error: str | None


def read_file_rows(tables: Transaction, condition: str = "TRUE", *values: object) -> list[FileRow]:
    query = f"SELECT {', '.join(FileRow._fields)} FROM files WHERE {condition}"
    return [FileRow(*row) for row in tables.execute_query(query, *values)]


def update_file(tables: Transaction, path: bytes, **columns: object) -> None:
    """Set `columns` in the row of the stored `path`, which is inserted if it is new."""
    tables.execute_query("INSERT OR IGNORE INTO files (path) VALUES (?)", path)
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tables.execute_query(f"UPDATE files SET {assignments} WHERE path = ?", *columns.values(), path)


class PathCodec:
    """Converts between paths and their stored form for the archive at `archive_path`.

    It works on strings, since `pathlib` is too slow for a hundred thousand paths.
    """

    def __init__(self, archive_path: Path) -> None:
        self._given_directory = os.path.dirname(os.path.normpath(archive_path))  # noqa: PTH120
        self._directory = Path(os.path.normpath(archive_path.absolute())).parent
        self._real_directory = self._directory.resolve()
        self._working_prefix = "" if archive_path.is_absolute() else f"{Path.cwd()}{os.sep}"

    def encode_path(self, path: PathLike) -> bytes:
        """Return the stored form of `path`. Links matter only outside the archive's directory."""
        absolute = os.path.abspath(path)  # noqa: PTH100 (it also normalises)
        relative = absolute.removeprefix(os.path.join(self._directory, ""))  # noqa: PTH118
        if relative == absolute:
            resolved = Path(path).absolute().parent.resolve() / Path(path).name
            is_same_drive = resolved.drive == self._real_directory.drive
            relative = (
                os.path.relpath(resolved, self._real_directory) if is_same_drive else absolute
            )
        return os.fsencode(relative.replace(os.sep, "/"))

    def decode_path(self, stored: bytes) -> Path:
        """Return the absolute path of `stored`."""
        return Path(os.path.normpath(self._real_directory / os.fsdecode(stored)))

    def format_path(self, stored: bytes | None) -> str:
        """Return the path of `stored` for results.

        It is relative if the archive's path is, for files below it or the working directory.
        """
        name = os.fsdecode(stored or b"")
        if not name.startswith("../"):
            return os.path.join(self._given_directory, name.replace("/", os.sep))  # noqa: PTH118
        absolute = os.path.normpath(f"{self._real_directory}/{name}")
        return absolute.removeprefix(self._working_prefix)
