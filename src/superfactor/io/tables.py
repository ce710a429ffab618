"""Long lists as columns, parsed by Polars in blocks, with each distinct value stored once."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from superfactor.data import Floats, Integers
from superfactor.errors import InvalidInputError, OutputError, format_names
from superfactor.io import text
from superfactor.io.escaping import unescape_formula
from superfactor.io.headers import Header, find_header
from superfactor.io.paths import PathLike

#: The headings that tools give each column.
ALIASES = {
    "enroll": "enrol enrollid enrolid enrollment enrolment enrollmentid modelid model "
    "biorefreferenceid bioreftemplateid utt1 file1 path1",
    "test": "testid segmentid segment segid probekey probetemplateid probereferenceid utt2 file2 "
    "path2",
    "bio_ref_subject_id": "biorefsubjectid",
    "probe_subject_id": "probesubjectid",
    "side": "",
    "label": "targettype target status key istarget",
    "score": "llr",
}
#: A comment, or a line with nothing in its cells.
BLANK_PATTERN = rf"{text.COMMENT_PATTERN}|^[\s,;]*$"
WRITE_BLOCK_ROWS = 1 << 20


class Column(NamedTuple):
    """Distinct values, and an index into them for each row."""

    values: Sequence[str]
    codes: Integers

    def map(self, transform: Callable[[str], str]) -> Column:
        """Apply `transform` to each value, merging those that become equal."""
        vocabulary: dict[str, int] = {}
        codes = [vocabulary.setdefault(transform(value), len(vocabulary)) for value in self.values]
        merged = len(vocabulary) < len(codes)
        return Column(
            list(vocabulary), np.array(codes, np.int32)[self.codes] if merged else self.codes
        )


def read_table(
    path: PathLike, infer_names: Callable[[pl.DataFrame], list[str]] | None = None
) -> tuple[dict[str, Column], Floats | None]:
    """Return the text columns of the list at `path`, and its column `score` as numbers.

    Without a header, `infer_names` names the columns from the first rows, or they are "1", "2"...
    """
    blocks = text.read_text_blocks(path)
    block = next(blocks, "")
    first_lines = [match[0] for match in itertools.islice(re.finditer("(?m)^.*$", block), 1000)]
    header = find_trial_header(path, first_lines) or _infer_header(first_lines)
    vocabularies: dict[str, dict[str, int]] = {}
    codes: dict[str, list[Integers]] = {}
    scores: list[Floats] = []
    names, line_count = header.names, 0
    while block:
        rows, line_count = _parse_block(path, block, line_count, header)
        if len(rows):
            if infer_names and not header.line and not vocabularies:
                names = infer_names(rows.head(1000).drop("#"))
            for name, cells in zip(names, rows.drop("#"), strict=True):
                if name == "score":
                    scores.append(_parse_scores(path, cells, rows))
                elif name:
                    codes.setdefault(name, []).append(
                        _encode_cells(cells, vocabularies.setdefault(name, {}))
                    )
        del rows
        block = next(blocks, "")
    if not vocabularies:
        raise InvalidInputError(f"{path} is empty. It needs a line for each trial.")
    columns = {
        name: Column(list(vocabularies[name]), np.concatenate(codes.pop(name)))
        for name in vocabularies
    }
    return columns, np.concatenate(scores) if scores else None


def find_trial_header(path: PathLike, lines: Sequence[str]) -> Header | None:
    """Return the header that names both sides of a trial, if one precedes the first trial."""
    candidates = []
    for line in lines[:1000]:
        candidates.append("" if re.match(BLANK_PATTERN, line) else line)
        if re.search(r"[\s,;]((non)?target|-?\d+\.\d+)\s*$", candidates[-1]):
            break
    required = {"enroll", "bio_ref_subject_id"}, {"test", "probe_subject_id"}
    return find_header(path, candidates, ALIASES, *required)


def _infer_header(lines: list[str]) -> Header:
    """Return a header with numbered columns, inferred from the first row of `lines`."""
    line = next((line.strip()[:10_000] for line in lines if not re.match(BLANK_PATTERN, line)), "x")
    separator = text.detect_delimiter(line, "\t; ,")
    # `paste` joins pairs to their labels or scores with a tab.
    pasted = re.fullmatch(r"[^\t]+\t *((non)?target|[-+.\de]+)", line)
    fields = line.split() if pasted else text.split_fields(line, separator)
    return Header(0, separator, [str(index + 1) for index in range(len(fields))])


def _parse_block(
    path: PathLike, block: str, line_count: int, header: Header
) -> tuple[pl.DataFrame, int]:
    """Return the cells of `block`, with line numbers under "#", and the updated `line_count`."""
    width, fields = len(header.names), pl.col("fields")
    lines = pl.Series("line", [block]).str.split("\n").explode()
    rows = lines.to_frame().with_row_index("#", line_count + 1)
    rows = rows.filter(pl.col("#") > header.line, ~pl.col("line").str.contains(BLANK_PATTERN))
    rows = rows.with_columns(fields=_split_lines(rows["line"], header))
    # Spreadsheets pad rows with empty cells. Under a header, they may also drop them.
    is_invalid = fields.list.len() < (2 if header.line else width)
    if (rows["fields"].list.len() > width).any():
        is_invalid |= fields.list.slice(width).list.join("").str.strip_chars() != ""
    if len(invalid := rows.filter(is_invalid)):
        raise InvalidInputError(
            f"{path}, line {invalid['#'][0]} does not have {width} fields like the first: "
            f"{invalid['line'][0][:200]!r}. Complete or remove the line that is wrong. "
            "Ids with spaces need tabs between the fields."
        )
    cells = {
        str(index): fields.list.get(index, null_on_oob=True).fill_null("") for index in range(width)
    }
    return rows.select("#", **cells), line_count + len(lines) - 1


def _split_lines(lines: pl.Series, header: Header) -> pl.Expr:
    """Return an expression that splits `lines`. It uses slow regular expressions only if needed."""
    line, separator = pl.col("line"), header.separator
    if separator == " " or (separator == "\t" and not header.line):
        line, other_separator = line.str.strip_chars(), " \t".replace(separator, "")
        if not lines.str.contains(f'{other_separator}|{2 * separator}|"').any():
            return line.str.split(separator)
        tabbed = line.str.split("\t")
        has_all_fields = tabbed.list.len() == len(header.names)
        words = pl.when(~has_all_fields).then(line).str.extract_all(r'"[^"]*"|\S+')
        return pl.when(has_all_fields).then(tabbed).otherwise(words)
    if not lines.str.contains('"', literal=True).any():
        return line.str.split(separator)
    cell = rf' *"(?:[^"]|"")*" *{separator}|[^{separator}]*{separator}'
    cells = (line + separator).str.extract_all(cell)
    return cells.list.eval(pl.element().str.strip_suffix(separator))


def _encode_cells(cells: pl.Series, vocabulary: dict[str, int]) -> Integers:
    """Return the code of each cell in `vocabulary`, to which new values are added."""
    distinct = cells.unique(maintain_order=True)
    quoted = distinct.str.strip_chars().str.extract('^"(.*)"$').str.replace_all('""', '"')
    values = map(unescape_formula, quoted.fill_null(distinct).str.strip_chars().to_list())
    codes = np.array([vocabulary.setdefault(value, len(vocabulary)) for value in values], np.int32)
    indices: Integers = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return codes[indices]


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Parse `cells` as floats, with either decimal separator. Anything else is null."""
    if not (values := cells.cast(pl.Float64, strict=False)).null_count():
        return values
    normalized = cells.str.strip_chars(' \t\xa0"').str.replace_many([",", "\u2212"], [".", "-"])
    return normalized.cast(pl.Float64, strict=False)


