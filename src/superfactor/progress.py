"""Progress reporting. The library never prints: the command line draws the bars."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

#: Called with (label, done, total) as work proceeds.
progress_callback: ContextVar[Callable[[str, int, int], None] | None] = ContextVar(
    "progress_callback", default=None
)


def track_progress[T](items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, reporting the completed count to `progress_callback`."""
    report = progress_callback.get() or (lambda *_: None)
    report(label, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        report(label, done, total)
