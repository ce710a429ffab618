"""SubRip (SRT) and WebVTT subtitles."""

import html
import re
from collections.abc import Iterable
from html.entities import html5
from itertools import pairwise
from pathlib import Path

from superfactor.data.transcripts import Transcript, TranscriptSegment, Word
from superfactor.errors import InvalidInputError
from superfactor.io.annotations.tiers import format_speaker, to_milliseconds, to_single_line
from superfactor.io.text import parse_seconds, read_text
from superfactor.io.transcripts.words import build_segment

TIME = r"(?:\d+:){1,2}\d+(?:[.,]\d+)?"
TIMING_LINE = re.compile(rf"({TIME})\s*-+>\s*({TIME})(?:\s.*)?")
#: A line that starts as a timing line does, and so must be one.
TIMING_PREFIX = re.compile(r"-?\d+:\d+[:.,]\d\S*\s.*\d:\d\d[:.,]\d")
#: Only the tags of each format are removed, so that a recogniser's <unk> stays text.
SRT_TAG = re.compile(r"</?[bisu]>|</?font\b[^<>]*>|\{\\an\d\}", re.IGNORECASE)
VTT_TAG = re.compile(r"</?(?:[bciu]|ruby|rt)(?:\.[^\s<>]*)?>|</?(?:v|lang)(?:[.\s][^<>]*)?>")
VTT_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
VTT_TIMESTAMP = re.compile(rf"<({TIME})>")
#: The blocks that are not cues.
VTT_METADATA = re.compile(r"\n\n(?:NOTE(?=\s)|(?:STYLE|REGION)(?=\n)).*?(?=\n\n|\Z)", re.DOTALL)


def read_subtitles(path: Path) -> Transcript:
    """Return the cues of the SRT or WebVTT file at `path`. Its first line tells which it is."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    is_vtt = next(filter(None, lines), "").startswith("WEBVTT")
    timings: list[tuple[int, float, float]] = []
    for index, line in enumerate(lines):
        if timings and timings[-1][0] == index - 1:
            continue  # The first line of a cue is always text.
        location = f"{path}, line {index + 1}"
        if match := TIMING_LINE.fullmatch(line):
            timings.append(
                (index, parse_seconds(match[1], location), parse_seconds(match[2], location))
            )
        elif TIMING_PREFIX.match(line) and not "".join(lines[max(index - 2, 0) : index]).strip(
            "0123456789"
        ):
            raise InvalidInputError(
                f"{location}: {line!r} is not a time range. Write 00:01:02,500 --> 00:01:04,000."
            )
    if not timings and not is_vtt:
        raise InvalidInputError(
            f"{path} has no line such as 00:01:02,500 --> 00:01:04,000. Give SRT or WebVTT."
        )
    segments = []
    for (index, start, end), (next_index, *_) in pairwise([*timings, (len(lines), 0, 0)]):
        body = "\n".join(["", *lines[index + 1 : next_index]])
        if next_index < len(lines):  # Remove the next cue's identifier.
            body = re.sub(r"\n\n.+\Z" if is_vtt else r"\n\n\d+\n*\Z|(?<=.)\n\d+\Z", "", body)
        segments.append(
            _parse_vtt_cue(start, end, body)
            if is_vtt
            else build_segment(start, end, _remove_blank_lines(SRT_TAG.sub("", body)))
        )
    return Transcript(tuple(segment for segment in segments if segment.text))


def _parse_vtt_cue(start: float, end: float, body: str) -> TranscriptSegment:
    """Return the cue with the text `body`, whose timestamp tags give word times."""
    body = VTT_METADATA.sub("", body)
    voices = {_decode_entities(name).strip() for name in VTT_VOICE.findall(body)}
    parts = VTT_TIMESTAMP.split(VTT_TAG.sub("", body))
    texts = [_decode_entities(part) for part in parts[::2]]
    times = [start, *(parse_seconds(time, "A timestamp tag") for time in parts[1::2]), end]
    tokens = [Word(text, *bounds) for text, bounds in zip(texts, pairwise(times), strict=True)]
    return build_segment(
        start,
        end,
        _remove_blank_lines("".join(texts)),
        tokens if len(tokens) > 1 else (),
        voices.pop() if len(voices) == 1 else None,
    )


def _decode_entities(text: str) -> str:
    """Return `text` with complete character references decoded. `R&notes` stays as it is."""
    return re.sub(
        r"&(#\w{1,8};|\w+;)",
        lambda match: (
            html.unescape(match[0]) if match[1][0] == "#" else html5.get(match[1], match[0])
        ),
        text,
    )


def _remove_blank_lines(text: str) -> str:
    return "\n".join(filter(None, map(to_single_line, text.split("\n"))))


def format_timestamp(milliseconds: int, separator: str = ".") -> str:
    """Return `milliseconds` as HH:MM:SS.mmm, with `separator` before the fraction."""
    seconds, fraction = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{fraction:03}"


def _format_timing(segment: TranscriptSegment, separator: str) -> str:
    return " --> ".join(format_timestamp(time, separator) for time in to_milliseconds(segment))


def format_srt(segments: Iterable[TranscriptSegment]) -> str:
    """Return SRT in which each cue starts with its speaker, if it has one."""
    cues = []
    for number, segment in enumerate(segments, 1):
        prefix = f"{format_speaker(segment)}: " if segment.speaker else ""
        # SRT has no escapes, so a line that reads as a timing line joins the one before it.
        text = re.sub(rf"\n(?={TIME})", " ", _remove_blank_lines(segment.text))
        cues.append(f"{number}\n{_format_timing(segment, ',')}\n{prefix}{text}\n\n")
    return "".join(cues)


def format_vtt(segments: Iterable[TranscriptSegment]) -> str:
    """Return WebVTT in which each cue has a voice tag, if it has a speaker."""
    cues = ["WEBVTT\n\n"]
    for segment in segments:
        voice = (
            f"<v {html.escape(format_speaker(segment), quote=False)}>" if segment.speaker else ""
        )
        text = html.escape(_remove_blank_lines(segment.text), quote=False)
        cues.append(f"{_format_timing(segment, '.')}\n{voice}{text}\n\n")
    return "".join(cues)
