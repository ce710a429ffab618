"""A neural encoder's input: chunks of level-normalised speech, as log mel filter banks."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from superfactor.data import Audio, Floats
from superfactor.features.spectrum import (
    FRAME_RATE,
    PREEMPHASIS,
    Taper,
    build_triangular_filters,
    compute_bin_frequencies,
    compute_power_spectra,
)
from superfactor.features.speech import Speech
from superfactor.parallel import split_range

BAND_COUNT = 80
#: Speech is brought to this root mean square: 26 decibels below full scale.
TARGET_RMS = 0.05
#: Frames of a pause that stay on each side of speech. Encoders are trained with short pauses in.
PAUSE_FRAMES = FRAME_RATE // 4
#: The maximum bounds a network's memory. The minimum must cover its convolutions.
MAX_CHUNK_SECONDS, MIN_CHUNK_SECONDS = 20, 1


@cache
def _build_filters(rate: int) -> Floats:
    return build_triangular_filters(compute_bin_frequencies(rate, 0.025), BAND_COUNT, 20, rate / 2)


def compute_filter_banks(audio: Audio, taper: Taper) -> Floats:
    """Return Kaldi's log mel energies without dither, minus their mean over time (frames x 80)."""
    powers = compute_power_spectra(audio, taper=taper) @ _build_filters(audio.rate)
    energies: Floats = np.log(np.maximum(powers, np.finfo(np.float32).eps))
    energies -= energies.mean(axis=0)
    return energies


@cache
def _build_slaney_filters(rate: int, window: float, band_count: int) -> Floats:
    """Return unit-area triangles (bins x bands) on a mel scale that is linear up to 1 kHz."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / log_step, band_count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))
    hertz = compute_bin_frequencies(rate, window)
    triangles = sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in triangles]).T


def compute_nemo_features(audio: Audio, window: float, band_count: int) -> Floats:
    """Return NeMo's log mel energies for `window` seconds, standardised (bands x frames)."""
    filters = _build_slaney_filters(audio.rate, window, band_count)
    emphasized = audio.samples - PREEMPHASIS * np.pad(audio.samples[:-1], (1, 0))
    length = round(audio.rate * window)
    frames = sliding_window_view(emphasized, length)[:: audio.rate // FRAME_RATE]
    spectra = np.fft.rfft(frames * np.hanning(length), 2 * len(filters) - 2)
    energies = np.log(np.abs(spectra) ** 2 @ filters + 2**-24)
    return np.asarray((energies - energies.mean(axis=0)) / (energies.std(axis=0) + 1e-5)).T


def split_speech(speech: Speech, rate: int) -> list[tuple[Floats, float]]:
    """Return equal chunks of `speech` at `rate`, each with its seconds; none for silence."""
    if not speech.frames.any():
        return []
    (first, last), hop = np.flatnonzero(speech.frames)[[0, -1]], rate // FRAME_RATE
    mask = (
        np.convolve(speech.frames[first : last + 1], np.ones(2 * PAUSE_FRAMES + 1))[
            PAUSE_FRAMES:-PAUSE_FRAMES
        ]
        > 0
    )
    # The middle of a frame is the hop after the one that it starts with.
    samples = speech.spectra.get_resampled(rate).samples[(first + 1) * hop :]
    count = min(len(mask), len(samples) // hop)
    selected = samples[: count * hop].reshape(-1, hop)[mask[:count]].ravel()
    chunks = [selected[block] for block in split_range(len(selected), MAX_CHUNK_SECONDS * rate)]
    return [(_normalize_chunk(chunk, rate), len(chunk) / rate) for chunk in chunks]


def _normalize_chunk(chunk: Floats, rate: int) -> Floats:
    """Return `chunk` without DC offset, scaled to TARGET_RMS, and repeated if it is too short."""
    scaled = (chunk - chunk.mean()) * np.float32(TARGET_RMS / max(float(chunk.std()), 1e-20))
    return np.resize(scaled, max(len(chunk), MIN_CHUNK_SECONDS * rate))
