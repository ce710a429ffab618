"""Audio that recurs across recordings, such as a recorded greeting. It is no evidence."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from superfactor.backend.calibration import MIN_SECONDS
from superfactor.data import Bools, Floats, Integers
from superfactor.diagnostics import warn
from superfactor.features import FRAME_RATE
from superfactor.features.acoustic_fingerprint import find_shared_frames
from superfactor.features.speech import fill_gaps
from superfactor.features.windows import find_runs
from superfactor.pipeline.analysis import Analysis, AnalyzedSpeaker
from superfactor.pipeline.pipeline import Pipeline
from superfactor.pipeline.voiceprint import Voiceprint
from superfactor.report.text import format_count, format_time_ranges

#: Recordings are copies if they have fewer frames of speech than this outside the shared audio.
MIN_ORIGINAL_FRAMES = 2 * MIN_SECONDS * FRAME_RATE
#: Shared audio continues through a pause of fewer frames than this.
MAX_GAP_FRAMES = 110
#: A voiceprint keeps this many frames of fingerprint, with a flag on those that it was made of.
MAX_VOICEPRINT_FRAMES, SPEAKER_FLAG = 30 * FRAME_RATE, np.uint32(1 << 31)
CODE_MASK = ~SPEAKER_FLAG
#: Unrelated fingerprints of that length seldom have this many identical codes.
MIN_COMMON_CODES = 2
#: Recurring audio decides a score if it is this share of the speech in both voiceprints.
MIN_RECURRING_SHARE = 0.15


def find_shared_audio(fingerprint: Integers, others: Iterable[Integers]) -> Bools:
    """Return which frames of the acoustic `fingerprint` are the same audio as some of `others`."""
    mask = np.zeros(len(fingerprint), bool)
    for other in others:
        mask |= fill_gaps(find_shared_frames(fingerprint, other), MAX_GAP_FRAMES)
    return mask


def is_fully_shared(fingerprints: Sequence[Integers], masks: Sequence[Bools]) -> bool:
    """Return whether `masks` cover nearly all the speech in `fingerprints`."""
    pairs = zip(fingerprints, masks, strict=True)
    original_count = sum(np.count_nonzero(fingerprint[~mask]) for fingerprint, mask in pairs)
    return any(map(np.any, masks)) and bool(original_count < MIN_ORIGINAL_FRAMES)


def find_recurring_audio(first: Integers, second: Integers) -> tuple[Bools, Bools] | None:
    """Return the frames that two acoustic fingerprints share, as a mask for each.

    The result is None if they share none, or if one is a copy of all or part of the other.
    """
    if not (first_mask := find_shared_audio(first, [second])).any():
        return None
    second_mask = find_shared_audio(second, [first])
    if is_fully_shared([first], [first_mask]) or is_fully_shared([second], [second_mask]):
        return None
    return first_mask, second_mask


def exclude_recurring_audio(
    pipeline: Pipeline, analysis: Analysis, references: Sequence[Integers]
) -> tuple[Analysis, list[Bools]]:
    """Return `analysis` without the audio that recurs from the acoustic fingerprints `references`,
    and a mask of that audio for each of them. Without any, `analysis` itself is returned."""
    masks = [np.zeros(len(channel.speech_mask), bool) for channel in analysis.channels]
    reference_masks = [np.zeros(len(reference), bool) for reference in references]
    for channel, mask in zip(analysis.channels, masks, strict=True):
        for reference, reference_mask in zip(references, reference_masks, strict=True):
            if recurring := find_recurring_audio(channel.acoustic_fingerprint, reference):
                mask |= recurring[0]
                reference_mask |= recurring[1]
    return exclude_audio(pipeline, analysis, masks), reference_masks


def exclude_audio(pipeline: Pipeline, analysis: Analysis, masks: Sequence[Bools]) -> Analysis:
    """Return `analysis` without each channel's mask of recurring audio, and warn of its times."""
    pairs = zip(analysis.channels, masks, strict=True)
    segments = [item for channel, mask in pairs for item in channel.to_segments(find_runs(mask))]
    if not segments:
        return analysis
    warn(
        f"{analysis.file} has the same audio as another recording at "
        f"{format_time_ranges(segments)}, which is no evidence and is left out."
    )
    return pipeline.exclude_frames(analysis, masks)


def extract_voiceprint_fingerprint(speakers: Sequence[AnalyzedSpeaker]) -> Integers:
    """Return the start of the acoustic fingerprint of each of `speakers`' channels, end to end.

    The frames that are the speaker's, and so are in the voiceprint, have `SPEAKER_FLAG` set.
    """
    parts = []
    for speaker in speakers:
        codes = speaker.channel.acoustic_fingerprint
        flagged = np.where(speaker.speech_mask & (codes > 0), codes | SPEAKER_FLAG, codes)
        parts.append(np.trim_zeros(flagged)[: MAX_VOICEPRINT_FRAMES // len(speakers)])
    return np.concatenate(parts)


def get_voiceprint_fingerprints(voiceprint: Voiceprint) -> list[Integers]:
    """Return the acoustic fingerprint of `voiceprint` without flags, as a list of 0 or 1."""
    codes = voiceprint.acoustic_fingerprint
    return [] if codes is None else [codes & CODE_MASK]


def limit_recurring_scores(
    llrs: Floats, enroll: Sequence[Voiceprint], test: Sequence[Voiceprint]
) -> Floats:
    """Return `llrs` (enroll x test), with at most 0 where both voiceprints rest on recurring audio.

    Without the recordings, that audio cannot be excluded.
    """

    @cache
    def list_codes(index: int, is_test: bool) -> Integers:
        codes = (test if is_test else enroll)[index].acoustic_fingerprint
        return np.zeros(0, np.uint32) if codes is None else np.unique(codes[codes > 0] & CODE_MASK)

    limited = llrs.copy()
    for row, column in np.argwhere(llrs > 0).tolist():
        common = np.intersect1d(list_codes(row, False), list_codes(column, True), True)
        if len(common) >= MIN_COMMON_CODES and _is_based_on_recurrence(enroll[row], test[column]):
            limited[row, column] = 0
    if count := np.count_nonzero(limited != llrs):
        warn(
            "The same audio, such as a recorded greeting, is in both voiceprints of "
            f"{format_count(int(count), 'pair')}. It is no evidence, so their log ratios are 0. "
            "`verify` on the recordings compares the rest of the speech."
        )
    return limited


def _is_based_on_recurrence(first: Voiceprint, second: Voiceprint) -> bool:
    first_codes, second_codes = first.acoustic_fingerprint, second.acoustic_fingerprint
    assert first_codes is not None and second_codes is not None
    masks = find_recurring_audio(first_codes & CODE_MASK, second_codes & CODE_MASK)
    return masks is not None and all(
        np.count_nonzero(codes[mask] & SPEAKER_FLAG) >= MIN_RECURRING_SHARE * seconds * FRAME_RATE
        for codes, mask, seconds in zip(
            (first_codes, second_codes), masks, (first.seconds, second.seconds), strict=True
        )
    )
