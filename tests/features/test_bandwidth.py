"""Bandwidth estimation on signals of known bandwidth."""

import numpy as np
import pytest
from scipy.signal import resample_poly

from superfactor.data import NARROWBAND_HZ, Audio
from superfactor.features import detect_speech, resample_audio

RATE = 16000


def generate_bursts(cutoff):
    """Return noise bursts with no energy above `cutoff` hertz, separated by pauses."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(4 * RATE))
    noise = np.fft.irfft(spectrum * (np.arange(len(spectrum)) / 4 <= cutoff))
    bursts = np.maximum(np.sin(2 * np.pi * 2 * np.arange(len(noise)) / RATE), 0) ** 2
    return Audio((0.1 * noise * bursts).astype(np.float32), RATE)


def measure_bandwidth(audio):
    return detect_speech(audio, "energy").bandwidth


def resample_through(audio, low_rate, method):
    samples = resample_audio(audio, low_rate).samples
    positions = np.arange(len(samples) * RATE // low_rate) * low_rate / RATE
    output = {
        "well": lambda: resample_poly(samples, RATE, low_rate, window=("kaiser", 12)),
        "linearly": lambda: np.interp(positions, np.arange(len(samples)), samples),
        "by repeating": lambda: samples[positions.astype(int)],
    }[method]()
    return Audio(np.round(output * 32767).astype(np.float32) / 32767, RATE)


def add_noise(audio, snr_db):
    noise = np.random.default_rng(1).normal(0, audio.samples.std(), len(audio.samples))
    return Audio(audio.samples + np.float32(noise * 10 ** (-snr_db / 20)), audio.rate)


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("cutoff", [3500, 4000, 5000, 6000, 7000])
def test_bandwidth_finds_cutoff_at_any_rate(cutoff, rate):
    assert measure_bandwidth(resample_audio(generate_bursts(cutoff), rate)) == pytest.approx(
        cutoff, abs=250
    )


@pytest.mark.parametrize("rate", [6000, 8000, 11025, 16000])
def test_bandwidth_reaches_nyquist_for_full_band(rate):
    assert (
        0.97 * rate / 2
        <= measure_bandwidth(resample_audio(generate_bursts(8000), rate))
        <= rate / 2
    )


@pytest.mark.parametrize("method", ["linearly", "by repeating"])
@pytest.mark.parametrize("low_rate", [8000, 11025, 12000])
def test_bandwidth_ignores_mirror_images(low_rate, method):
    assert (
        measure_bandwidth(resample_through(generate_bursts(8000), low_rate, method)) == low_rate / 2
    )


@pytest.mark.parametrize("snr_db", [40, 25, 15])
def test_bandwidth_ignores_stationary_noise(snr_db):
    assert measure_bandwidth(add_noise(generate_bursts(4000), snr_db)) == pytest.approx(
        4000, abs=250
    )


def test_bandwidth_separates_wideband_from_upsampled_speech(read_speech):
    def compute_wideband_fraction(recordings):
        return np.mean([detect_speech(audio).bandwidth >= NARROWBAND_HZ for audio in recordings])

    assert compute_wideband_fraction(read_speech) == 1
    for method in "well", "linearly", "by repeating":
        calls = [resample_through(audio, 8000, method) for audio in read_speech]
        assert compute_wideband_fraction(calls) == 0, method
        assert compute_wideband_fraction([add_noise(audio, 30) for audio in calls]) <= 0.1, method
