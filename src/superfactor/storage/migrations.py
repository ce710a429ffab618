"""Migration of galleries of formats 1 and 2. tests/released has a file of each.

Both have `people (name, recordings, seconds, voice)` and `recordings (name, statistics)`.
"""

import json
import math
import zlib
from typing import NamedTuple

import numpy as np

from superfactor.io import container
from superfactor.pipeline.encoding import from_columns, to_columns
from superfactor.storage.database import Transaction
from superfactor.storage.enrollments import Entry
from superfactor.storage.speakers import create_speaker, set_voiceprint, update_speaker
from superfactor.system import System, Voiceprint


class LegacySpeaker(NamedTuple):
    name: str
    #: The content of each entry in the current format, or None if it is damaged.
    entries: list[bytes | None]
    #: None if it has to be computed from the entries.
    voiceprint: Voiceprint | None


def read_legacy_speakers(tables: Transaction, version: int, system: System) -> list[LegacySpeaker]:
    """Return everyone in a gallery of format `version`."""
    layout = tables.read_value("about", "layout", 1) if system.get_matcher().symmetric else None
    speakers = []
    for rowid, name in tables.execute_query("SELECT rowid, name FROM people"):
        query = "SELECT rowid FROM recordings WHERE name = ? ORDER BY rowid"
        row_ids = tables.select_column(query, name)
        entries = [tables.read_value("recordings", "statistics", row_id) for row_id in row_ids]
        if version == 1:
            decoded = (Entry.from_bytes(content, version) for content in entries)
            entries = [entry and bytes(entry) for entry in decoded]
        entries = [content if isinstance(content, bytes) else None for content in entries]
        content = tables.read_value("people", "voice", rowid)
        voiceprint = _decode_voiceprint(system, str(name), layout, content) if layout else None
        speakers.append(LegacySpeaker(str(name), entries or [None], voiceprint))
    return speakers


def drop_legacy_tables(tables: Transaction) -> None:
    for table in "model", "changes", "about", "people", "recordings":
        tables.execute_query(f"DROP TABLE IF EXISTS {table}")


def insert_legacy_speakers(
    tables: Transaction, system: System, speakers: list[LegacySpeaker]
) -> None:
    for name, entries, voiceprint in speakers:
        speaker_id = create_speaker(tables, name)
        for content in entries:
            tables.insert_row("enrollments", speaker_id=speaker_id, content=content)
        if voiceprint:
            set_voiceprint(tables, speaker_id, voiceprint)
        else:
            update_speaker(tables, system, speaker_id)


def _decode_voiceprint(system: System, name: str, layout: str, content: bytes) -> Voiceprint | None:
    """Return format 2's `content`, a CRC-32 and the fields of `layout`, or None on damage."""
    try:
        checksum = zlib.crc32(content[4:], zlib.crc32(name.encode())).to_bytes(4, "little")
        shapes, values = json.loads(layout), np.frombuffer(content, "<f4", offset=4)
        *fields, remainder = np.split(values, np.cumsum([*map(math.prod, shapes.values())]))
        pairs = zip(shapes.items(), fields, strict=True)
        columns = {key: field.reshape(1, *shape) for (key, shape), field in pairs}
        for key in columns:
            if key == "recordings" or key.startswith("class"):
                columns[key] = columns[key].astype(int)
        enroll = from_columns(columns)
    except container.PARSE_ERRORS:
        return None
    is_valid = checksum == content[:4] and columns.keys() <= to_columns(enroll).keys()
    return (
        Voiceprint(system.name, system.id, enroll, enroll)
        if is_valid and not len(remainder)
        else None
    )
