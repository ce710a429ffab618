"""The corrections that only an archive has. `Gallery` renames, merges, undoes and removes."""

from pathlib import Path

from superfactor.errors import InvalidArgumentError, NotFoundError
from superfactor.report.text import format_time
from superfactor.storage.database import Transaction
from superfactor.storage.history import record_correction
from superfactor.storage.recordings import delete_recording
from superfactor.storage.speakers import create_speaker, get_display_name
from superfactor.tasks.archive.catalog import (
    OPEN_SUGGESTIONS,
    ArchiveCatalog,
    RecordingKey,
    SpeakerKey,
    read_speaker,
)
from superfactor.tasks.archive.results import IndexedSpeaker, Turn


class ArchiveCorrections(ArchiveCatalog):
    """The methods of `Archive` that change appearances, turns and suggestions."""

    def detach(self, appearance_id: int) -> IndexedSpeaker:
        """Make an appearance a new speaker, who is returned and never linked back."""
        with self._store.begin_write() as tables:
            turns = self._read_turns(tables, "appearances.id = ?", [appearance_id], limit=1)
            if not turns:
                raise NotFoundError(f"{self.path} has no appearance {appearance_id}.")
            turn = turns[0]
            query = """SELECT 1 FROM appearances WHERE speaker_id = ? AND id != ?
                UNION SELECT 1 FROM enrollments WHERE speaker_id = ? UNION
                SELECT 1 FROM speakers WHERE id = ? AND name NOT NULL"""
            if not tables.select_value(
                query, turn.speaker_id, appearance_id, *[turn.speaker_id] * 2
            ):
                raise InvalidArgumentError(f"{turn.speaker} is only in {turn.file} already.")
            description = f"Detach {Path(turn.file).name} from {turn.speaker}"
            speaker_ids = turn.speaker_id, (new_id := create_speaker(tables))
            with record_correction(tables, self.system, description, *speaker_ids) as editor:
                editor.move_appearance(appearance_id, new_id)
            return read_speaker(tables, new_id)

    def reassign(self, turn_id: int, speaker: SpeakerKey | None) -> Turn:
        """Give a turn to `speaker` or, with None, to a new speaker. Return the changed turn."""
        with self._store.begin_write() as tables:
            turn = self._require_turn(tables, turn_id)
            new_id = (
                create_speaker(tables)
                if speaker is None
                else self._store.resolve_speaker(tables, speaker)
            )
            if new_id != turn.speaker_id:
                description = (
                    f"Reassign {format_time(turn.start)} of {Path(turn.file).name} from "
                    f"{turn.speaker} to {get_display_name(tables, new_id)}"
                )
                speaker_ids = turn.speaker_id, new_id
                with record_correction(tables, self.system, description, *speaker_ids) as editor:
                    editor.move_turn(turn_id, new_id)
            return self._require_turn(tables, turn_id)

    def accept_suggestion(self, suggestion_id: int) -> IndexedSpeaker:
        """Merge a suggestion's speakers into the named or else the older one, who is returned."""
        with self._store.begin_write() as tables:
            speakers = self._read_suggested_speakers(tables, suggestion_id)
            target, source = sorted(speakers, key=lambda speaker: not speaker.is_named)
            self._merge_speakers(tables, source.id, target.id)
            return read_speaker(tables, target.id)

    def reject_suggestion(self, suggestion_id: int) -> None:
        """Record that a suggestion's speakers are two people, who are then never linked."""
        with self._store.begin_write() as tables:
            first, second = self._read_suggested_speakers(tables, suggestion_id)
            description = f"Keep {first.name} and {second.name} apart"
            with record_correction(tables, self.system, description) as editor:
                editor.separate_speakers(first.id, second.id)

    def _read_suggested_speakers(
        self, tables: Transaction, suggestion_id: int
    ) -> list[IndexedSpeaker]:
        query = f"SELECT first_id, second_id FROM {OPEN_SUGGESTIONS} WHERE id = ?"
        if not (rows := tables.execute_query(query, suggestion_id)):
            raise NotFoundError(f"{self.path} has no open suggestion {suggestion_id}.")
        return [read_speaker(tables, speaker_id) for speaker_id in rows[0]]

    def remove_recording(self, recording: RecordingKey) -> None:
        """Erase a recording's paths, turns, text and voice data, and the history of corrections.

        The audio file stays. It is indexed again only if it is named itself.
        """
        with self._store.begin_erasure() as tables:
            recording_id = self._resolve_recording(tables, recording)
            tables.execute_query(
                "INSERT OR IGNORE INTO removed_hashes "
                "SELECT content_hash FROM files WHERE recording_id = ?",
                recording_id,
            )
            delete_recording(tables, self.system, recording_id)
