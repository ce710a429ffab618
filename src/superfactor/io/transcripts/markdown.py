"""A transcript as Markdown, with a paragraph for each turn."""

import re
from collections.abc import Iterable

from superfactor.data.transcripts import TranscriptSegment
from superfactor.io.annotations.tiers import format_speaker, to_single_line
from superfactor.io.transcripts.subtitles import format_timestamp
from superfactor.io.transcripts.words import UNSPACED_SCRIPT

#: A long turn gets a new paragraph, with its time, at the first sentence end after this duration.
PARAGRAPH_SECONDS = 60
SENTENCE_ENDS = tuple(".?!…\u3002\uff1f\uff01\u061f\u0964")


def format_markdown(segments: Iterable[TranscriptSegment], title: str = "") -> str:
    """Return `segments` as paragraphs that start with the speaker and the time, under `title`."""
    paragraphs: list[list[TranscriptSegment]] = []
    for segment in segments:
        if paragraphs and _continues_paragraph(paragraphs[-1], segment):
            paragraphs[-1].append(segment)
        else:
            paragraphs.append([segment])
    heading = [f"# {_escape_markdown(to_single_line(title))}\n"] if title else []
    return "\n".join([*heading, *map(_format_paragraph, paragraphs)])


def _continues_paragraph(paragraph: list[TranscriptSegment], segment: TranscriptSegment) -> bool:
    # Text without punctuation has no sentence ends, and is divided at twice the duration.
    max_seconds = PARAGRAPH_SECONDS * (1 if paragraph[-1].text.endswith(SENTENCE_ENDS) else 2)
    return (
        segment.speaker == paragraph[0].speaker and segment.start - paragraph[0].start < max_seconds
    )


def _format_paragraph(segments: list[TranscriptSegment]) -> str:
    text = ""
    for segment in segments:
        line = to_single_line(segment.text)
        is_unspaced = UNSPACED_SCRIPT.match(text[-1:]) and UNSPACED_SCRIPT.match(line)
        text += line if is_unspaced else f" {line}"
    speaker = _escape_markdown(format_speaker(segments[0]))
    time = format_timestamp(int(segments[0].start) * 1000).removesuffix(".000")
    return f"**{speaker}** ({time}):{_escape_markdown(text)}\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$#]", r"\\\g<0>", text)
