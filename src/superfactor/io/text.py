"""Text decoding, and parsing of lines and fields."""

import csv
import gzip
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from superfactor.errors import InvalidInputError
from superfactor.io.paths import PathLike, translate_read_errors

BLOCK_BYTES = 1 << 26
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
#: A line with tabs is data, because its first id may begin with a hash.
COMMENT_PATTERN = r"^\s*#( [^\t]*)?$"
#: The zero-width space, the word joiner and a byte order mark, as `str.translate` deletes them.
INVISIBLE_SPACES = dict.fromkeys([0x200B, 0x2060, 0xFEFF])


def read_text_blocks(path: PathLike) -> Iterator[str]:
    """Yield a text file, gzipped or not, in blocks of whole lines that end in line feeds."""
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with translate_read_errors(path), opener(path, "rb") as file:
        while block := file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES):
            # Ids are not prose, so disable the plausibility threshold and rank by ENCODINGS.
            candidates = charset_normalizer.from_bytes(
                block, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
            )
            match = min(
                candidates, key=lambda candidate: ENCODINGS.index(candidate.encoding), default=None
            )
            if match is None or "\0" in (text := str(match)):
                raise InvalidInputError(
                    f"{path} is not a text file. Give a list, or a table saved as CSV in UTF-8."
                )
            text = text.removeprefix("\ufeff")
            yield text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: PathLike) -> str:
    return "".join(read_text_blocks(path))


def read_numbered_lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """Yield (location for messages, line) for each line that is neither blank nor a comment."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if (line := line.strip()) and not re.match(COMMENT_PATTERN, line):
            yield f"{path}, line {number}", line


def detect_delimiter(line: str, preferred: str = "\t;, ") -> str:
    """Return the field delimiter of `line`. A space stands for any run of whitespace."""
    unquoted = re.sub(r'"[^"]*"', "x", re.sub(" *, +| +,", ",", line.strip("\n ")))
    return next((candidate for candidate in preferred if candidate in unquoted), " ")


def split_fields(line: str, separator: str) -> list[str]:
    """Return the fields of `line`, without padding or trailing empty fields."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    fields = [cell.strip() for cell in cells]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def normalize_spaces(label: str) -> str:
    """Return `label` with one plain space for each run of whitespace, and no invisible spaces."""
    return " ".join(label.translate(INVISIBLE_SPACES).split())


def parse_seconds(value: str, location: str) -> float:
    """Parse a time written as 61.5, 61,5 or 1:01.5."""
    if not re.fullmatch(r"(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", value):
        raise InvalidInputError(
            f"{location}: {value!r} is not a time. Write seconds from the start, such as 61.5."
        )
    parts = reversed(value.replace(",", ".").split(":"))
    return sum(float(part) * 60.0**exponent for exponent, part in enumerate(parts))
