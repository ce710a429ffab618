"""The table of jobs, which one server at a time may open."""

import json
import sqlite3
import threading
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

from pydantic import TypeAdapter

from superfactor.errors import StorageError
from superfactor.server.responses import ErrorDetails

type JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str = field(default_factory=lambda: token_hex(6))
    kind: Literal["index", "download"]
    #: The name of the uploaded file, the directory or the model.
    name: str
    #: When it was submitted, in UTC.
    created: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    status: JobStatus = "queued"
    #: The completed fraction, or None if that is unknown.
    progress: float | None = None
    error: ErrorDetails | None = None
    result: dict[str, Any] | None = None

    @property
    def is_finished(self) -> bool:
        return self.status not in ("queued", "running")


@dataclass(frozen=True)
class StoredJob:
    job: Job
    #: The absolute path of the directory to index, or None for an upload or a download.
    directory: str | None = None
    #: False while its upload is being written, until which no client knows of it.
    is_acknowledged: bool = True

    @property
    def is_upload(self) -> bool:
        return self.job.kind == "index" and self.directory is None


class JobStore:
    """The jobs in the SQLite file at `path`, which the first write creates."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def read_jobs(self) -> list[StoredJob]:
        """Return the jobs in order of submission."""
        if not self._path.exists():
            return []
        adapter = TypeAdapter(StoredJob)
        try:
            rows = self._execute_query("SELECT content FROM jobs ORDER BY rowid")
            return [adapter.validate_python(json.loads(content)) for (content,) in rows]
        except ValueError as error:
            raise StorageError(f"{self._path} has a damaged row. Delete the file.") from error

    def write_job(self, stored: StoredJob) -> None:
        query = (
            "INSERT INTO jobs VALUES (?, ?) ON CONFLICT DO UPDATE SET content = excluded.content"
        )
        self._execute_query(query, stored.job.id, json.dumps(asdict(stored)))

    def delete_job(self, job_id: str) -> None:
        self._execute_query("DELETE FROM jobs WHERE id = ?", job_id)

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _execute_query(self, query: str, *values: str) -> list[Any]:
        try:
            with self._lock:
                self._connection = self._connection or self._connect_database()
                return self._connection.execute(query, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise StorageError(
                    f"Another `superfactor serve` is using {self._path}. Use that one, or stop it."
                ) from error
            raise StorageError(
                f"Cannot use {self._path}: {error}. Check its permissions and the free space."
            ) from error

    def _connect_database(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, exist_ok=True)
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            # The lock lasts as long as the connection, and the journal is emptied at each commit.
            connection.executescript(
                """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_size_limit = 0;
                PRAGMA secure_delete = ON; BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS jobs (id TEXT PRIMARY KEY, content TEXT); COMMIT"""
            )
        except sqlite3.Error:
            connection.close()
            raise
        return connection
