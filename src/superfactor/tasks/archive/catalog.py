"""Lists of what an archive holds."""

from collections.abc import Callable, Sequence
from typing import Any

from superfactor.errors import InvalidArgumentError, NotFoundError
from superfactor.io.paths import PathLike, require_path
from superfactor.storage.database import Transaction
from superfactor.storage.files import PRIMARY_PATH, PathCodec
from superfactor.storage.speakers import DISPLAY_NAME, fold_name
from superfactor.system import ModelLike
from superfactor.tasks.archive.results import (
    Appearance,
    ArchiveSummary,
    CoSpeaker,
    FileError,
    IndexedRecording,
    IndexedSpeaker,
    Page,
    Suggestion,
    Turn,
)
from superfactor.tasks.gallery import Gallery

#: A speaker's id or name, and a recording's id or path.
type SpeakerKey = int | str
type RecordingKey = int | PathLike

SPEAKER_COLUMNS = f"speakers.id, {DISPLAY_NAME}, name NOT NULL, speakers.seconds, recording_count"
IS_LISTED = "(recording_count OR enrolled_count)"
APPEARANCE_TABLES = """appearances JOIN speakers ON speakers.id = speaker_id
    JOIN recordings ON recordings.id = appearances.recording_id"""
#: Merges can leave several rows for one pair of speakers, or a row with one speaker twice.
OPEN_SUGGESTIONS = f"""(
    SELECT min(suggestions.id) AS id, min(first_id, second_id) AS first_id,
        max(first_id, second_id) AS second_id, max(llr) AS llr
    FROM suggestions WHERE first_id != second_id
        AND (SELECT {IS_LISTED} FROM speakers WHERE id = first_id)
        AND (SELECT {IS_LISTED} FROM speakers WHERE id = second_id)
    GROUP BY 2, 3 HAVING NOT max(is_rejected)
)"""
#: The duration of an ideal sample turn, in seconds.
SAMPLE_SECONDS = 10


