"""Deletion of everything that an archive or a gallery holds of one speaker."""

from superfactor.storage.database import Transaction
from superfactor.storage.speakers import update_speaker
from superfactor.storage.transcripts import update_text_index
from superfactor.storage.voiceprints import write_voiceprint
from superfactor.system import System


def delete_speaker(tables: Transaction, system: System, speaker_id: int) -> None:
    """Delete a speaker's names, voice data and words. Only the times of their turns remain."""
    turns = """SELECT turns.id, turns.recording_id, source_id FROM turns
        JOIN appearances ON appearances.id = appearance_id WHERE speaker_id = ?"""
    rows = tables.execute_query(turns, speaker_id)
    tables.execute_many("DELETE FROM cues WHERE turn_id = ?", ((row[0],) for row in rows))
    tables.execute_query("DELETE FROM speakers WHERE id = ?", speaker_id)
    for recording_id in {row[1] for row in rows}:
        update_text_index(tables, recording_id)
    # A reassigned turn is still in its first voiceprint. `index` computes that again without it.
    query = """SELECT appearances.id, speaker_id FROM appearances
        JOIN appearance_voiceprints ON owner_id = appearances.id
        WHERE appearances.id IN (SELECT value FROM json_each(?))"""
    for source_id, owner_id in tables.execute_query(query, [row[2] for row in rows if row[2]]):
        write_voiceprint(tables, "appearance_voiceprints", source_id, None)
        tables.execute_query("DELETE FROM acoustic_fingerprints WHERE id = ?", source_id)
        update_speaker(tables, system, owner_id, enrollments_changed=False)
