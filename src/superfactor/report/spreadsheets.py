"""CSV output for spreadsheets, with user text escaped against formula injection."""

import csv
import io
from collections.abc import Iterable, Sequence

from superfactor.io.escaping import escape_cell


def format_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return the CSV text of `rows` under the header `columns`. None becomes an empty field.

    Excel needs a byte order mark to detect UTF-8. ASCII text gets none, since it needs none.
    """
    buffer = io.StringIO()
    fields = (
        [escape_cell(value) if isinstance(value, str) else value for value in row] for row in rows
    )
    csv.writer(buffer, lineterminator="\n").writerows([columns, *fields])
    text = buffer.getvalue()
    return text if text.isascii() else f"\ufeff{text}"