class ArchiveCatalog(Gallery):
    """The queries of `Archive`. Each list takes `offset` and `limit`, and returns a `Page`."""

    def __init__(self, path: PathLike, model: ModelLike = None) -> None:
        super().__init__(path, model)
        self._paths = PathCodec(self.path)

    def get_summary(self) -> ArchiveSummary:
        """Return the numbers of recordings, speakers, suggestions and failed files."""
        query = f"""SELECT (SELECT count(*) FROM recordings), count(*), count(name),
            (SELECT count(*) FROM {OPEN_SUGGESTIONS}), (SELECT count(error) FROM files),
            (SELECT total(seconds) FROM recordings) FROM speakers WHERE {IS_LISTED}"""
        with self._store.begin_read() as tables:
            return ArchiveSummary(*tables.execute_query(query)[0])

    def list_indexed_speakers(
        self, query: str = "", *, offset: int = 0, limit: int | None = None
    ) -> Page[IndexedSpeaker]:
        """Return the speakers whose names contain `query`, by descending speech duration."""
        source = f"speakers WHERE {IS_LISTED} AND instr(coalesce(name_key, {DISPLAY_NAME}), ?)"
        key, order = fold_name(query.encode(errors="replace").decode()), "seconds DESC, id"
        with self._store.begin_read() as tables:
            rows = _select_page(tables, SPEAKER_COLUMNS, source, order, [key], offset, limit)
        return _convert_page(rows, _to_speaker)

    def get_speaker(self, speaker: SpeakerKey) -> IndexedSpeaker:
        """Return the speaker with this id or name or, after a merge, the one that remains."""
        with self._store.begin_read() as tables:
            return read_speaker(tables, self._store.resolve_speaker(tables, speaker))

    def list_co_speakers(
        self, speaker: SpeakerKey, *, offset: int = 0, limit: int | None = None
    ) -> Page[CoSpeaker]:
        """Return those who share recordings with `speaker`, with the most recordings first."""
        source = """(
            SELECT other.speaker_id, count(DISTINCT recording_id) AS shared_count
            FROM appearances own JOIN appearances other USING (recording_id)
            WHERE own.speaker_id = ? AND other.speaker_id != own.speaker_id GROUP BY 1
        ) JOIN speakers ON speakers.id = speaker_id"""
        columns, order = f"shared_count, {SPEAKER_COLUMNS}", "1 DESC, seconds DESC, 2"
        with self._store.begin_read() as tables:
            values = [self._store.resolve_speaker(tables, speaker)]
            rows = _select_page(tables, columns, source, order, values, offset, limit)
        return _convert_page(rows, lambda count, *row: CoSpeaker(_to_speaker(*row), count))

    def list_indexed_recordings(
        self, query: str = "", *, offset: int = 0, limit: int | None = None
    ) -> Page[IndexedRecording]:
        """Return the recordings whose paths contain `query`, the latest indexed first."""
        condition = """id IN (
            SELECT recording_id FROM files WHERE instr(lower(CAST(path AS TEXT)), lower(?))
        )"""
        values = [query.encode(errors="replace").decode()] if query else []
        with self._store.begin_read() as tables:
            return self._read_recordings(
                tables, condition if query else "TRUE", values, offset, limit
            )

    def get_recording(self, recording: RecordingKey) -> IndexedRecording:
        """Return the recording with this id or path. A file's name is enough if it is unique."""
        with self._store.begin_read() as tables:
            recording_id = self._resolve_recording(tables, recording)
            return self._read_recordings(tables, "id = ?", [recording_id])[0]

    def list_appearances(
        self,
        *,
        speaker: SpeakerKey | None = None,
        recording: RecordingKey | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[Appearance]:
        """Return the appearances of `speaker` in `recording`, longest first. None means all."""
        columns = f"""appearances.id, speaker_id, {DISPLAY_NAME}, recordings.id, {PRIMARY_PATH},
            appearances.seconds"""
        with self._store.begin_read() as tables:
            condition, values = self._build_filter(tables, speaker, recording)
            source = f"{APPEARANCE_TABLES} WHERE {condition}"
            rows = _select_page(tables, columns, source, "6 DESC, 1", values, offset, limit)
        return _convert_page(rows, lambda *row: Appearance(*self._format_file(row, 4)))

    def list_turns(
        self,
        *,
        speaker: SpeakerKey | None = None,
        recording: RecordingKey | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[Turn]:
        """Return the turns of `speaker` in `recording`, by recording and time. None means all."""
        with self._store.begin_read() as tables:
            condition, values = self._build_filter(tables, speaker, recording)
            return self._read_turns(tables, condition, values, offset=offset, limit=limit)

    def get_turn(self, turn_id: int) -> Turn:
        with self._store.begin_read() as tables:
            return self._require_turn(tables, turn_id)

    def get_sample_turn(self, speaker: SpeakerKey) -> Turn | None:
        """Return a turn by which to recognise `speaker`, or None if they are in no recording."""
        condition = """appearances.id IN (
            SELECT appearances.id FROM appearances WHERE speaker_id = ? ORDER BY NOT EXISTS (
                SELECT 1 FROM files WHERE recording_id = appearances.recording_id
                AND version NOT NULL
            ), seconds DESC LIMIT 1
        )"""
        order = f"max((end - start) / {SAMPLE_SECONDS}, {SAMPLE_SECONDS} / (end - start + 0.01))"
        with self._store.begin_read() as tables:
            values = [self._store.resolve_speaker(tables, speaker)]
            return next(iter(self._read_turns(tables, condition, values, order, limit=1)), None)

    def list_suggestions(
        self, speaker: SpeakerKey | None = None, *, offset: int = 0, limit: int | None = None
    ) -> Page[Suggestion]:
        """Return the links that were too doubtful to make, of `speaker` or all, strongest first."""
        source = f"{OPEN_SUGGESTIONS} WHERE coalesce(? IN (first_id, second_id), TRUE)"
        with self._store.begin_read() as tables:
            values = [None if speaker is None else self._store.resolve_speaker(tables, speaker)]
            return _convert_page(
                _select_page(tables, "*", source, "llr DESC, id", values, offset, limit),
                lambda row_id, first_id, second_id, llr: Suggestion(
                    row_id, read_speaker(tables, first_id), read_speaker(tables, second_id), llr
                ),
            )

    def list_errors(self, *, offset: int = 0, limit: int | None = None) -> Page[FileError]:
        """Return the files whose latest attempt at indexing failed, in order of path."""
        columns, source = "path, error_code, error", "files WHERE error NOT NULL"
        with self._store.begin_read() as tables:
            rows = _select_page(tables, columns, source, "path", [], offset, limit)
        return _convert_page(rows, lambda *row: FileError(*self._format_file(row, 0)))

    def _format_file(self, row: Sequence[Any], index: int) -> list[Any]:
        """Return `row` with the stored path at `index` as it is shown."""
        return [*row[:index], self._paths.format_path(row[index]), *row[index + 1 :]]

    def _resolve_recording(self, tables: Transaction, recording: RecordingKey) -> int:
        if isinstance(recording, int):
            ids = tables.select_column("SELECT id FROM recordings WHERE id = ?", recording)
        else:
            require_path(recording, "a recording's id or path")
            query = "SELECT DISTINCT recording_id FROM files WHERE recording_id NOT NULL AND "
            suffix = f"/{recording}".encode(errors="surrogateescape")
            ids = tables.select_column(
                query + "path = ?", self._paths.encode_path(recording)
            ) or tables.select_column(
                query + "(path = ? OR substr(path, ?) = ?)", suffix[1:], -len(suffix), suffix
            )
        if len(ids) > 1:
            raise InvalidArgumentError(
                f"{self.path} has {len(ids):,} recordings called {recording}. Give a longer path."
            )
        if not ids:
            raise NotFoundError(f"{self.path} has no recording {recording}. Index it first.")
        return int(ids[0])

    def _build_filter(
        self, tables: Transaction, speaker: SpeakerKey | None, recording: RecordingKey | None
    ) -> tuple[str, list[int]]:
        """Return the SQL condition on `APPEARANCE_TABLES` that selects them, and its values."""
        values = {}
        if speaker is not None:
            values["speaker_id = ?"] = self._store.resolve_speaker(tables, speaker)
        if recording is not None:
            values["recordings.id = ?"] = self._resolve_recording(tables, recording)
        return " AND ".join(values) or "TRUE", [*values.values()]

    def _read_recordings(
        self,
        tables: Transaction,
        condition: str,
        values: Sequence[object],
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[IndexedRecording]:
        def to_recording(row_id: int, stored_path: bytes, *row: Any) -> IndexedRecording:
            seconds, speaker_count, has_transcript, added, warnings = row
            path = self._paths.decode_path(stored_path or b"")
            return IndexedRecording(
                *(row_id, self._paths.format_path(stored_path), path, seconds, speaker_count),
                *(bool(has_transcript), not path.is_file(), added, (*warnings.splitlines(),)),
            )

        columns = f"""id, {PRIMARY_PATH}, seconds,
            (SELECT count(DISTINCT speaker_id) FROM appearances WHERE recording_id = recordings.id),
            EXISTS (SELECT 1 FROM cues WHERE recording_id = recordings.id), added, warnings"""
        source = f"recordings WHERE {condition}"
        rows = _select_page(tables, columns, source, "id DESC", values, offset, limit)
        return _convert_page(rows, to_recording)

    def _read_turns(
        self,
        tables: Transaction,
        condition: str,
        values: Sequence[object],
        order: str = "recordings.id, start, turns.id",
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[Turn]:
        columns = f"""turns.id, recordings.id, {PRIMARY_PATH}, appearance_id, speaker_id,
            {DISPLAY_NAME}, start, end, channel,
            coalesce((SELECT group_concat(text, ' ') FROM cues WHERE turn_id = turns.id), '')"""
        source = (
            f"{APPEARANCE_TABLES} JOIN turns ON appearance_id = appearances.id WHERE {condition}"
        )
        return _convert_page(
            _select_page(tables, columns, source, order, values, offset, limit),
            lambda *row: Turn(*self._format_file(row, 2)),
        )

    def _require_turn(self, tables: Transaction, turn_id: int) -> Turn:
        if not (turns := self._read_turns(tables, "turns.id = ?", [turn_id])):
            raise NotFoundError(f"{self.path} has no turn {turn_id}.")
        return turns[0]


def read_speaker(tables: Transaction, speaker_id: int) -> IndexedSpeaker:
    query = f"SELECT {SPEAKER_COLUMNS} FROM speakers WHERE id = ?"
    return _to_speaker(*tables.execute_query(query, speaker_id)[0])


def _to_speaker(speaker_id: int, name: str, is_named: int, *totals: Any) -> IndexedSpeaker:
    return IndexedSpeaker(speaker_id, name, bool(is_named), *totals)


def _select_page(
    tables: Transaction,
    columns: str,
    source: str,
    order: str,
    values: Sequence[object],
    offset: int,
    limit: int | None,
) -> Page[Any]:
    """Return a page of `SELECT columns FROM source ORDER BY order`, with `values` bound."""
    if min(offset, limit or 0) < 0:
        raise InvalidArgumentError("`offset=` and `limit=` cannot be negative.")
    query = f"SELECT {columns} FROM {source} ORDER BY {order} LIMIT ? OFFSET ?"
    rows = tables.execute_query(query, *values, -1 if limit is None else limit, offset)
    if not offset and limit is None:
        return Page(rows, len(rows))
    return Page(rows, tables.select_value(f"SELECT count(*) FROM {source}", *values))


def _convert_page[Item](rows: Page[Any], convert: Callable[..., Item]) -> Page[Item]:
    return Page((convert(*row) for row in rows), rows.total)
