"""The header of a spreadsheet or a list, and the rows below it."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from superfactor.errors import InvalidInputError, format_names
from superfactor.io import text
from superfactor.io.escaping import unescape_formula
from superfactor.io.paths import PathLike

#: The number of non-blank lines that are searched for a header.
MAX_HEADER_LINE = 30


class Header(NamedTuple):
    """`line` counts from 1, so it is also the number of lines above the rows."""

    line: int
    separator: str
    names: list[str]


def find_header(
    path: PathLike, lines: Sequence[str], aliases: dict[str, str], *required: set[str]
) -> Header | None:
    """Return the line with a column from each `required` set. The most known columns win.

    That excludes a title line that matches too. `aliases` gives each column's other headings,
    without case or punctuation, in order of priority.
    """
    candidates = []
    nonblank = [(number, line) for number, line in enumerate(lines[:1000], 1) if line.strip()]
    for number, line in nonblank[:MAX_HEADER_LINE]:
        separator = text.detect_delimiter(line[:10_000])
        names = _normalize_headings(text.split_fields(line[:10_000], separator), aliases)
        if all(alternatives.intersection(names) for alternatives in required):
            candidates.append(Header(number, separator, names))
    if not candidates:
        return None
    header = min(
        candidates,
        key=lambda candidate: (candidate.separator == " ", -len(aliases.keys() & candidate.names)),
    )
    duplicates = sorted({name for name in header.names if name and header.names.count(name) > 1})
    if duplicates:
        raise InvalidInputError(
            f"{path} has two columns named {format_names(duplicates)}. Rename one."
        )
    return header


def _normalize_headings(cells: list[str], aliases: dict[str, str]) -> list[str]:
    """Return `cells` as column names: 'Room Size' gives 'room_size'."""
    names = [re.sub(r"\s+", "_", cell.strip("# \t\xa0").lower()) for cell in cells]
    keys = [re.sub(r"[\W_]", "", name) for name in names]
    for name, alternatives in aliases.items():
        if name not in names and (
            matches := [key for key in (name, *alternatives.split()) if key in keys]
        ):
            names[keys.index(matches[0])] = name
    return names


def parse_rows(
    path: PathLike, lines: Sequence[str], header: Header
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location and the non-empty cells by column name for each row below `header`."""
    header_line, separator, names = header
    headings = text.split_fields(lines[header_line - 1], separator)
    terminated = (f"{line}\n" for line in lines[header_line:])
    reader = csv.reader(terminated, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            location = f"{path}, line {header_line + reader.line_num}"
            cells = [cell.strip() for cell in cells]
            if any(cells[len(names) :]):
                raise InvalidInputError(
                    f"{location} has more cells than the header's {len(names)}. "
                    f"Name every column, and put quotes round a cell that holds {separator!r}."
                )
            if any("\n" in cell and cell.count(separator) >= len(names) - 1 for cell in cells):
                raise csv.Error("a cell extends over the rows below it")
            row = {
                name: unescape_formula(cell)
                for name, cell in zip(names, cells, strict=False)
                if name and cell
            }
            # Concatenated spreadsheets repeat their header.
            if row and cells[: len(names)] != headings:
                yield location, row
    except csv.Error as error:
        raise InvalidInputError(
            f"{path}, line {header_line + reader.line_num}: {error}. "
            "Look above for an unclosed quote."
        ) from error
