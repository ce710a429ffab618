"""The tables of voiceprints, and their copies in memory as one batch."""

import itertools
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from superfactor.data import Integers
from superfactor.pipeline.encoding import VoiceprintBatch, decode_voiceprints
from superfactor.storage.database import Transaction
from superfactor.storage.schema import read_change_token

type VoiceprintTable = Literal["speaker_voiceprints", "appearance_voiceprints"]

#: Rows are read and decoded this many at a time.
CHUNK_SIZE = 1024


class StoredVoiceprints(NamedTuple):
    """Undamaged voiceprints, with the id of the speaker or appearance of each."""

    owner_ids: Integers
    #: None if there are none.
    batch: VoiceprintBatch | None
    damaged_ids: tuple[int, ...] = ()


def write_voiceprint(
    tables: Transaction, table: VoiceprintTable, owner_id: int, content: bytes | None
) -> None:
    """Store `content` under a new row id, by which `VoiceprintCache` detects a change."""
    query = f"INSERT OR REPLACE INTO {table} (owner_id, content) VALUES (?, ?)"
    tables.execute_query(query, owner_id, content)


def read_voiceprints(
    tables: Transaction, table: VoiceprintTable, owner_ids: Sequence[int]
) -> StoredVoiceprints:
    """Return the voiceprints of those of `owner_ids` that have one."""
    query = f"SELECT id, owner_id FROM {table} WHERE owner_id IN (SELECT value FROM json_each(?))"
    return _decode_rows(tables, table, tables.execute_query(query, list(owner_ids)))


def _decode_rows(
    tables: Transaction, table: VoiceprintTable, keys: Sequence[tuple[int, int]]
) -> StoredVoiceprints:
    """Return the rows with `keys`, which are pairs of a row id and an owner id from the index."""
    query = (
        f"SELECT id, owner_id, content FROM {table} WHERE id IN (SELECT value FROM json_each(?))"
    )
    try:
        rows = tables.execute_query(query, [row_id for row_id, _ in keys])
        contents_by_key = {(row_id, owner_id): content for row_id, owner_id, content in rows}
        contents = [contents_by_key.get(key) for key in keys]
    except sqlite3.DatabaseError:  # A damaged page. The rows of other pages are still usable.
        contents = [tables.read_value(table, "content", row_id) for row_id, _ in keys]
    owner_ids = np.array([owner_id if type(owner_id) is int else 0 for _, owner_id in keys], int)
    indices, batch = decode_voiceprints(contents)
    return StoredVoiceprints(owner_ids[indices], batch, (*np.delete(owner_ids, indices).tolist(),))


class VoiceprintCache:
    """All the voiceprints of `table`. Only new rows are read, unless any were deleted.

    Rows are appended to spare capacity, so an earlier result stays valid.
    """

    def __init__(self, table: VoiceprintTable) -> None:
        self._table, self._lock = table, threading.Lock()
        self._clear_rows()

    def _clear_rows(self) -> None:
        self._columns: dict[str, NDArray[Any]] = {}
        self._loaded = StoredVoiceprints(np.zeros(0, int), None)
        self._size, self._row_count, self._last_id = 0, 0, 0
        self._last_content: object = None
        self._token: object = None

    def load_voiceprints(self, tables: Transaction) -> StoredVoiceprints:
        """Return the voiceprints as of `tables`, which must not have changed them yet."""
        token = read_change_token(tables)
        with self._lock:
            if token != self._token:
                try:
                    self._read_new_rows(tables)
                except BaseException:
                    self._clear_rows()
                    raise
                self._token = token
            return self._loaded

    def _read_new_rows(self, tables: Transaction) -> None:
        row_count = tables.select_value(f"SELECT count(*) FROM {self._table}")
        query = f"SELECT id, owner_id FROM {self._table} WHERE +id > ? ORDER BY owner_id"
        keys = tables.execute_query(query, self._last_id)
        last_content = tables.read_value(self._table, "content", self._last_id)
        if self._row_count + len(keys) != row_count or last_content != self._last_content:
            self._clear_rows()
            keys = tables.execute_query(query, 0)
        if not keys:
            return
        damaged_ids = self._loaded.damaged_ids
        for chunk in itertools.batched(keys, CHUNK_SIZE, strict=False):
            owner_ids, batch, chunk_damaged_ids = _decode_rows(tables, self._table, chunk)
            damaged_ids += chunk_damaged_ids
            if batch is not None:
                self._append_columns({"owner_id": owner_ids, **batch.to_columns()}, row_count)
        self._row_count, self._last_id = row_count, max(row_id for row_id, _ in keys)
        self._last_content = tables.read_value(self._table, "content", self._last_id)
        self._loaded = self._loaded._replace(damaged_ids=damaged_ids)
        if columns := {name: array[: self._size] for name, array in self._columns.items()}:
            batch = VoiceprintBatch.from_columns(columns)
            self._loaded = StoredVoiceprints(columns["owner_id"], batch, damaged_ids)

    def _append_columns(self, columns: dict[str, NDArray[Any]], row_count: int) -> None:
        start, self._size = self._size, self._size + len(columns["owner_id"])
        for name, rows in columns.items():
            if len(old := self._columns.get(name, rows[:0])) < self._size:
                capacity = max(row_count, self._size) * 5 // 4
                self._columns[name] = np.empty((capacity, *rows.shape[1:]), rows.dtype)
                self._columns[name][:start] = old[:start]
            self._columns[name][start : self._size] = rows
