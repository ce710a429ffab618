"""Estimate the effective bandwidth of a recording's speech, whatever its sample rate."""

import numpy as np

from superfactor.data import Bools, Floats

#: The width of a spectrogram bin, and of a band of bins that is evaluated together.
BIN_HZ, BAND_HZ = 31.25, 250
#: A band this many decibels below the telephone band's median level is empty.
EMPTY_BAND_DB = 32
#: Rates that are often upsampled without filtering, which mirrors the spectrum about half of each.
LOW_RATES = (8000, 11025, 12000)
#: A mirror image correlates by more than this, even in noise. Real speech stays near 0.05.
MIN_MIRROR_CORRELATION = 0.12


def estimate_bandwidth(power: Floats, speech_mask: Bools) -> float:
    """Return the highest speech frequency, up to 8,000 Hz, from frames of a 16 kHz spectrogram.

    Stationary noise above the speech and mirror images of the speech are ignored.
    """
    speech_power, width = power[speech_mask, :-1], round(BAND_HZ / BIN_HZ)
    sample = np.concatenate([speech_power, power[:, :-1]])
    bands = sample.reshape(len(sample), -1, width) @ np.ones(width, np.float32)
    noise_floor = np.partition(bands, len(bands) // 5, axis=0)[len(bands) // 5]
    levels = bands[: len(speech_power)].mean(axis=0)
    excess, median_level = levels - 2.5 * noise_floor, np.sort(levels[1:14])[6]
    occupied = np.flatnonzero(excess > median_level * 10 ** (-EMPTY_BAND_DB / 10))
    max_frequency = max(float(BAND_HZ * (occupied.max(initial=0) + 1)), 3500)
    fine_structure = np.diff(np.log(speech_power + 1e-30))
    fine_structure -= fine_structure.mean(axis=0)
    return next(
        (rate / 2 for rate in LOW_RATES if _is_mirrored(fine_structure, rate / 2, max_frequency)),
        max_frequency,
    )


def _is_mirrored(fine_structure: Floats, axis: float, max_frequency: float) -> bool:
    """Return whether the steps between bins above `axis` hertz mirror those below it."""
    if max_frequency < axis + 750:
        return False
    first, last = round((axis + 250) / BIN_HZ), round(min(axis + 1750, max_frequency) / BIN_HZ)
    mirror_sum = round(2 * axis / BIN_HZ)
    upper = fine_structure[:, first : last - 1].ravel()
    lower = -fine_structure[:, mirror_sum - first - 1 : mirror_sum - last : -1].ravel()
    return bool(upper @ lower > MIN_MIRROR_CORRELATION * np.sqrt((upper @ upper) * (lower @ lower)))
