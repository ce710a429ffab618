"""The stored transcripts, and their full-text index.

A recording is one FTS5 document with a line for each cue. So a phrase is found across cues, and
reassigning a turn leaves the index as it is.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from superfactor.data import Segment
from superfactor.data.transcripts import Transcript, TranscriptSegment, Word
from superfactor.errors import InvalidArgumentError, require_type
from superfactor.io.transcripts import assign_speakers
from superfactor.io.transcripts.words import UNSPACED_SCRIPT
from superfactor.storage.database import Transaction
from superfactor.storage.speakers import DISPLAY_NAME

#: FTS5 puts these around a match. Indexed text has no control characters of its own.
MATCH_START, MATCH_END = "\x02", "\x03"
#: The label of the turns of a removed speaker.
ERASED = "0"


class Cue(NamedTuple):
    turn_id: int | None
    start: float
    end: float
    text: str


def write_transcript(tables: Transaction, recording_id: int, transcript: Transcript) -> None:
    """Replace a recording's cues with `transcript`, split among its turns."""
    query = "SELECT id, start, end, appearance_id, channel FROM turns WHERE recording_id = ?"
    turns = defaultdict[str | None, dict[int, Segment]](dict)
    for turn_id, start, end, appearance_id, channel in tables.execute_query(query, recording_id):
        label = str(appearance_id or ERASED)
        turns[label][turn_id] = Segment(start, end, label, channel)
    all_turns = [turn for group in turns.values() for turn in group.values()]
    tables.execute_query("DELETE FROM cues WHERE recording_id = ?", recording_id)
    cues = assign_speakers(transcript, all_turns).segments
    for cue in (cue for cue in cues if cue.speaker != ERASED):
        tables.insert_row(
            "cues",
            recording_id=recording_id,
            turn_id=_find_turn_id(cue, turns[cue.speaker]),
            start=cue.start,
            end=cue.end,
            text=cue.text.encode(errors="replace").decode(),
            words=json.dumps(cue.words),
        )
    update_text_index(tables, recording_id)


def _find_turn_id(cue: Segment, turns: dict[int, Segment]) -> int | None:
    """Return the id of the one of `turns` that overlaps `cue` longest, or is nearest to it."""

    def measure_overlap(turn_id: int) -> float:
        return min(cue.end, turns[turn_id].end) - max(cue.start, turns[turn_id].start)

    return max(turns, key=measure_overlap, default=None)


def read_segments(tables: Transaction, recording_id: int) -> tuple[TranscriptSegment, ...]:
    """Return a recording's cues, with the names that their speakers have now."""
    query = f"""
        SELECT cues.start, cues.end, {DISPLAY_NAME}, channel, text, words
        FROM cues LEFT JOIN turns ON turns.id = turn_id
        LEFT JOIN appearances ON appearances.id = appearance_id
        LEFT JOIN speakers ON speakers.id = speaker_id
        WHERE cues.recording_id = ? ORDER BY cues.id"""
    return tuple(
        TranscriptSegment(start, end, name, channel, text, (*map(Word._make, json.loads(words)),))
        for start, end, name, channel, text, words in tables.execute_query(query, recording_id)
    )


def _read_cues(tables: Transaction, recording_id: int) -> list[Cue]:
    query = "SELECT turn_id, start, end, text FROM cues WHERE recording_id = ? ORDER BY id"
    return [Cue(*row) for row in tables.execute_query(query, recording_id)]


def update_text_index(tables: Transaction, recording_id: int) -> None:
    tables.execute_query("DELETE FROM text_index WHERE rowid = ?", recording_id)
    if lines := [_format_line(cue.text) for cue in _read_cues(tables, recording_id)]:
        tables.insert_row("text_index", rowid=recording_id, lines="\n".join(lines))


def _format_line(text: str) -> str:
    """Return `text` on one line. In a script without spaces, each character becomes a token."""
    folded = unicodedata.normalize("NFKC", text.casefold())
    return UNSPACED_SCRIPT.sub(r" \g<0> ", re.sub('[\0-\x1f"\ud800-\udfff]', " ", folded))


def find_phrase(tables: Transaction, phrase: str) -> Iterator[tuple[int, list[Cue]]]:
    """Yield a recording id and its cues for each occurrence of the words of `phrase`."""
    require_type(phrase, str, "text")
    if not any(map(str.isalnum, phrase)):
        raise InvalidArgumentError(f"`text=` is {phrase!r}. Give at least one word to search for.")
    query = "SELECT rowid FROM text_index WHERE lines MATCH ? ORDER BY rowid"
    for recording_id in tables.select_column(query, match := f'"{_format_line(phrase)}"'):
        query = "SELECT highlight(text_index, 0, ?, ?) FROM text_index(?) WHERE rowid = ?"
        lines = tables.select_value(query, MATCH_START, MATCH_END, match, recording_id)
        cues, ranges, end = _read_cues(tables, recording_id), dict[tuple[int, int], None](), 0
        # The parts alternate between the text before a match and the match.
        parts = re.split(f"[{MATCH_START}{MATCH_END}]", lines)
        for before, matched in zip(parts[::2], parts[1::2], strict=False):
            start = end + before.count("\n")
            ranges[start, (end := start + matched.count("\n"))] = None
        yield from ((recording_id, cues[first : last + 1]) for first, last in ranges)
