"""Cooperative cancellation. Long loops call `check_cancelled`, in any thread of an executor."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

from superfactor.errors import CancelledError

_events: ContextVar[tuple[Event, ...]] = ContextVar("cancellation_events", default=())


@contextmanager
def cancel_on(event: Event) -> Iterator[None]:
    """Make the calls in this block raise `CancelledError` soon after any thread sets `event`.

    Examples
    --------
    >>> import threading
    >>> import superfactor as sf
    >>> stop = threading.Event()
    >>> stop.set()
    >>> with sf.cancel_on(stop):
    ...     sf.diarize("interview.wav")
    Traceback (most recent call last):
    superfactor.errors.CancelledError: The work was cancelled.
    """
    with _events.set((*_events.get(), event)):
        yield


def check_cancelled() -> None:
    """Raise `CancelledError` if the event of an enclosing `cancel_on` is set."""
    if any(event.is_set() for event in _events.get()):
        raise CancelledError("The work was cancelled.")
