"""Results as records, and their text as JSON or CSV."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from superfactor.errors import InvalidArgumentError, SuperfactorError
from superfactor.io.audio.channels import format_channel
from superfactor.io.paths import PathLike
from superfactor.report.spreadsheets import format_csv
from superfactor.report.support import describe_support
from superfactor.report.text import format_list


def describe_failure(file: str, error: SuperfactorError) -> dict[str, Any]:
    """Return the record of a `file` that could not be processed."""
    return {"file": file, "problem": str(error), "code": error.code}


def select_extension(path: PathLike, extensions: Sequence[str], note: str = "") -> str:
    """Return the one of `extensions` that ends `path`, in any case. `note` ends the error."""
    for extension in extensions:
        if os.fspath(path).lower().endswith(extension.lower()):
            return extension
    choices = " or ".join(format_list(extensions).rsplit(" and ", 1))
    raise InvalidArgumentError(
        f"The extension of {path} selects the format, and must be {choices}.{note}"
    )


def add_support(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` with `support`, the verbal strength of its `llr`."""
    return record | {"support": None if record["llr"] is None else describe_support(record["llr"])}


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n"


def format_records(columns: Sequence[str], records: Iterable[dict[str, Any]]) -> str:
    """Return CSV with the `columns` of `records`. Channels are letters, and floats are rounded."""

    def format_value(column: str, value: Any) -> object:
        if column == "channel" and value is not None:
            return format_channel(value)
        return round(value, 4) if isinstance(value, float) else value

    rows = ([format_value(column, record.get(column)) for column in columns] for record in records)
    return format_csv(columns, rows)
