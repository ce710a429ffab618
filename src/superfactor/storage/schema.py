"""The tables of the current format. A plain gallery leaves those of recordings empty."""

from superfactor.storage.database import Transaction

#: "SPFG", in the file's header.
APPLICATION_ID = 0x53504647
VERSION = 3

#: AUTOINCREMENT keeps an id from being reused. A deleted row takes its voice data with it.
SCHEMA = f"""
CREATE TABLE model (name TEXT NOT NULL, id TEXT NOT NULL, content BLOB NOT NULL) STRICT;
-- Every write sets a new random token, which invalidates readers' caches.
CREATE TABLE changes AS SELECT random() AS token, FALSE AS needs_linking;

CREATE TABLE speakers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT UNIQUE,  -- NULL for "unknown ID".
    name_key TEXT,  -- Ignores case and spacing. It also detects damage to the name.
    merged_into INTEGER REFERENCES speakers ON DELETE CASCADE,
    -- Totals of the appearances, and of the speech in the speaker's voiceprint.
    seconds REAL NOT NULL DEFAULT 0,
    recording_count INTEGER NOT NULL DEFAULT 0,
    enrolled_seconds REAL NOT NULL DEFAULT 0,
    enrolled_count INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX speakers_by_name_key ON speakers (name_key) WHERE name_key NOT NULL;
CREATE INDEX speakers_by_target ON speakers (merged_into) WHERE merged_into NOT NULL;
CREATE INDEX speakers_by_seconds ON speakers (seconds DESC);
CREATE TABLE enrollments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    speaker_id INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE,
    content BLOB
) STRICT;
CREATE INDEX enrollments_by_speaker ON enrollments (speaker_id);
CREATE TABLE speaker_voiceprints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner_id INTEGER NOT NULL UNIQUE REFERENCES speakers ON DELETE CASCADE,
    content BLOB
) STRICT;

CREATE TABLE recordings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    seconds REAL NOT NULL,
    added TEXT NOT NULL,
    warnings TEXT NOT NULL  -- One per line.
) STRICT;
-- Copies share a recording. A file that could never be read has none.
CREATE TABLE files (
    path BLOB PRIMARY KEY,  -- Relative to the archive.
    recording_id INTEGER REFERENCES recordings ON DELETE CASCADE,
    content_hash TEXT,
    version TEXT,  -- Changes whenever the file may have. NULL if the file is missing.
    transcript_version TEXT,
    error_code TEXT,
    error TEXT
) STRICT;
CREATE INDEX files_by_recording ON files (recording_id);
CREATE INDEX files_by_error ON files (path) WHERE error NOT NULL;
CREATE INDEX files_by_hash ON files (content_hash);
-- Recordings that were removed, which indexing their directory does not add again.
CREATE TABLE removed_hashes (content_hash TEXT PRIMARY KEY) STRICT;

-- One speaker of one recording.
CREATE TABLE appearances (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    speaker_id INTEGER REFERENCES speakers ON DELETE CASCADE,  -- NULL only until it is linked.
    seconds REAL NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX appearances_by_recording ON appearances (recording_id);
CREATE INDEX appearances_by_speaker ON appearances (speaker_id, seconds DESC, recording_id);
CREATE TABLE appearance_voiceprints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    owner_id INTEGER NOT NULL UNIQUE REFERENCES appearances ON DELETE CASCADE,
    content BLOB
) STRICT;
CREATE TABLE acoustic_fingerprints (
    id INTEGER PRIMARY KEY REFERENCES appearances ON DELETE CASCADE,
    is_reduced INTEGER NOT NULL,  -- Whether the voiceprint leaves out some recurring audio.
    content BLOB
) STRICT;
-- The turns of a removed speaker keep their times, so that their words are not indexed again.
CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    appearance_id INTEGER REFERENCES appearances ON DELETE SET NULL,
    start REAL NOT NULL,
    end REAL NOT NULL CHECK (end >= start),
    channel INTEGER,
    source_id INTEGER  -- If it was reassigned, the appearance whose voiceprint includes it.
) STRICT;
CREATE INDEX turns_by_recording ON turns (recording_id);
CREATE INDEX turns_by_appearance ON turns (appearance_id);

-- Pairs of speakers who may be one person or, if rejected, are not.
CREATE TABLE suggestions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    first_id INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE,
    second_id INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE,
    llr REAL,
    is_rejected INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX suggestions_by_first ON suggestions (first_id);
CREATE INDEX suggestions_by_second ON suggestions (second_id);

-- A transcript, split where the turn changes. The text index has one line for each cue.
CREATE TABLE cues (
    id INTEGER PRIMARY KEY,
    recording_id INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    turn_id INTEGER REFERENCES turns ON DELETE CASCADE,
    start REAL NOT NULL,
    end REAL NOT NULL,
    text TEXT NOT NULL,
    words TEXT NOT NULL  -- JSON: the text, start and end of each word.
) STRICT;
CREATE INDEX cues_by_recording ON cues (recording_id);
CREATE INDEX cues_by_turn ON cues (turn_id);
CREATE VIRTUAL TABLE text_index USING fts5 (
    lines, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
);

CREATE TABLE corrections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    description TEXT NOT NULL,
    speaker_ids TEXT NOT NULL,  -- JSON: the speakers that it changed.
    created TEXT NOT NULL
) STRICT;
-- What a correction overwrote. A NULL column marks a row that it inserted.
CREATE TABLE undo_log (
    id INTEGER PRIMARY KEY,
    correction_id INTEGER NOT NULL REFERENCES corrections ON DELETE CASCADE,
    table_name TEXT NOT NULL,
    row_id INTEGER NOT NULL,
    column_name TEXT,
    old_value ANY
) STRICT;
CREATE INDEX undo_log_by_correction ON undo_log (correction_id);

PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION}
"""


def create_tables(tables: Transaction) -> None:
    # `executescript` would commit the open transaction.
    for statement in SCHEMA.split(";\n"):
        tables.execute_query(statement)


def read_change_token(tables: Transaction) -> object:
    """Return a value that differs after every write, for use as a cache key."""
    return tables.execute_query("SELECT token FROM changes")


def has_recordings(tables: Transaction) -> bool:
    """Return whether the file is an archive, and not a plain gallery."""
    return bool(tables.select_value("SELECT 1 FROM recordings LIMIT 1"))
