"""The data that the `<speaker-timeline>` element shows. `static/timeline.js` gives its keys."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from superfactor.data import Segment
from superfactor.data.transcripts import TranscriptSegment
from superfactor.io.audio.channels import format_channel
from superfactor.io.escaping import escape_unprintable
from superfactor.report.text import format_time


def build_timeline_data(
    turns: Sequence[Segment],
    start: float,
    end: float,
    *,
    texts: Sequence[str] = (),
    notes: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return the element's data for `turns`, which are sorted by start, without `audio`.

    `texts` has the text of each turn, if any. `notes` has a remark on each turn of some speakers.

    >>> build_timeline_data([Segment(1, 4, "ann"), Segment(3, 4, "bob")], 0, 5)["speakers"]
    [{'name': 'ann', 'note': '0:03.0, 75%'}, {'name': 'bob', 'note': '0:01.0, 25%'}]
    """
    lanes = _group_by_speaker(turns)
    lane_indices = {name: index for index, name in enumerate(lanes)}
    total_seconds = sum(turn.seconds for turn in turns)
    speakers = []
    for name, indices in lanes.items():
        seconds = sum(turns[index].seconds for index in indices)
        details = [format_time(seconds)]
        if len(lanes) > 1 and total_seconds:
            details.append(f"{seconds / total_seconds:.0%}")
        channels = {turns[index].channel for index in indices}
        if len(channels) == 1 and (channel := channels.pop()) is not None:
            details.append(f"channel {format_channel(channel)}")
        speakers.append({"name": escape_unprintable(name), "note": ", ".join(details)})
    rows = [
        {
            "start": round(turn.start, 3),
            "end": round(turn.end, 3),
            "speaker": lane_indices[turn.speaker or ""],
            "channel": turn.channel,
            "text": escape_unprintable(" ".join(text.split())),
            "note": (notes or {}).get(turn.speaker or "", ""),
        }
        for turn, text in zip(turns, texts or [""] * len(turns), strict=True)
    ]
    return {"start": start, "end": end, "speakers": speakers, "turns": rows}


def distribute_text(turns: Sequence[Segment], cues: Iterable[TranscriptSegment]) -> list[str]:
    """Return the text of each of `turns`, which are sorted by start.

    A cue goes to the turn of its speaker, or of anyone if it has none, that it overlaps most or
    is nearest to.
    """
    if not turns:
        return []
    lanes = _group_by_speaker(turns)
    cue_texts: list[list[str]] = [[] for _ in turns]
    for cue in cues:
        indices = lanes.get(cue.speaker or "", range(len(turns)))
        first, last = (
            bisect.bisect(indices, time, key=lambda index: turns[index].start)
            for time in (cue.start, cue.end)
        )
        overlaps = {
            index: min(turns[index].end, cue.end) - max(turns[index].start, cue.start)
            for index in indices[max(first - 1, 0) : last + 1]
        }
        cue_texts[max(overlaps, key=overlaps.__getitem__)].append(cue.text)
    return [" ".join(texts) for texts in cue_texts]


def _group_by_speaker(turns: Sequence[Segment]) -> dict[str, list[int]]:
    """Return the indices of each speaker's `turns`, in order of first appearance."""
    lanes = defaultdict(list)
    for index, turn in enumerate(turns):
        lanes[turn.speaker or ""].append(index)
    return lanes
