"""A file that is another encoding of an indexed recording, or an edited version of one."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from superfactor.data import Integers, Segment
from superfactor.features import FRAME_RATE
from superfactor.features.acoustic_fingerprint import (
    BIT_COUNT,
    MAX_COPY_ERROR_RATE,
    count_bit_errors,
    find_shifts,
)
from superfactor.storage.database import Transaction
from superfactor.storage.history import Editor
from superfactor.storage.recordings import read_recording_fingerprints
from superfactor.storage.speakers import update_speaker
from superfactor.system import System
from superfactor.tasks.archive.analysis import SAMPLE_STEP, AnalyzedFile

#: Codecs delay and pad a copy by less than this many frames.
MAX_DELAY_FRAMES = 30
#: A copy has no run of this many sampled frames of speech (3 s) with fewer matches than that.
WINDOW_SIZE, MIN_MATCH_COUNT = 12, 2
MAX_BIT_ERRORS = MAX_COPY_ERROR_RATE * BIT_COUNT


def is_copy_of(tables: Transaction, file: AnalyzedFile, recording_id: int) -> bool:
    """Return whether `file` has the same speech at the same times as an indexed recording."""
    seconds = tables.select_value("SELECT seconds FROM recordings WHERE id = ?", recording_id)
    if seconds is None or abs(seconds - file.seconds) * FRAME_RATE > MAX_DELAY_FRAMES:
        return False
    stored = read_recording_fingerprints(tables, recording_id)
    if not stored or stored.keys() != file.fingerprints.keys():
        return False
    query = """SELECT start, end FROM turns WHERE recording_id = ? AND channel IS ? AND NOT EXISTS (
        SELECT 1 FROM acoustic_fingerprints WHERE id = coalesce(source_id, appearance_id)
    )"""
    for channel, old in stored.items():
        new = file.fingerprints[channel].copy()
        for start, end in tables.execute_query(query, recording_id, channel):  # Erased turns.
            new[round(start * FRAME_RATE) : round(end * FRAME_RATE)] = 0
        if not _has_same_speech(old, new):
            return False
    return True


def _has_same_speech(old: Integers, new: Integers) -> bool:
    frames = np.arange(0, max(len(old), len(new)), SAMPLE_STEP)
    old_codes = np.pad(old, (0, len(new)))[frames]
    delays = np.arange(2 * MAX_DELAY_FRAMES + 1)[:, None]
    new_codes = np.pad(new, (MAX_DELAY_FRAMES, MAX_DELAY_FRAMES + len(old)))[frames + delays]
    is_match = (np.bitwise_count(old_codes ^ new_codes) <= MAX_BIT_ERRORS) & (old_codes > 0)
    best = is_match.sum(axis=1).argmax()
    matches = is_match[best, (old_codes | new_codes[best]) > 0]
    if not len(matches) or matches.mean() < 0.5:
        return False
    window = np.ones(min(WINDOW_SIZE, len(matches)))
    return bool(np.convolve(matches, window, "valid").min() >= MIN_MATCH_COUNT)


def inherit_speakers(
    tables: Transaction, system: System, file: AnalyzedFile, old_id: int, new_id: int
) -> list[int]:
    """Give the turns of recording `new_id` the speakers that their audio has in `old_id`.

    So corrections outlive an edit of the file. Return the appearances that now have a speaker.
    """
    query = "SELECT id, appearance_id, start, end, channel FROM turns WHERE recording_id = ?"
    turn_ids, appearance_ids, starts, ends, channels = (
        np.array(tables.execute_query(query, new_id), object).reshape(-1, 5).T
    )
    votes, reassigned = Counter[tuple[int, int]](), dict[int, int]()
    for turn, speaker_id, is_reassigned in _align_turns(tables, file, old_id):
        overlaps = np.minimum(ends, turn.end) - np.maximum(starts, turn.start)
        for row in np.flatnonzero((2 * overlaps > ends - starts) & (channels == turn.channel)):
            if is_reassigned:
                reassigned[turn_ids[row]] = speaker_id
            else:
                votes[appearance_ids[row], speaker_id] += overlaps[row]
    speaker_ids = dict(pair for pair, _ in reversed(votes.most_common()))
    query = "UPDATE appearances SET speaker_id = ? WHERE id = ?"
    tables.execute_many(query, (pair[::-1] for pair in speaker_ids.items()))
    for turn_id, appearance_id in zip(turn_ids, appearance_ids, strict=True):
        if (speaker_id := reassigned.get(turn_id, 0)) and appearance_id not in speaker_ids:
            speaker_ids[appearance_id] = speaker_id
            tables.execute_query(query, speaker_id, appearance_id)
        elif speaker_id and speaker_id != speaker_ids[appearance_id]:
            Editor(tables).move_turn(turn_id, speaker_id)
    for speaker_id in {*speaker_ids.values(), *reassigned.values()}:
        update_speaker(tables, system, speaker_id, enrollments_changed=False)
    return [*speaker_ids]


def _align_turns(
    tables: Transaction, file: AnalyzedFile, recording_id: int
) -> Iterator[tuple[Segment, int, bool]]:
    """Yield each indexed turn that `file` still has, at its new times, with its speaker id and
    whether it was reassigned."""
    query = """SELECT start, end, speaker_id, source_id NOT NULL FROM turns JOIN appearances
        ON appearances.id = appearance_id WHERE turns.recording_id = ? AND channel IS ?"""
    for channel, old in read_recording_fingerprints(tables, recording_id).items():
        new = file.fingerprints.get(channel, old[:0])
        shifts = find_shifts(old, new).tolist()
        rows = tables.execute_query(query, recording_id, channel)
        for start, end, speaker_id, is_reassigned in rows:
            codes = old[(first := round(start * FRAME_RATE)) : round(end * FRAME_RATE)]
            for shift in shifts:
                errors = count_bit_errors(codes, new, first + shift)[1]
                if 2 * len(errors) > np.count_nonzero(codes) and errors.mean() < MAX_BIT_ERRORS:
                    start, end = (max(time + shift / FRAME_RATE, 0) for time in (start, end))
                    yield Segment(start, end, None, channel), speaker_id, is_reassigned
                    break
