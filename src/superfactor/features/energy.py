"""The papers' energy-based speech detector: loud, modulated sound is speech."""

from functools import cache

import numpy as np

from superfactor.data import Bools, Floats
from superfactor.features.spectrum import FRAME_RATE, PREEMPHASIS, compute_bin_frequencies

#: Speech extends this many decibels below the recording's level...
DYNAMIC_RANGE_DB = 30.0
#: ...but only within this many frames of a frame that is confidently speech.
HANGOVER_FRAMES = FRAME_RATE // 4
#: Syllables rise and fall. A hum, a tone or a hiss varies by fewer decibels than this.
MIN_VARIATION_DB = 5.0


@cache
def build_voice_filter(rate: int, window: float = 0.025) -> Floats:
    """Return a filter that passes 150 to 3,600 Hz and undoes the pre-emphasis (bins)."""
    hertz = compute_bin_frequencies(rate, window)
    emphasis = np.abs(1 - PREEMPHASIS * np.exp(-2j * np.pi * hertz / rate)) ** 2
    band: Floats = (((hertz >= 150) & (hertz <= 3600)) / emphasis).astype(np.float32)
    return band


def detect_loud_frames(power: Floats) -> Bools:
    """Return the speech mask, from each frame's `power` in the voice band.

    Every threshold is relative to the loud frames, and noise is estimated only between the first
    and the last of them. So neither the gain nor silence at the ends changes the result.
    """
    empty_mask = np.zeros(len(power), bool)
    if len(power) < 10 or not power.any():
        return empty_mask
    decibels = 10 * np.log10(np.maximum(power / power.max(), 1e-20))
    # The level is set by the loudest third of a second onwards, so that a click cannot set it.
    ranked = np.sort(decibels)[::-1]
    level = ranked[ranked >= ranked[min(FRAME_RATE // 3, len(ranked) // 2)] - 15].mean()
    first, last = np.flatnonzero(decibels >= level - 5)[[0, -1]]
    span = np.sort(decibels[first : last + 1])
    noise, peak = span[len(span) // 20], span[-1 - len(span) // 20]
    if peak - noise < MIN_VARIATION_DB or level < -150:
        return empty_mask
    # Without pauses the noise estimate is only quiet speech, so its effect is clipped.
    confident = decibels > np.clip(noise + 10, level - 20, level - 3)
    near = (
        np.convolve(confident, np.ones(2 * HANGOVER_FRAMES + 1, np.float32))[
            HANGOVER_FRAMES:-HANGOVER_FRAMES
        ]
        > 0
    )
    speech: Bools = near & (
        decibels > np.clip(noise + 3, level - DYNAMIC_RANGE_DB, level - DYNAMIC_RANGE_DB / 2)
    )
    return speech
