"""A table model that renders to HTML, TSV and terminal text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from superfactor.evaluation.estimates import TOLERANCE, Estimate
from superfactor.evaluation.intervals import Counts
from superfactor.io.escaping import escape_cell, escape_unprintable
from superfactor.report.text import shorten_names

MAX_DIGITS = 6


@dataclass(frozen=True)
class MissingValue:
    """A withheld value and the reason. Its TSV fields are empty."""

    reason: str


type CellValue = str | int | float | Estimate | MissingValue


@dataclass(frozen=True)
class Column:
    """`key` heads the TSV column, whose values are fractions even where the page shows percent."""

    key: str
    heading: str
    #: Decimal places, or None for a text column.
    digits: int | None = None
    percent: bool = False
    #: Whether values have intervals, which TSV gives as `key_low` and `key_high`.
    interval: bool = False
    #: Whether values are differences, which have a sign and are significant or not.
    signed: bool = False

    def format_number(self, value: float) -> str:
        scaled = 100 * value if self.percent else value
        style = f",.{self.digits}f" if abs(scaled) < 1e9 else ".2e"
        return format(scaled, f"{'+' if self.signed else ''}z{style}")

    def format_parts(self, value: CellValue) -> tuple[str, str, str]:
        """Return the formatted number, interval and significance, each of which may be empty."""
        if isinstance(value, MissingValue):
            return "", "", value.reason
        if isinstance(value, str):
            return escape_unprintable(value), "", ""
        if not isinstance(value, Estimate):
            return self.format_number(value), "", ""
        # Add digits if rounding would collapse the interval to a point.
        collapsed = self.format_number(value.low) == self.format_number(value.high)
        if collapsed and value.high - value.low > TOLERANCE and (self.digits or 0) < MAX_DIGITS:
            return replace(self, digits=(self.digits or 0) + 1).format_parts(value)
        verdict = "significant" if value.significant else "not significant"
        interval = f"{self.format_number(value.low)} to {self.format_number(value.high)}"
        return self.format_number(value.value), interval, verdict if self.signed else ""

    def format_text(self, value: CellValue) -> str:
        """Return `value` formatted for a sentence or the terminal."""
        number, *details = self.format_parts(value)
        detail = ", ".join(filter(None, details))
        return f"{number} ({detail})" if number and detail else number or detail

    @property
    def keys(self) -> list[str]:
        suffixes = ["", *["_low", "_high"] * self.interval, *["_significant"] * self.signed]
        return [self.key + suffix for suffix in suffixes]

    def format_tsv_fields(self, value: CellValue) -> list[str]:
        if isinstance(value, Estimate):
            numbers = [f"{number:.6g}" for number in (value.value, value.low, value.high)]
            fields = [*numbers, "yes" if value.significant else "no"]
        elif isinstance(value, MissingValue):
            fields = []
        elif isinstance(value, str):
            fields = [escape_cell(value)]
        else:
            fields = [f"{value:.6g}" if isinstance(value, float) else str(value)]
        return [*fields, "", "", "", ""][: len(self.keys)]


def make_rate_column(key: str, heading: str, digits: int = 2) -> Column:
    return Column(key, f"{heading} %", digits, percent=True, interval=True)


def make_cost_column(key: str, heading: str) -> Column:
    return Column(key, heading, 3, interval=True)


def make_change_column(key: str, heading: str, digits: int = 2) -> Column:
    return Column(key, heading, digits, percent=True, interval=True, signed=True)


COUNT_COLUMNS = (
    Column("targets", "Targets", 0),
    Column("nontargets", "Non-targets", 0),
    Column("speakers", "Speakers", 0),
)


COUNT_KEYS = tuple(column.key for column in COUNT_COLUMNS)


def get_count_values(counts: Counts) -> list[CellValue]:
    """Return the values of `COUNT_COLUMNS`."""
    return [counts.targets, counts.nontargets, counts.speakers]


def to_cell_value(estimate: Estimate | None, counts: Counts) -> CellValue:
    """Return `estimate`, or a `MissingValue` with the reason that there is none."""
    return estimate or MissingValue(counts.withheld_reason or "")


@dataclass(frozen=True)
class Table:
    """A table. `name` is the suffix of its TSV file name, and is empty for the main table."""

    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[CellValue]]
    #: The keys of columns that appear only in the TSV file.
    hidden: Sequence[str] = ()

    @property
    def visible_columns(self) -> list[Column]:
        return [column for column in self.columns if column.key not in self.hidden]

    def iter_rows(self) -> Iterator[list[tuple[Column, CellValue]]]:
        """Yield each row's visible (column, value) pairs."""
        for row in self.rows:
            pairs = zip(self.columns, row, strict=True)
            yield [(column, value) for column, value in pairs if column.key not in self.hidden]

    def to_tsv(self) -> str:
        lines = [[escape_cell(key) for column in self.columns for key in column.keys]]
        for row in self.rows:
            pairs = zip(self.columns, row, strict=True)
            lines.append(
                [field for column, value in pairs for field in column.format_tsv_fields(value)]
            )
        return "".join("\t".join(line) + "\n" for line in lines)

    def __str__(self) -> str:
        return _align_columns(self._format_rows())

    def format_transposed(self) -> str:
        """Return terminal text with a line per column, which suits a table of few rows."""
        return _align_columns(list(zip(*self._format_rows(), strict=True)))

    def _format_rows(self) -> list[list[str]]:
        rows = [[column.format_text(value) for column, value in row] for row in self.iter_rows()]
        return [[column.heading for column in self.visible_columns], *rows]


def _align_columns(rows: Sequence[Sequence[str]]) -> str:
    columns = [shorten_names(texts, 48) for texts in zip(*rows, strict=True)]
    widths = [max(map(len, texts)) for texts in columns]
    lines = (map(str.ljust, row, widths, strict=True) for row in zip(*columns, strict=True))
    return "\n".join("  ".join(line).rstrip() for line in lines)
