"""Split speech into windows that are short enough to have one speaker each."""

import numpy as np

from superfactor.data import Bools, Floats, Integers
from superfactor.features.energy import build_voice_filter
from superfactor.features.speech import Speech

#: In frames: a pause that ends a window, and the bounds of a window cut from longer speech.
MIN_PAUSE_FRAMES, MIN_WINDOW_FRAMES, MAX_WINDOW_FRAMES = 20, 50, 190
#: Power is smoothed over this many frames, which is longer than a plosive's closure.
SMOOTHING_FRAMES = 9


def find_runs(mask: Bools) -> Integers:
    """Return the start and end of each run of True in `mask` (runs x 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def to_frame_mask(bounds: Integers, length: int) -> Bools:
    """Return a mask of `length` frames that is True within `bounds`, which may overlap."""
    starts, ends = (np.bincount(column, minlength=length)[:length] for column in bounds.T)
    return np.cumsum(starts - ends) > 0


def measure_gaps(bounds: Integers) -> Integers:
    """Return the frames from each of the sorted `bounds` back to the latest end before it."""
    gaps: Integers = bounds[:, 0] - np.maximum.accumulate(np.append(0, bounds[:, 1]))[:-1]
    return gaps


def merge_ranges(bounds: Integers, min_gap: int | Integers) -> Integers:
    """Return the sorted `bounds` (ranges x 2), joined across each gap shorter than `min_gap`."""
    is_first = measure_gaps(bounds) >= min_gap
    is_first[:1] = True
    firsts = np.flatnonzero(is_first)
    return np.column_stack([bounds[firsts, 0], np.maximum.reduceat(bounds[:, 1], firsts)])


def compute_voice_power(speech: Speech) -> Floats:
    """Return each frame's power in the voice band."""
    # The energy detector's frames are made at another rate, and may be one more or one fewer.
    return np.pad(speech.spectra.get_power() @ build_voice_filter(16000), (0, 1))[
        : len(speech.frames)
    ]


def cut_windows(mask: Bools, power: Floats) -> Integers:
    """Return the runs of `mask` as bounds (windows x 2), with long runs cut at `power` minima."""
    bounds = []
    for start, end in find_runs(mask).tolist():
        offset, smooth = start, np.convolve(power[start:end], np.ones(SMOOTHING_FRAMES), "same")
        while end - start > MAX_WINDOW_FRAMES:
            first = start + MIN_WINDOW_FRAMES
            last = min(start + MAX_WINDOW_FRAMES, end - MIN_WINDOW_FRAMES)
            cut = first + int(smooth[first - offset : last - offset].argmin())
            bounds.append((start, start := cut))
        bounds.append((start, end))
    return np.array(bounds, np.intp).reshape(-1, 2)
