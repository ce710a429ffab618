"""From labelled windows to speaker turns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from superfactor.data import Integers
from superfactor.features import FRAME_RATE
from superfactor.features.windows import find_runs, merge_ranges
from superfactor.pipeline.analysis import AnalyzedSpeaker
from superfactor.pipeline.windows import Windows

#: A turn ends at a pause of this many frames: in dialogue, and in a monologue, which is thereby
#: divided into phrases.
DIALOGUE_PAUSE_FRAMES, MONOLOGUE_PAUSE_FRAMES = 50, 20
#: A monologue lasts more than the first number of frames, with no pause as long as the second.
MIN_MONOLOGUE_FRAMES, MONOLOGUE_END_FRAMES = 20 * FRAME_RATE, 2 * FRAME_RATE


class SpeakerFrames(NamedTuple):
    """The frame ranges (ranges x 2) of a speaker's turns, and of the speech of theirs alone."""

    turn_bounds: Integers
    speech_bounds: Integers


def build_turns(windows: Windows, labels: Integers) -> list[SpeakerFrames]:
    """Return the frames of each speaker, given the `labels` of all `windows`."""
    return [
        SpeakerFrames(
            join_windows(windows.bounds[labels == label]),
            windows.bounds[(labels == label) & ~windows.overlapped],
        )
        for label in range(labels.max(initial=-1) + 1)
    ]


def join_windows(bounds: Integers) -> Integers:
    """Return the turns (turns x 2) of a speaker whose windows have the sorted `bounds`."""
    passages = merge_ranges(bounds, MONOLOGUE_END_FRAMES)
    is_monologue = np.diff(passages)[:, 0] > MIN_MONOLOGUE_FRAMES
    passage_indices = np.searchsorted(passages[:, 0], bounds[:, 0], "right") - 1
    min_gaps = np.where(is_monologue, MONOLOGUE_PAUSE_FRAMES, DIALOGUE_PAUSE_FRAMES)
    return merge_ranges(bounds, min_gaps[passage_indices])


def make_exclusive(speakers: Sequence[AnalyzedSpeaker]) -> list[AnalyzedSpeaker]:
    """Return `speakers` with turns that do not overlap, in any channel.

    A frame goes to a speaker who has it alone in their channel, or else to the earlier turn.
    """
    frame_count = max((len(speaker.channel.speech_mask) for speaker in speakers), default=0)
    numbers = np.zeros(frame_count, np.int32)
    for ranges in (
        [speaker.turn_bounds for speaker in speakers],
        [merge_ranges(speaker.speech_bounds, 1) for speaker in speakers],
    ):
        rows = (
            (start, end, speaker.number)
            for speaker, bounds in zip(speakers, ranges, strict=True)
            for start, end in bounds.tolist()
        )
        for start, end, number in sorted(rows, reverse=True):
            numbers[start:end] = number
    return [
        replace(speaker, turn_bounds=find_runs(numbers == speaker.number)) for speaker in speakers
    ]
