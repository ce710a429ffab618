"""Filters over whole recordings, and the short-time Fourier transform."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from superfactor.data import Audio, Floats


def change_speed(audio: Audio, factor: float) -> Audio:
    """Speed `audio` up by `factor`. Pitch and formants move together, as in another speaker."""
    samples = soxr.resample(audio.samples, audio.rate * factor, audio.rate, "MQ")
    return Audio(samples, audio.rate)


def filter_spectrum(audio: Audio, gains: Callable[[Floats], Floats]) -> Audio:
    """Multiply the spectrum of `audio` by `gains`, a function of frequency."""
    fft_size = scipy.fft.next_fast_len(len(audio.samples), real=True)
    spectrum = scipy.fft.rfft(audio.samples, fft_size)
    spectrum *= gains(np.linspace(0, audio.rate / 2, len(spectrum), dtype=np.float32))
    return Audio(scipy.fft.irfft(spectrum, fft_size)[: len(audio.samples)], audio.rate)


def generate_response(rng: Generator, deviation_db: float) -> Callable[[Floats], Floats]:
    """Return a smooth random frequency response, like a microphone's."""
    knots = 300 * np.expm1(np.linspace(0, np.log1p(8000 / 300), 9))
    gains = 10 ** (rng.normal(0, deviation_db, len(knots)) / 20)
    return lambda frequencies: np.interp(frequencies, knots, gains)


def convolve_audio(audio: Audio, response: Floats) -> Audio:
    """Convolve `audio` with the impulse `response`, keeping the length of `audio`."""
    fft_size = scipy.fft.next_fast_len(len(audio.samples) + len(response), real=True)
    spectrum = scipy.fft.rfft(audio.samples, fft_size) * scipy.fft.rfft(
        np.float32(response), fft_size
    )
    return Audio(scipy.fft.irfft(spectrum, fft_size)[: len(audio.samples)], audio.rate)


def _make_window(hop: int) -> Floats:
    return np.sin(np.pi * np.arange(2 * hop) / (2 * hop)).astype(np.float32)


def compute_stft(samples: Floats, hop: int) -> NDArray[Any]:
    """Return the spectra of half-overlapping frames (frames x hop + 1). See `invert_stft`."""
    padded = np.pad(np.asarray(samples, np.float32), (hop, 2 * hop))
    return scipy.fft.rfft(sliding_window_view(padded, 2 * hop)[::hop] * _make_window(hop))


def invert_stft(spectra: NDArray[Any]) -> Floats:
    hop = spectra.shape[1] - 1
    frames = scipy.fft.irfft(spectra) * _make_window(hop)
    return (frames[:-1, hop:] + frames[1:, :hop]).ravel().astype(np.float32)
