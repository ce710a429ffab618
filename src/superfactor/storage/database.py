"""SQLite connections and transactions.

The file uses a rollback journal, so it is complete on its own and opens on read-only media. A
writer keeps its changes in memory until it commits, and only the commit excludes readers.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from superfactor.errors import CorruptDataError, OutputError, StorageError
from superfactor.io.outputs import check_writable
from superfactor.io.paths import PathLike

MEMORY_PATH = ":memory:"
#: Seconds to wait for another writer.
LOCK_TIMEOUT = 120
PRAGMAS = "trusted_schema = OFF", "secure_delete = ON", "foreign_keys = ON", "cache_spill = OFF"


def format_current_time() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Transaction:
    connection: sqlite3.Connection

    def execute_query(self, query: str, *values: object) -> list[Any]:
        """Return the rows of `query`. A list among `values` is bound as JSON, for `json_each`."""
        bound = [json.dumps(value) if isinstance(value, list) else value for value in values]
        try:
            return self.connection.execute(query, bound).fetchall()
        except MemoryError as error:  # Raised for a corrupt row with a huge length.
            raise sqlite3.DatabaseError("a row is damaged, or memory is full") from error
        except OverflowError:  # An id that is too large for SQLite matches no row.
            return []

    def select_column(self, query: str, *values: object) -> list[Any]:
        """Return the first column of `query`."""
        return [row[0] for row in self.execute_query(query, *values)]

    def select_value(self, query: str, *values: object) -> Any:
        """Return the first column of the first row of `query`, or None if it has no row."""
        return next(iter(self.select_column(query, *values)), None)

    def read_value(self, table: str, column: str, rowid: int) -> Any:
        """Return one value, or None if it is unreadable, so that other rows stay usable."""
        try:
            return self.select_value(f"SELECT {column} FROM {table} WHERE rowid = ?", rowid)
        except sqlite3.DatabaseError:
            return None

    def insert_row(self, table: str, **columns: object) -> int:
        """Return the id of a new row of `table` that holds `columns`."""
        placeholders = ", ".join("?" * len(columns))
        query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
        return self.connection.execute(query, [*columns.values()]).lastrowid or 0

    def execute_many(self, query: str, rows: Iterable[tuple[object, ...]]) -> None:
        self.connection.executemany(query, rows)


class Database:
    """A SQLite file, or ":memory:". Each transaction has its own connection to a file."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._lock = Path(path), threading.RLock()
        # A plain path, since a URI cannot name a network share.
        self._address = os.fspath(self.path.absolute())
        self._memory = _connect_database(MEMORY_PATH) if path == MEMORY_PATH else None

    def __del__(self) -> None:
        if self._memory:
            self._memory.close()

    def exists(self) -> bool:
        return bool(self._memory) or Path(self._address).exists()

    def create_file(self) -> None:
        """Create an empty file that only its owner can read, unless it exists."""
        if self.exists():
            return
        check_writable(path := Path(self._address))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        except OSError as error:
            raise OutputError(
                f"Cannot write {self.path}: {error.strerror}. Choose another path."
            ) from error

    @contextmanager
    def begin_transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        """Yield an atomic transaction. With `write`, lock out other writers before any read."""
        with self._open_connection(write) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield Transaction(connection)

    def vacuum_database(self) -> None:
        """Rebuild the file, since SQLite may keep copies of deleted rows that it had moved."""
        with self._open_connection(write=True) as connection:
            connection.execute("PRAGMA cache_spill = ON")  # Otherwise the file is held in memory.
            connection.execute("VACUUM")

    @contextmanager
    def _open_connection(self, write: bool) -> Iterator[sqlite3.Connection]:
        try:
            with ExitStack() as stack:
                # Threads queue on a lock, since SQLite's polling can starve a writer.
                if write or self._memory:
                    stack.enter_context(self._lock)
                connection = self._memory or stack.enter_context(
                    closing(_connect_database(self._address))
                )
                yield stack.enter_context(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # A message can quote damaged bytes.
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise CorruptDataError(
                    f"{self.path} is damaged: {error}. Restore it from a backup."
                ) from error
            raise StorageError(
                f"Cannot use {self.path} as a gallery or archive: {error}. Check that "
                "`superfactor enroll` or `index` made it, that you may write to it, and that the "
                "disk has free space."
            ) from error


def _connect_database(address: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        address, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = lambda text: text.decode(errors="replace")
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    return connection
