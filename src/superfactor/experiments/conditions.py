"""Splitting trials into cells by their enrolment and test conditions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from superfactor.data import Integers, Manifest
from superfactor.errors import require_type

UNKNOWN = "(unknown)"
#: With more conditions, the pairs are too many to read and have too few trials to measure.
MAX_CONDITION_COUNT = 30


@dataclass(frozen=True, eq=False)
class Conditions:
    """The distinct combinations of column values, and each recording's index into them."""

    values: Sequence[tuple[str, ...]]
    codes: Integers

    @classmethod
    def from_manifest(cls, manifest: Manifest, columns: Sequence[str]) -> Conditions:
        labels = [manifest.require_column(column, "`by=`") for column in columns]
        rows = [tuple(label or UNKNOWN for label in row) for row in zip(*labels, strict=True)]
        row_codes = {row: code for code, row in enumerate(sorted(set(rows)))}
        return cls(list(row_codes), np.array([row_codes[row] for row in rows], np.int32))

    @property
    def names(self) -> list[str]:
        return [" / ".join(value) for value in self.values]

    def iter_cells(self, enroll: Integers, test: Integers) -> Iterator[tuple[int, int, Integers]]:
        """Yield (enrolment condition, test condition, trial indices), given recording indices."""
        size = len(self.values)
        for code, rows in group_by_code(self.codes[enroll] * size + self.codes[test]):
            yield code // size, code % size, rows


def group_by_code(codes: Integers) -> Iterator[tuple[int, Integers]]:
    """Yield each distinct value of `codes` with the indices at which it occurs."""
    sizes = np.bincount(codes)
    # NumPy sorts narrow integers by radix, in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    for code, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        if len(rows):
            yield code, rows


def normalize_columns(columns: str | Sequence[str]) -> list[str]:
    """Return `columns` stripped, lower-cased and deduplicated, as the readers store them."""
    names = (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [columns]
    )
    for name in names:
        require_type(name, str, "A column's name")
    return list(dict.fromkeys(name.strip().lower() for name in names))
