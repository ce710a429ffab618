"""Short-time power spectra, with Kaldi's framing and filter shapes."""

from functools import cache
from typing import Literal

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from superfactor.data import Audio, Floats
from superfactor.parallel import split_range

FRAME_RATE = 100
PREEMPHASIS = 0.97
#: Frames transformed at a time: few enough to stay in cache, and for the allocator to reuse.
BLOCK_SIZE = 128

type Taper = Literal["povey", "hamming"]


def resample_audio(audio: Audio, rate: int) -> Audio:
    samples = np.asarray(audio.samples, np.float32)
    if len(samples) and samples[0] == samples[-1] and not np.ptp(samples):
        samples = np.zeros_like(samples)  # A constant would leave only rounding noise.
    return Audio(samples if audio.rate == rate else soxr.resample(samples, audio.rate, rate), rate)


def compute_bin_frequencies(rate: int, window: float) -> Floats:
    """Return each bin's frequency, for a window of `window` seconds padded to a power of two."""
    return np.fft.rfftfreq(1 << (round(rate * window) - 1).bit_length(), 1 / rate)


def build_triangular_filters(
    hertz: Floats, count: int, low: float, high: float, scale: Literal["mel", "linear"] = "mel"
) -> Floats:
    """Return overlapping triangular filters, evenly spaced on `scale` (bins x count)."""
    points = np.append(hertz, [low, high])
    points = np.log1p(points / 700) if scale == "mel" else points
    position = (points[:-2] - points[-2]) / (points[-1] - points[-2]) * (count + 1)
    filters: Floats = np.maximum(1 - np.abs(position[:, None] - np.arange(1, count + 1)), 0)
    return filters.astype(np.float32)


@cache
def _build_taper(length: int, taper: Taper) -> Floats:
    weights = np.hanning(length) ** 0.85 if taper == "povey" else np.hamming(length)
    return weights.astype(np.float32)


class Spectra:
    """One chunk of audio, with a cache of its resampled versions and spectrograms."""

    def __init__(self, audio: Audio) -> None:
        self.audio = audio
        self._resampled: dict[int, Audio] = {}
        self._powers: dict[tuple[int, float], Floats] = {}

    def get_resampled(self, rate: int) -> Audio:
        if rate not in self._resampled:
            self._resampled[rate] = resample_audio(self.audio, rate)
        return self._resampled[rate]

    def get_power(self, rate: int = 16000, window: float = 0.025) -> Floats:
        """Return the power spectrum of each frame (frames x bins)."""
        if (rate, window) not in self._powers:
            self._powers[rate, window] = compute_power_spectra(self.get_resampled(rate), window)
        return self._powers[rate, window]

    def get_power_rows(self, rows: slice) -> Floats:
        """Return `rows` of `get_power()`, computing only those rows if it is not cached."""
        cached = self._powers.get((16000, 0.025))
        return (
            compute_power_spectra(self.get_resampled(16000), rows=rows)
            if cached is None
            else cached[rows]
        )


def compute_power_spectra(
    audio: Audio, window: float = 0.025, taper: Taper = "povey", rows: slice = slice(None)
) -> Floats:
    """Return the power in each bin (frames x bins), after DC removal and pre-emphasis."""
    samples, length, hop = audio.samples, round(audio.rate * window), audio.rate // FRAME_RATE
    count = len(range(max((len(samples) - length) // hop + 1, 0))[rows])
    size = 1 << (length - 1).bit_length()
    powers = np.empty((count, size // 2 + 1), np.float32)
    if not count:
        return powers
    # One filter pass serves every frame, but for its first sample, where Povey's window is zero.
    emphasized = np.zeros_like(samples)
    np.multiply(samples[:-1], -PREEMPHASIS, out=emphasized[1:])
    emphasized += samples
    frames = sliding_window_view(emphasized, length)[::hop][rows]
    offsets = np.einsum("ti->t", sliding_window_view(samples, length)[::hop][rows])[:, None]
    offsets *= (1 - PREEMPHASIS) / length
    # NumPy stays in float32 only for a scaled transform. The taper undoes the scale.
    weights = _build_taper(length, taper) * np.float32(size**0.5)
    padded = np.zeros((min(BLOCK_SIZE, count), size), np.float32)
    for block in split_range(count, BLOCK_SIZE):
        centered = frames[block] - offsets[block]
        if taper != "povey":
            # Kaldi takes a frame's first sample as its own predecessor.
            centered[:, 0] = (1 - PREEMPHASIS) * samples[::hop][rows][block] - offsets[block, 0]
        np.multiply(centered, weights, out=padded[: len(centered), :length])
        np.abs(np.fft.rfft(padded[: len(centered)], norm="ortho"), out=powers[block])
        np.square(powers[block], out=powers[block])
    return powers
