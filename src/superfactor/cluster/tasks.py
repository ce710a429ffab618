"""The functions that run on a worker."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from superfactor.cluster.serialization import SerializedValue
from superfactor.diagnostics import collect_warnings
from superfactor.errors import WorkerError
from superfactor.io import cache
from superfactor.parallel import single_threaded_blas


@dataclass(frozen=True)
class TaskResult:
    """A step's result, and the warnings that the client must repeat."""

    value: Any
    warnings: list[str]

    def __add__(self, other: TaskResult) -> TaskResult:
        return TaskResult(self.value + other.value, self.warnings + other.warnings)


def get_code_version() -> str:
    return cache.compute_code_version()


def make_version_error(process_name: str) -> WorkerError:
    return WorkerError(
        f"{process_name} does not have the same version of Superfactor and its libraries as this "
        "machine. Install the same ones everywhere, and restart the cluster."
    )


def reduce_items(
    expected_version: str,
    step: SerializedValue,
    items: bytes,
    residents: Mapping[str, SerializedValue],
) -> TaskResult:
    """Return the sum of `step` over `items`, in order, with its warnings."""
    # A worker may have joined since the client checked them all.
    if get_code_version() != expected_version:
        raise make_version_error("A worker")
    function, terms = step.load_value({}), SerializedValue(items).load_value(residents)
    with single_threaded_blas, collect_warnings() as warnings:
        return TaskResult(reduce(operator.add, map(function, terms)), warnings)
