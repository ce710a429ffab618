"""The player's timeline: where decoded frames start, given their containers' timestamps.

A frame's drift is its timestamp less the duration of all earlier frames. A gap raises the drift
of every later frame and an overlap lowers it, whereas jitter changes it only for a moment.
"""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

#: A change of drift is a gap or an overlap if it lasts for this many seconds of audio.
LOOKAHEAD_SECONDS = 1.0
#: Smaller changes are left until they add up. One lost packet of 20 ms is a gap.
MAX_DRIFT_SECONDS = 0.015
#: The largest change that counts as jitter at the two ends, where it cannot be seen to last.
MAX_JITTER_SECONDS = 0.1
#: Timestamps that fall back further have restarted or stalled, and no audio is dropped for them.
MAX_OVERLAP_SECONDS = 0.5


class TimedFrame[Frame](NamedTuple):
    #: Seconds on the timeline, or None if the container gives none.
    timestamp: float | None
    seconds: float
    frame: Frame


def compute_offsets[Frame](frames: Iterable[TimedFrame[Frame]]) -> Iterator[tuple[float, Frame]]:
    """Yield (offset, frame). A frame starts at its offset plus the duration of earlier frames.

    >>> frames = [TimedFrame(time, 1.0, name) for time, name in [(2, "a"), (3, "b"), (7, "c")]]
    >>> list(compute_offsets(frames))
    [(2.0, 'a'), (2.0, 'b'), (5.0, 'c')]
    """
    offset, restart_seconds = None, 0.0
    for frame, drifts, is_complete in _iter_drift_windows(frames):
        if offset is None:
            offset = statistics.median(
                drift for drift in drifts if abs(drift - drifts[0]) < MAX_JITTER_SECONDS
            )
        expected = offset - restart_seconds
        tolerance = MAX_DRIFT_SECONDS if is_complete else MAX_JITTER_SECONDS
        if abs(drifts[0] - expected) > tolerance:
            low, high = min(drifts) - expected, max(drifts) - expected
            if low > tolerance:
                offset += low
            elif high < -tolerance and low < -MAX_OVERLAP_SECONDS:
                restart_seconds += expected - drifts[0]
            elif high < -tolerance:
                offset += high
        yield offset, frame


def _iter_drift_windows[Frame](
    frames: Iterable[TimedFrame[Frame]],
) -> Iterator[tuple[Frame, deque[float], bool]]:
    """Yield each frame, the drifts from it on, and whether they span `LOOKAHEAD_SECONDS`."""
    pending: deque[tuple[float, Frame]] = deque()
    drifts: deque[float] = deque()
    elapsed = drift = 0.0
    for timestamp, seconds, frame in frames:
        if timestamp is not None:
            drift = timestamp - elapsed
        pending.append((elapsed, frame))
        drifts.append(drift)
        while elapsed - pending[0][0] >= LOOKAHEAD_SECONDS:
            yield pending.popleft()[1], drifts, True
            drifts.popleft()
        elapsed += seconds
    while pending:
        yield pending.popleft()[1], drifts, False
        drifts.popleft()
