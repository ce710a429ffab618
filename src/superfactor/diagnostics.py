"""Warnings, which go both to the logger `superfactor` and into the result of the call."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("warning_collectors", default=())


def warn(message: str) -> None:
    """Log `message` and add it to each enclosing `collect_warnings`, once for the outermost."""
    collectors = _collectors.get()
    if not (collectors and message in collectors[0]):
        logging.getLogger("superfactor").warning("%s", message)
    for warnings in collectors:
        if message not in warnings:
            warnings.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings of this block, and of the threads that it maps to."""
    warnings: list[str] = []
    with _collectors.set((*_collectors.get(), warnings)):
        yield warnings
