"""A time range of a recording."""

import math
from dataclasses import dataclass

from superfactor.errors import InvalidArgumentError


@dataclass(frozen=True)
class Segment:
    """A time range of a recording, such as one speaker's turn.

    Parameters
    ----------
    start, end
        Seconds from the start of the recording.
    speaker
        Who speaks, or None if that is not known.
    channel
        The channel, counted from 0, or None if there is no choice of one.

    Examples
    --------
    >>> Segment(1.25, 4.0, "ann").seconds
    2.75
    """

    start: float
    end: float
    speaker: str | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start <= self.end < math.inf:
            raise InvalidArgumentError(
                f"A segment cannot run from {self.start} to {self.end} s. Give a start of 0 or "
                "more, and an end that is not before it."
            )

    @property
    def seconds(self) -> float:
        return self.end - self.start