def _parse_scores(path: PathLike, cells: pl.Series, rows: pl.DataFrame) -> Floats:
    if (values := parse_numbers(cells)).null_count():
        index = values.is_null().arg_true()[0]
        line, *row = rows.row(index)
        raise InvalidInputError(
            f"{path}, line {line} ({' '.join(row).strip()}): {cells[index]!r} is not a score. "
            "Write a plain number, such as -1.25."
        )
    return values.to_numpy()


def write_table(
    path: PathLike, columns: Mapping[str, Column | Floats], *, header: bool = False
) -> None:
    """Write `columns` with spaces, or with tabs if there is a header or a value has a delimiter."""
    text_columns = {name: column for name, column in columns.items() if isinstance(column, Column)}
    values = [value for column in text_columns.values() for value in column.values]
    if invalid := [value for value in values if re.search(r"[\t\n\r]", value)]:
        raise OutputError(
            f"{format_names(invalid)} has a tab or line break, which a list cannot hold. Rename it."
        )
    use_tabs = header or any(re.search(r"[\s,;]|^#", value) for value in values)
    series = {
        name: pl.Series(column.values, dtype=pl.String) for name, column in text_columns.items()
    }
    row_count = len(next(iter(text_columns.values())).codes)
    with Path(path).open("wb") as file:
        for start in range(0, max(row_count, 1), WRITE_BLOCK_ROWS):
            rows = slice(start, start + WRITE_BLOCK_ROWS)
            block = {
                name: series[name].gather(column.codes[rows])
                if isinstance(column, Column)
                else pl.Series(column[rows])
                for name, column in columns.items()
            }
            pl.DataFrame(block).write_csv(
                file,
                include_header=header and not start,
                separator="\t" if use_tabs else " ",
                quote_style="never",
            )
