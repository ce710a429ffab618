"""Removal of recurring audio, such as a recorded greeting, from the voiceprints of appearances.

An appearance that is only that audio keeps it: it is one voice wherever it recurs.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from superfactor.data import Bools, Segment
from superfactor.errors import UnreadableAudioError
from superfactor.features import FRAME_RATE
from superfactor.features.windows import find_runs, to_frame_mask
from superfactor.pipeline.recurrence import (
    CODE_MASK,
    SPEAKER_FLAG,
    find_recurring_audio,
    find_shared_audio,
    is_fully_shared,
)
from superfactor.storage.database import Transaction
from superfactor.storage.files import PathCodec
from superfactor.storage.recordings import (
    NewAppearance,
    read_fingerprint,
    read_recording_fingerprints,
    read_turns,
    replace_voiceprint,
)
from superfactor.system import System, Voiceprint
from superfactor.tasks.archive.sources import embed_turns, locate_appearance

#: A smaller share of an appearance than this has no effect on its links.
MIN_SHARE = 0.1
#: Recurring audio stays in a voiceprint if it matches the rest with this llr, as an excerpt does.
MIN_SAME_SPEAKER_LLR = 3.0


def exclude_recurrences(
    tables: Transaction,
    system: System,
    paths: PathCodec,
    path: Path,
    appearance: NewAppearance,
    neighbor_ids: Sequence[int],
) -> NewAppearance:
    """Return `appearance` of `path` without the audio that it shares with the stored appearances
    `neighbor_ids`, and update those likewise."""
    codes = appearance.acoustic_fingerprint
    mask = np.zeros(len(codes), bool)
    for neighbor_id in neighbor_ids:
        neighbor_codes = read_fingerprint(tables, neighbor_id)
        if not (shared := find_shared_audio(codes, [neighbor_codes])).any():
            continue
        mask |= shared
        if tables.read_value("acoustic_fingerprints", "is_reduced", neighbor_id):
            continue
        neighbor = NewAppearance(read_turns(tables, neighbor_id), None, neighbor_codes)
        if _is_partly_shared(neighbor, shared := find_shared_audio(neighbor_codes, [codes])):
            with suppress(UnreadableAudioError):
                source = locate_appearance(tables, paths, neighbor_id)
                if reduced := _embed_remainder(system, source, neighbor.turns, shared):
                    replace_voiceprint(tables, system, neighbor_id, reduced, is_reduced=True)
    if _is_partly_shared(appearance, mask) and (
        reduced := _embed_remainder(system, path, appearance.turns, mask)
    ):
        return appearance._replace(voiceprint=reduced, is_reduced=True)
    return appearance


def _is_partly_shared(appearance: NewAppearance, mask: Bools) -> bool:
    seconds = sum(turn.seconds for turn in appearance.turns)
    is_large = bool(mask.sum() > MIN_SHARE * seconds * FRAME_RATE)
    return is_large and not is_fully_shared([appearance.acoustic_fingerprint], [mask])


def _embed_remainder(
    system: System, path: Path, turns: Sequence[Segment], mask: Bools
) -> Voiceprint | None:
    """Return the voiceprint of `turns` without the frames in `mask`, if those are another voice."""
    bounds = np.array([(turn.start, turn.end) for turn in turns]) * FRAME_RATE
    is_turn = to_frame_mask(bounds.round().astype(int), max(len(mask), round(bounds.max())))
    is_shared = np.pad(mask, (0, len(is_turn) - len(mask)))

    def embed_frames(is_selected: Bools) -> Voiceprint | None:
        ranges = (find_runs(is_selected) / FRAME_RATE).tolist()
        channel = turns[0].channel
        return embed_turns(
            system, path, [Segment(start, end, None, channel) for start, end in ranges]
        )

    original, recurring = embed_frames(is_turn & ~is_shared), embed_frames(is_turn & is_shared)
    if original and recurring and system.match([original], [recurring]) < MIN_SAME_SPEAKER_LLR:
        return original
    return None


def is_recurring_in(tables: Transaction, appearance_id: int, voiceprint: Voiceprint) -> bool:
    """Return whether an appearance and `voiceprint` rest on audio that recurs in their recordings.

    A copy or an excerpt does not count.
    """
    known = voiceprint.acoustic_fingerprint
    if known is None or tables.read_value("acoustic_fingerprints", "is_reduced", appearance_id):
        return False
    codes = read_fingerprint(tables, appearance_id)
    shared = find_shared_audio(codes, [np.where(known & SPEAKER_FLAG, known & CODE_MASK, 0)])
    if np.count_nonzero(codes[shared]) <= MIN_SHARE * np.count_nonzero(codes):
        return False
    recording_id = tables.read_value("appearances", "recording_id", appearance_id)
    channels = read_recording_fingerprints(tables, recording_id).values()
    return any(find_recurring_audio(known & CODE_MASK, channel) for channel in channels)
