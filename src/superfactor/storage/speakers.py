"""The rows of speakers: their names, their totals and their voiceprints."""

import re
import unicodedata

from superfactor.errors import InvalidArgumentError, format_names, require_type
from superfactor.storage.database import Transaction
from superfactor.storage.enrollments import embed_entries, read_entries
from superfactor.storage.voiceprints import read_voiceprints, write_voiceprint
from superfactor.system import System, Voiceprint
from superfactor.system.pooling import pool_voiceprints

#: SQL for a speaker's name as it is shown.
DISPLAY_NAME = "coalesce(speakers.name, 'unknown ' || speakers.id)"
#: A speaker is represented by the voiceprints of at most this many appearances, the longest.
MAX_REPRESENTATIVE_COUNT = 16


def normalize_name(name: str) -> str:
    """Validate `name`, and return it stripped and in Unicode normal form C."""
    require_type(name, str, "name")
    normalized = unicodedata.normalize("NFC", name.strip())
    if not normalized or any(
        unicodedata.category(character) in ("Cc", "Cs") for character in normalized
    ):
        raise InvalidArgumentError(f"{name!r} cannot be a name. Give visible text, on one line.")
    return normalized


def fold_name(name: str) -> str:
    """Return the key by which names are compared, which ignores case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name.casefold()).split())


def find_speaker_id(tables: Transaction, speaker: int | str) -> int | None:
    """Return the id of the speaker with this id or name, after any merge, or None."""
    if isinstance(speaker, int):
        query = "SELECT coalesce(merged_into, id) FROM speakers WHERE id = ?"
        speaker_id: int | None = tables.select_value(query, speaker)
        return speaker_id
    key = fold_name(name := normalize_name(speaker))
    query = "SELECT name, id FROM speakers WHERE name_key = ? OR name = ?"
    ids_by_name: dict[str, int] = dict(tables.execute_query(query, key, name))
    if len(ids_by_name) > 1 and name not in ids_by_name:  # Format 1 allowed "Ann" beside "ann".
        raise InvalidArgumentError(
            f"{name!r} could be {format_names([*ids_by_name])}. Type it as it is listed."
        )
    if ids_by_name:
        return ids_by_name.get(name) or ids_by_name.popitem()[1]
    match = re.fullmatch(r"unknown ([0-9]{1,18})", key)
    return find_speaker_id(tables, int(match[1])) if match else None


def get_name(tables: Transaction, speaker_id: int | None) -> str | None:
    """Return the name of `speaker_id`, or None if they are unnamed or do not exist."""
    name: str | None = tables.select_value("SELECT name FROM speakers WHERE id = ?", speaker_id)
    return name


def get_display_name(tables: Transaction, speaker_id: int) -> str:
    return str(tables.select_value(f"SELECT {DISPLAY_NAME} FROM speakers WHERE id = ?", speaker_id))


def create_speaker(tables: Transaction, name: str | None = None) -> int:
    """Return the id of a new speaker. Without `name`, it is one that nobody is named after."""
    while True:
        speaker_id = tables.insert_row("speakers", name=name, name_key=name and fold_name(name))
        if name or find_speaker_id(tables, f"unknown {speaker_id}") == speaker_id:
            return speaker_id
        tables.execute_query("DELETE FROM speakers WHERE id = ?", speaker_id)


def list_representatives(tables: Transaction, speaker_ids: list[int]) -> list[tuple[int, int, int]]:
    """Return the appearance id, speaker id and recording id of each speaker's representatives."""
    query = """
        SELECT appearances.id, speaker_id, recording_id FROM json_each(?) JOIN appearances
        ON appearances.id IN (
            SELECT a.id FROM appearances a JOIN appearance_voiceprints ON owner_id = a.id
            WHERE a.speaker_id = value ORDER BY a.seconds DESC LIMIT ?
        )"""
    return tables.execute_query(query, speaker_ids, MAX_REPRESENTATIVE_COUNT)


def pool_appearances(tables: Transaction, system: System, speaker_id: int) -> Voiceprint | None:
    """Return the voiceprint of a speaker's representatives, or None if there are none."""
    appearance_ids = [row[0] for row in list_representatives(tables, [speaker_id])]
    if (batch := read_voiceprints(tables, "appearance_voiceprints", appearance_ids).batch) is None:
        return None
    enroll = pool_voiceprints(matcher := system.get_matcher(), batch.enroll)
    test = enroll if matcher.symmetric else pool_voiceprints(matcher, batch.test)
    return Voiceprint(system.name, system.id, enroll, test)


def update_speaker(
    tables: Transaction, system: System, speaker_id: int, *, enrollments_changed: bool = True
) -> None:
    """Recompute a speaker's totals and voiceprint, after any change to their rows.

    The voiceprint is that of the enrolled entries or, for a named speaker without any, of the
    appearances. A speaker who has one is in the gallery.
    """
    (name,) = tables.select_column(
        """UPDATE speakers SET (seconds, recording_count) = (
            SELECT round(total(seconds), 2), count(DISTINCT recording_id) FROM appearances
            WHERE speaker_id = speakers.id
        ) WHERE id = ? RETURNING name""",
        speaker_id,
    )
    if not tables.select_value("SELECT 1 FROM enrollments WHERE speaker_id = ?", speaker_id):
        voiceprint = pool_appearances(tables, system, speaker_id) if name else None
        set_voiceprint(tables, speaker_id, voiceprint)
    elif enrollments_changed:
        entries = read_entries(tables, speaker_id).values()
        voiceprint = embed_entries(system, [*filter(None, entries)]) if all(entries) else None
        set_voiceprint(tables, speaker_id, voiceprint, len(entries))


def set_voiceprint(
    tables: Transaction, speaker_id: int, voiceprint: Voiceprint | None, entry_count: int = 0
) -> None:
    """Store a speaker's `voiceprint`. Without one, an `entry_count` marks them as damaged."""
    totals = (voiceprint.recordings, voiceprint.seconds) if voiceprint else (entry_count, 0)
    query = "UPDATE speakers SET enrolled_count = ?, enrolled_seconds = ? WHERE id = ?"
    tables.execute_query(query, *totals, speaker_id)
    if voiceprint:
        write_voiceprint(tables, "speaker_voiceprints", speaker_id, bytes(voiceprint))
    else:
        tables.execute_query("DELETE FROM speaker_voiceprints WHERE owner_id = ?", speaker_id)


def delete_empty_speaker(tables: Transaction, speaker_id: int) -> None:
    """Delete a speaker, with their name, if they have no appearance and nothing enrolled."""
    query = "DELETE FROM speakers WHERE id = ? AND NOT recording_count AND NOT enrolled_count"
    tables.execute_query(query, speaker_id)
