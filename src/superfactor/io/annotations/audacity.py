"""Audacity's label track: a start, an end and a label on each line, separated by tabs."""

from collections.abc import Iterable

from superfactor.data import Segment
from superfactor.data.transcripts import TranscriptSegment
from superfactor.io.annotations.tiers import format_speaker_and_channel, to_single_line


def format_labels(segments: Iterable[Segment]) -> str:
    """Return a label for each of `segments`: its speaker and channel, and any text."""
    lines = []
    for segment in segments:
        label = format_speaker_and_channel(segment)
        if isinstance(segment, TranscriptSegment):
            label += f": {to_single_line(segment.text)}"
        lines.append(f"{segment.start:.6f}\t{segment.end:.6f}\t{label}\n")
    return "".join(lines)
