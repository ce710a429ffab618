"""Reading and writing speaker turns in RTTM."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from superfactor.data import Segment
from superfactor.diagnostics import warn
from superfactor.errors import InvalidArgumentError, InvalidInputError
from superfactor.io.escaping import escape_unprintable
from superfactor.io.paths import PathLike
from superfactor.io.text import parse_seconds, read_numbered_lines

NA = "<NA>"
LAYOUT = "SPEAKER file channel onset duration <NA> <NA> name <NA> <NA>"
NUMBER_PATTERN = re.compile(r"-?(\d[\d:]*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
DECIMAL_PATTERN = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")
#: The format's other line types, which describe words, noises and speakers.
OTHER_TYPES = {
    *("A/P", "CB", "EDIT", "FILLER", "IP", "LEXEME", "NO_RT_METADATA", "NON-LEX", "NON-SPEECH"),
    *("NOSCORE", "SEGMENT", "SPKR-INFO", "SU"),
}


def is_rttm(path: Path) -> bool:
    return path.name.lower().endswith((".rttm", ".rttm.gz"))


def read_rttm(path: PathLike) -> dict[str, list[Segment]]:
    """Return the turns of each file id, from an RTTM file or all those in a directory tree.

    Examples
    --------
    >>> _ = Path("call.rttm").write_text("SPEAKER call 1 0.5 2 <NA> <NA> ann <NA> <NA>")
    >>> [(turn.start, turn.end, turn.speaker) for turn in read_rttm("call.rttm")["call"]]
    [(0.5, 2.5, 'ann')]
    """
    paths = [Path(path)]
    if paths[0].is_dir():
        paths = sorted(filter(is_rttm, paths[0].rglob("[!.]*")))
        if not paths:
            raise InvalidInputError(f"{path} has no .rttm file. Give one, or a directory of them.")
    turns_by_id: dict[str, list[Segment]] = {}
    paths_by_id: dict[str, Path] = {}
    for rttm_path in paths:
        for location, file, segment in read_turns(rttm_path):
            if paths_by_id.setdefault(file, rttm_path) != rttm_path:
                raise InvalidInputError(
                    f"{location}: {file!r} has turns in {paths_by_id[file]} too. "
                    "Keep them in one file."
                )
            turns_by_id.setdefault(file, []).append(segment)
    return turns_by_id


def read_turns(path: PathLike) -> Iterator[tuple[str, str, Segment]]:
    """Yield (location for messages, file id, turn) for each turn of one RTTM file."""
    rows, invalid_lines = [], []
    for location, line in read_numbered_lines(path):
        fields = re.sub(r"(^|\s);;.*", "", line).split()
        if fields and fields[0].upper() == "SPEAKER":
            rows.append((location, *_split_turn(fields, location)))
        elif fields and fields[0].upper() not in OTHER_TYPES:
            invalid_lines.append(location)
    if invalid_lines and not rows:
        raise InvalidInputError(
            f"{invalid_lines[0]} is not RTTM. Write, with spaces between: {LAYOUT}"
        )
    if invalid_lines:
        warn(f"{invalid_lines[0]} is not RTTM, and was skipped ({len(invalid_lines)} such in all).")
    speakers = _parse_speakers({tail for *_, tail in rows})
    for location, file, (channel, onset, duration), tail in rows:
        start = parse_seconds(onset, location)
        end = start + parse_seconds(duration, location)
        index = int(channel) - 1 if channel.isdecimal() and int(channel) else None
        yield location, file, Segment(round(start, 6), round(end, 6), speakers[tail], index)


def _split_turn(fields: list[str], location: str) -> tuple[str, list[str], tuple[str, ...]]:
    """Return the file id, [channel, onset, duration], and the fields from the name on.

    A file id may have spaces, so the times are the first two numbers that two other fields follow.
    """
    if len(fields) < 8:
        raise InvalidInputError(f"{location} has {len(fields)} fields. Write: {LAYOUT}")
    kinds = "".join("n" if NUMBER_PATTERN.fullmatch(field) else "-" for field in fields)
    onsets = [index for index in range(3, len(fields) - 4) if kinds.startswith("nn--", index)]
    # `<NA>` tells the times from numbers in the middle of a file id.
    onset = min(onsets, key=lambda index: fields[index + 2] != NA, default=3)
    if NA in (*fields[2 : onset - 1], *fields[onset + 5 : -2]):
        raise InvalidInputError(f"{location} has {len(fields)} fields. Write: {LAYOUT}")
    return " ".join(fields[1 : onset - 1]), fields[onset - 1 : onset + 2], (*fields[onset + 4 :],)


def _parse_speakers(tails: set[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
    """Return the name in each of a file's `tails`: its words, then a confidence and a lookahead.

    Either may be missing, so the 1 of `Speaker 1 <NA>` could be a confidence. An integer is one
    only if another line has a decimal there, or if it is 1 on every line.
    """
    ninth_fields = {tail[1] for tail in tails if len(tail) in (2, 3)} - {NA}
    has_confidences = ninth_fields == {"1"} or any(map(DECIMAL_PATTERN.fullmatch, ninth_fields))
    value_pattern = NUMBER_PATTERN if has_confidences else DECIMAL_PATTERN
    speakers = {}
    for tail in tails:
        words = list(tail)
        for _ in range(2):
            if len(words) > 1 and (words[-1] == NA or value_pattern.fullmatch(words[-1])):
                words.pop()
        speakers[tail] = None if words == [NA] else " ".join(words)
    return speakers


def rttm_text(files: Mapping[str, Sequence[Segment]]) -> str:
    """Format the turns of each file id as RTTM, to the millisecond."""
    ids, lines = _escape_names(files), []
    for file, segments in files.items():
        names = _escape_names(segment.speaker or NA for segment in segments)
        for segment in segments:
            # Rounding the end, not the duration, keeps adjacent turns from overlapping.
            start, end = round(segment.start, 3), round(segment.end, 3)
            lines.append(
                f"SPEAKER {ids[file]} {(segment.channel or 0) + 1} {start:.3f} {end - start:.3f} "
                f"{NA} {NA} {names[segment.speaker or NA]} {NA} {NA}\n"
            )
    return "".join(lines)


def escape_field(name: str) -> str:
    """Return `name` as a printable field that starts no comment, with underscores for spaces."""
    field = escape_unprintable("_".join(name.split()))
    return f"_{field}" if not field or field.startswith(";;") else field


def _escape_names(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to its field, and raise an error if two collide."""
    names_by_field: dict[str, str] = {}
    for name in names:
        field = escape_field(name)
        if names_by_field.setdefault(field, name) != name:
            raise InvalidArgumentError(
                f"RTTM has no spaces in names, so {names_by_field[field]!r} and {name!r} "
                f"would both be {field!r}. Rename one."
            )
    return {name: field for field, name in names_by_field.items()}
