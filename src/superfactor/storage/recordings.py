"""The rows of an analysed recording: its appearances, their turns and their voice data."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from superfactor.data import Integers, Segment
from superfactor.storage.database import Transaction, format_current_time
from superfactor.storage.speakers import delete_empty_speaker, update_speaker
from superfactor.storage.voiceprints import write_voiceprint
from superfactor.system import System, Voiceprint


class NewAppearance(NamedTuple):
    """One speaker of a recording, all of whose turns are in one channel."""

    turns: tuple[Segment, ...]
    #: None if there is too little speech.
    voiceprint: Voiceprint | None
    #: A code for each frame from the start of the file, with 0 where none is kept.
    acoustic_fingerprint: Integers
    #: Whether `voiceprint` leaves out audio that recurs in other recordings.
    is_reduced: bool = False


def insert_recording(
    tables: Transaction,
    seconds: float,
    warnings: Sequence[str],
    appearances: Sequence[NewAppearance],
) -> tuple[int, list[int]]:
    """Return the ids of a new recording and of its `appearances`, which have no speaker yet."""
    recording_id = tables.insert_row(
        "recordings", seconds=seconds, added=format_current_time(), warnings="\n".join(warnings)
    )
    appearance_ids = []
    for turns, voiceprint, fingerprint, is_reduced in appearances:
        total = round(sum(turn.seconds for turn in turns), 2)
        appearance_id = tables.insert_row("appearances", recording_id=recording_id, seconds=total)
        tables.execute_many(
            "INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?, NULL)",
            ((recording_id, appearance_id, turn.start, turn.end, turn.channel) for turn in turns),
        )
        _write_appearance_voiceprint(tables, appearance_id, voiceprint)
        content = zlib.compress(np.trim_zeros(fingerprint, "b").astype("<u4").tobytes())
        tables.insert_row(
            "acoustic_fingerprints", id=appearance_id, is_reduced=is_reduced, content=content
        )
        appearance_ids.append(appearance_id)
    return recording_id, appearance_ids


def _write_appearance_voiceprint(
    tables: Transaction, appearance_id: int, voiceprint: Voiceprint | None
) -> None:
    if voiceprint:
        content = bytes(replace(voiceprint, acoustic_fingerprint=None))
        write_voiceprint(tables, "appearance_voiceprints", appearance_id, content)
    else:
        tables.execute_query("DELETE FROM appearance_voiceprints WHERE owner_id = ?", appearance_id)


def replace_voiceprint(
    tables: Transaction,
    system: System,
    appearance_id: int,
    voiceprint: Voiceprint | None,
    *,
    is_reduced: bool = False,
) -> None:
    """Give a stored appearance another `voiceprint`, and update its speaker."""
    _write_appearance_voiceprint(tables, appearance_id, voiceprint)
    query = "UPDATE acoustic_fingerprints SET is_reduced = ? WHERE id = ?"
    tables.execute_query(query, is_reduced, appearance_id)
    speaker_id = tables.read_value("appearances", "speaker_id", appearance_id)
    update_speaker(tables, system, speaker_id, enrollments_changed=False)


def read_fingerprint(tables: Transaction, appearance_id: int) -> Integers:
    """Return an appearance's acoustic fingerprint, which is empty if it is absent or damaged."""
    content = tables.read_value("acoustic_fingerprints", "content", appearance_id)
    try:
        return np.frombuffer(zlib.decompress(content), "<u4")
    except zlib.error, TypeError, ValueError:
        return np.zeros(0, np.uint32)


def delete_recording(tables: Transaction, system: System, recording_id: int) -> None:
    """Delete a recording, its files and text, and the speakers of whom nothing else is known."""
    query = "SELECT DISTINCT speaker_id FROM appearances WHERE recording_id = ?"
    speaker_ids = tables.select_column(query, recording_id)
    tables.execute_query("DELETE FROM recordings WHERE id = ?", recording_id)
    tables.execute_query("DELETE FROM text_index WHERE rowid = ?", recording_id)
    for speaker_id in speaker_ids:
        update_speaker(tables, system, speaker_id, enrollments_changed=False)
        delete_empty_speaker(tables, speaker_id)


def read_recording_fingerprints(
    tables: Transaction, recording_id: int
) -> dict[int | None, Integers]:
    """Return the acoustic fingerprint of all the appearances in each channel of a recording."""
    query = """SELECT DISTINCT channel, coalesce(source_id, appearance_id) FROM turns
        WHERE recording_id = ?"""
    fingerprints: dict[int | None, Integers] = {}
    for channel, appearance_id in tables.execute_query(query, recording_id):
        codes = read_fingerprint(tables, appearance_id)
        shorter, longer = sorted((codes, fingerprints.get(channel, codes)), key=len)
        fingerprints[channel] = longer | np.pad(shorter, (0, len(longer) - len(shorter)))
    return fingerprints


def read_turns(tables: Transaction, appearance_id: int) -> tuple[Segment, ...]:
    query = "SELECT start, end, NULL, channel FROM turns WHERE appearance_id = ?"
    return tuple(Segment(*row) for row in tables.execute_query(query, appearance_id))
