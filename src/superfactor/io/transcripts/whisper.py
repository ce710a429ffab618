"""The JSON of Whisper, faster-whisper and whisper.cpp."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from superfactor.data.transcripts import Transcript, TranscriptSegment, Word
from superfactor.errors import InvalidInputError
from superfactor.io.paths import translate_read_errors
from superfactor.io.text import read_text
from superfactor.io.transcripts.words import build_segment, is_word_boundary

type JsonObject = dict[str, Any]

#: whisper.cpp's control tokens, such as [_BEG_], [_TT_150] and <|endoftext|>.
CONTROL_TOKEN = re.compile(r"\[_\w+\]|<\|.*\|>")
#: A UTF-8 continuation byte, as the error handler `surrogateescape` decodes it.
CONTINUATION_BYTE = re.compile("[\udc80-\udcbf]")
EXPECTED_LAYOUT = 'Each segment needs "start" and "end" in seconds, and "text".'


def read_whisper_json(path: Path) -> Transcript:
    """Return the transcript in `path`: an object with segments, a list of them, or one a line."""
    document = _load_document(path)
    try:
        if "transcription" in document:
            entries = list(_convert_cpp_segments(document["transcription"]))
            language = document.get("result", {}).get("language")
        else:
            entries, language = document["segments"], document.get("language")
            _distribute_words(document.get("words") or [], entries)
        numbered_entries = list(enumerate(entries, 1))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidInputError(
            f"{path} has no timed segments. Give the JSON that Whisper, faster-whisper or "
            f'whisper.cpp writes, or an object with a list of "segments". {EXPECTED_LAYOUT}'
        ) from error
    segments = (
        _parse_segment(entry, f"{path}, segment {number}") for number, entry in numbered_entries
    )
    return Transcript(
        tuple(segment for segment in segments if segment.text),
        language if isinstance(language, str) else None,
    )


def _load_document(path: Path) -> JsonObject:
    with translate_read_errors(path):
        content = path.read_bytes()
    # whisper.cpp writes each token's raw bytes, which can be part of a UTF-8 character.
    is_cpp = b'"transcription"' in content and b'"offsets"' in content
    text = content.decode("utf-8-sig", "surrogateescape") if is_cpp else read_text(path)
    try:
        if re.match(r"\s*\{.*\}\s*\n\s*\{", text):
            document = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            document = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"{path} is not valid JSON: {error}. Correct it there, or transcribe again."
        ) from error
    if not isinstance(document, dict):
        return {"segments": document}
    return {"segments": [document]} if {"start", "end", "text"} <= document.keys() else document


def _parse_segment(entry: JsonObject, location: str) -> TranscriptSegment:
    try:
        speaker = entry.get("speaker")
        return build_segment(
            _parse_time(entry["start"]),
            _parse_time(entry["end"]),
            entry["text"],
            [word for word in map(_parse_word, entry.get("words") or []) if word],
            speaker if isinstance(speaker, str) else None,
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{location} is malformed. {EXPECTED_LAYOUT}") from error


def _parse_time(value: Any) -> float:
    if not math.isfinite(seconds := float(value)):
        raise ValueError(f"{value} is not finite")
    return seconds


def _parse_word(entry: JsonObject | list[Any]) -> Word | None:
    """Return the word in `entry`, or None if it has no times."""
    if isinstance(entry, list):  # Before version 1.1, faster-whisper's words were tuples.
        entry = dict(zip(("start", "end", "word"), entry, strict=False))
    if entry.get("start") is None or entry.get("end") is None:
        return None
    text = entry["word"] if "word" in entry else entry["text"]
    return Word(text, _parse_time(entry["start"]), _parse_time(entry["end"]))


def _distribute_words(words: list[JsonObject], entries: list[JsonObject]) -> None:
    """Add `words`, which Whisper's API lists apart, to the `entries` that hold their midpoints."""
    starts = [entry["start"] for entry in entries[1:]] if words else []
    for word in words:
        index = bisect_right(starts, (word["start"] + word["end"]) / 2)
        entries[index].setdefault("words", []).append(word)


def _convert_cpp_segments(entries: list[JsonObject]) -> Iterator[JsonObject]:
    """Yield whisper.cpp's `entries` in Whisper's layout, joining any that divide a word."""
    # With --max-len, a segment without the usual leading space continues the previous word.
    has_leading_spaces = 2 * sum(entry["text"].startswith(" ") for entry in entries) > len(entries)
    groups: list[list[JsonObject]] = []
    for entry in entries:
        if not (text := entry["text"]):
            continue
        if groups and (
            CONTINUATION_BYTE.match(text)
            or (has_leading_spaces and _continues_word(groups[-1][-1]["text"], text))
        ):
            groups[-1].append(entry)
        else:
            groups.append([entry])
    for group in groups:
        token_groups: list[list[JsonObject]] = []
        for token in (token for entry in group for token in entry.get("tokens", [])):
            if token_groups and CONTINUATION_BYTE.match(token["text"]):
                token_groups[-1].append(token)
            elif not CONTROL_TOKEN.fullmatch(token["text"]):
                token_groups.append([token])
        yield _join_cpp_entries(group) | {"words": [*map(_join_cpp_entries, token_groups)]}


def _continues_word(previous_text: str, text: str) -> bool:
    return not (previous_text[-1].isspace() or is_word_boundary(previous_text[-1], text[0]))


def _join_cpp_entries(entries: list[JsonObject]) -> JsonObject:
    """Return the joined text of `entries`, and their time range if they have one."""
    content = "".join(entry["text"] for entry in entries).encode(errors="surrogateescape")
    offsets = [entry["offsets"] for entry in entries if "offsets" in entry]
    times = {"start": offsets[0]["from"] / 1000, "end": offsets[-1]["to"] / 1000} if offsets else {}
    return {"text": content.decode(errors="replace"), **times}
