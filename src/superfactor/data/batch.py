"""Dataclasses with a row for each recording, which are sliced and concatenated field by field."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

from superfactor.data.arrays import Bools, Integers


class Batch:
    """A dataclass whose fields are arrays, batches, tuples of batches, or None."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def _get_columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self._get_columns()[0])

    def __getitem__(self, rows: slice | Integers | Bools) -> Self:
        return type(self)(*(_take_rows(column, rows) for column in self._get_columns()))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,}>"

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        return cls(
            *map(
                _concatenate_columns, zip(*(batch._get_columns() for batch in batches), strict=True)
            )
        )


def _take_rows(column: Any, rows: slice | Integers | Bools) -> Any:
    if isinstance(column, tuple):
        return tuple(batch[rows] for batch in column)
    return None if column is None else column[rows]


def _concatenate_columns(columns: Sequence[Any]) -> Any:
    if isinstance(first := columns[0], tuple):
        return tuple(map(_concatenate_columns, zip(*columns, strict=True)))
    if isinstance(first, Batch):
        return first.from_batches(columns)
    return None if first is None else np.concatenate(columns)
