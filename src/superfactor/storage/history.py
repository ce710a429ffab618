"""Changes to who is who, and the log that undoes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from superfactor.errors import CorruptDataError
from superfactor.storage.database import Transaction, format_current_time
from superfactor.storage.speakers import find_speaker_id, fold_name, get_name, update_speaker
from superfactor.system import System

#: The columns that hold the id of a speaker.
SPEAKER_REFERENCES = (
    ("speakers", "merged_into"),
    ("enrollments", "speaker_id"),
    ("appearances", "speaker_id"),
    ("suggestions", "first_id"),
    ("suggestions", "second_id"),
)


@dataclass(frozen=True)
class Correction:
    """A change that a person made, which `undo` reverses. `created` is in UTC."""

    id: int
    description: str
    created: str


@dataclass(frozen=True)
class Editor:
    """Changes rows. With a `correction_id`, it logs the old values for `undo_correction`."""

    tables: Transaction
    correction_id: int | None = None

    def update_rows(self, table: str, key: str, key_value: int, **values: object) -> None:
        """Set `values` in the rows of `table` whose column `key` is `key_value`."""
        for column, value in values.items():
            if self.correction_id:
                self.tables.execute_query(
                    f"INSERT INTO undo_log SELECT NULL, ?, ?, id, ?, {column} FROM {table} "
                    f"WHERE {key} = ?",
                    *(self.correction_id, table, column, key_value),
                )
            query = f"UPDATE {table} SET {column} = ? WHERE {key} = ?"
            self.tables.execute_query(query, value, key_value)

    def insert_row(self, table: str, **columns: object) -> int:
        row_id = self.tables.insert_row(table, **columns)
        if self.correction_id:
            self.tables.insert_row(
                "undo_log", correction_id=self.correction_id, table_name=table, row_id=row_id
            )
        return row_id

    def set_name(self, speaker_id: int, name: str | None) -> None:
        self.update_rows("speakers", "id", speaker_id, name=name, name_key=name and fold_name(name))

    def merge_speakers(self, source_id: int, target_id: int) -> None:
        """Move all the rows of `source_id` to `target_id`, which keeps its name if it has one."""
        source_name, target_name = (get_name(self.tables, item) for item in (source_id, target_id))
        if source_name:
            self.set_name(source_id, None)
            self.set_name(target_id, target_name or source_name)
        self.update_rows("speakers", "id", source_id, merged_into=target_id)
        for table, column in SPEAKER_REFERENCES:
            self.update_rows(table, column, source_id, **{column: target_id})

    def move_appearance(self, appearance_id: int, speaker_id: int) -> None:
        """Give an appearance to `speaker_id`, who is then never merged with its last speaker."""
        query = "SELECT speaker_id FROM appearances WHERE id = ?"
        self.separate_speakers(self.tables.select_value(query, appearance_id), speaker_id)
        self.update_rows("appearances", "id", appearance_id, speaker_id=speaker_id)

    def move_turn(self, turn_id: int, speaker_id: int) -> None:
        """Give a turn to `speaker_id`. An appearance's only turn takes the voiceprint too."""
        tables = self.tables
        query = "SELECT recording_id, appearance_id, source_id FROM turns WHERE id = ?"
        ((recording_id, old_id, source_id),) = tables.execute_query(query, turn_id)
        if tables.select_value("SELECT count(*) FROM turns WHERE appearance_id = ?", old_id) == 1:
            self.move_appearance(old_id, speaker_id)
            return
        query = "SELECT id FROM appearances WHERE recording_id = ? AND +speaker_id = ?"
        new_id = tables.select_value(query, recording_id, speaker_id) or self.insert_row(
            "appearances", recording_id=recording_id, speaker_id=speaker_id
        )
        self.update_rows(
            "turns", "id", turn_id, appearance_id=new_id, source_id=source_id or old_id
        )
        for appearance_id in old_id, new_id:
            query = "SELECT round(total(end - start), 2) FROM turns WHERE appearance_id = ?"
            seconds = tables.select_value(query, appearance_id)
            self.update_rows("appearances", "id", appearance_id, seconds=seconds)

    def separate_speakers(self, first_id: int, second_id: int) -> None:
        """Record that two speakers are different people, so that linking never merges them."""
        self.insert_row("suggestions", first_id=first_id, second_id=second_id, is_rejected=True)


@contextmanager
def record_correction(
    tables: Transaction, system: System, description: str, *speaker_ids: int
) -> Iterator[Editor]:
    """Yield the editor of a new correction, and then update the speakers `speaker_ids`."""
    correction_id = tables.insert_row(
        "corrections",
        description=description.encode(errors="backslashreplace").decode(),
        speaker_ids=json.dumps(speaker_ids),
        created=format_current_time(),
    )
    yield Editor(tables, correction_id)
    for speaker_id in speaker_ids:
        update_speaker(tables, system, speaker_id)


def read_corrections(tables: Transaction) -> list[Correction]:
    """Return the corrections that can be undone, the latest first."""
    query = "SELECT id, description, created FROM corrections ORDER BY id DESC"
    return [Correction(*row) for row in tables.execute_query(query)]


def undo_correction(tables: Transaction, system: System, correction_id: int) -> None:
    """Restore what the latest correction overwrote, and delete it."""
    query = """SELECT table_name, row_id, column_name, old_value FROM undo_log
        WHERE correction_id = ? ORDER BY id DESC"""
    for table, row_id, column, old_value in tables.execute_query(query, correction_id):
        if not f"{table}{column}".isidentifier():  # They come from the file, and go into SQL.
            raise CorruptDataError("The history of corrections is damaged, so nothing was undone.")
        if column:
            query = f"UPDATE {table} SET {column} = ? WHERE id = ?"
            tables.execute_query(query, old_value, row_id)
        else:
            tables.execute_query(f"DELETE FROM {table} WHERE id = ?", row_id)
    query = "DELETE FROM corrections WHERE id = ? RETURNING speaker_ids"
    speaker_ids = set(json.loads(tables.select_value(query, correction_id)))
    for speaker_id in sorted(speaker_ids):
        # Linking may have merged a restored speaker since the correction.
        if (target_id := find_speaker_id(tables, speaker_id)) and target_id != speaker_id:
            Editor(tables).merge_speakers(speaker_id, target_id)
            speaker_ids.add(target_id)
    for speaker_id in speaker_ids:
        update_speaker(tables, system, speaker_id)


def release_name(tables: Transaction, name: str) -> None:
    """Delete the corrections whose undoing would give `name` to a second speaker."""
    query = """DELETE FROM corrections WHERE id <= (
        SELECT max(correction_id) FROM undo_log WHERE column_name = 'name_key' AND old_value = ?
    )"""
    tables.execute_query(query, fold_name(name))
