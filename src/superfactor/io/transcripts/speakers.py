"""Assignment of speaker turns to the words of a transcript."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from superfactor.data import Segment
from superfactor.data.transcripts import Transcript, TranscriptSegment
from superfactor.diagnostics import warn
from superfactor.errors import require_type

#: A speaker's name and channel.
type SpeakerKey = tuple[str | None, int | None]

#: Text that is farther than this from every turn gets no speaker.
MAX_GAP_SECONDS = 1.0
#: A segment without word times is reported if a second speaker has this many seconds of it.
MIN_SECOND_SPEAKER_SECONDS = 1.0


def assign_speakers(transcript: Transcript, turns: Iterable[Segment]) -> Transcript:
    """Return `transcript` with the speaker and channel of `turns` on each segment.

    A segment with word times is split where the speaker changes. One without them gets the speaker
    who overlaps it longest. Text more than a second from every turn gets None. The words and their
    order do not change.

    Examples
    --------
    >>> import superfactor as sf
    >>> words = (sf.Word("Ready?", 0.0, 0.8), sf.Word(" Yes.", 1.1, 1.5))
    >>> segment = sf.TranscriptSegment(0.0, 1.5, text="Ready? Yes.", words=words)
    >>> turns = [sf.Segment(0, 1, "Ann"), sf.Segment(1, 2, "Bob")]
    >>> labeled = sf.assign_speakers(sf.Transcript((segment,)), turns)
    >>> [(segment.speaker, segment.text) for segment in labeled.segments]
    [('Ann', 'Ready?'), ('Bob', 'Yes.')]
    """
    require_type(transcript, Transcript, "transcript")
    turns = _merge_overlapping_turns(turns)
    starts, ends = np.array([(turn.start, turn.end) for turn in turns]).reshape(-1, 2).T
    segments: list[TranscriptSegment] = []
    mixed_count = 0
    for segment in transcript.segments:
        is_near = (starts <= segment.end + MAX_GAP_SECONDS) & (
            ends >= segment.start - MAX_GAP_SECONDS
        )
        near_turns = [turns[index] for index in np.flatnonzero(is_near)]
        overlaps = _measure_overlaps(segment.start, segment.end, near_turns)
        if segment.words:
            segments += _split_segment(segment, near_turns, overlaps)
        else:
            speaker, channel = _select_speaker(overlaps, overlaps)
            segments.append(replace(segment, speaker=speaker, channel=channel))
            mixed_count += (
                sum(seconds >= MIN_SECOND_SPEAKER_SECONDS for seconds in overlaps.values()) > 1
            )
    if mixed_count:
        warn(
            f"Segments with several speakers and no usable word times: {mixed_count:,}. Each has "
            "the speaker who overlaps it longest. A transcript with word times is split exactly."
        )
    if unassigned := [segment for segment in segments if segment.speaker is None]:
        warn(
            f"Segments with no speaker, because no turn is near them: {len(unassigned):,} of "
            f"{len(segments):,}, the first at {unassigned[0].start:.1f} s. Their text is kept."
        )
    return replace(transcript, segments=tuple(segments))


def _merge_overlapping_turns(turns: Iterable[Segment]) -> list[Segment]:
    """Return `turns`, with those that overlap within one speaker and channel joined."""
    turns_by_speaker: dict[SpeakerKey, list[Segment]] = {}
    for turn in sorted(turns, key=lambda turn: turn.start):
        merged = turns_by_speaker.setdefault((turn.speaker, turn.channel), [])
        if merged and turn.start <= merged[-1].end:
            merged[-1] = replace(merged[-1], end=max(turn.end, merged[-1].end))
        else:
            merged.append(turn)
    return [turn for merged in turns_by_speaker.values() for turn in merged]


def _measure_overlaps(
    start: float, end: float, turns: Sequence[Segment]
) -> dict[SpeakerKey, float]:
    """Return each near speaker's seconds of overlap with a range, or minus their distance to it."""
    overlaps: dict[SpeakerKey, float] = {}
    for turn in turns:
        overlap = round(min(end, turn.end) - max(start, turn.start), 3)
        if overlap >= -MAX_GAP_SECONDS:
            key = turn.speaker, turn.channel
            previous = overlaps.get(key, -MAX_GAP_SECONDS)
            overlaps[key] = (
                previous + overlap if min(previous, overlap) > 0 else max(previous, overlap)
            )
    return overlaps


def _select_speaker(
    overlaps: dict[SpeakerKey, float], segment_overlaps: dict[SpeakerKey, float]
) -> SpeakerKey:
    """Return the key with the largest of `overlaps`. `segment_overlaps` breaks ties."""
    return max(
        overlaps,
        key=lambda key: (overlaps[key], segment_overlaps.get(key, 0)),
        default=(None, None),
    )


def _split_segment(
    segment: TranscriptSegment, turns: Sequence[Segment], overlaps: dict[SpeakerKey, float]
) -> Iterator[TranscriptSegment]:
    """Yield a segment for each run of words of one speaker. The outer times stay the same."""
    runs = [
        (key, list(words))
        for key, words in groupby(
            segment.words,
            lambda word: _select_speaker(_measure_overlaps(word.start, word.end, turns), overlaps),
        )
    ]
    for index, (key, words) in enumerate(runs):
        words[0] = words[0]._replace(text=words[0].text.lstrip())
        start = words[0].start if index else segment.start
        end = words[-1].end if index < len(runs) - 1 else segment.end
        yield TranscriptSegment(
            start, end, *key, "".join(word.text for word in words), tuple(words)
        )
