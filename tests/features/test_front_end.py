from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_speech import RATE, synthesize_speech

from superfactor.data import Audio
from superfactor.features import FrontEnd, detect_speech, resample_audio
from superfactor.features.front_end import compute_deltas, compute_sliding_mean

SPEECH = synthesize_speech(1)


def detect_by_energy(samples, rate=RATE):
    return detect_speech(Audio(samples, rate), "energy")


@given(st.floats(-80, 20), st.floats(-0.2, 0.2))
def test_front_end_is_invariant_to_gain_and_dc_offset(decibels, offset):
    front_end, gain = FrontEnd(alignment=12, magnitudes=8), 10 ** (decibels / 20)
    changed = front_end.extract_frames(detect_by_energy(gain * (SPEECH + offset)))
    assert changed.shape[1] == front_end.alignment_width + front_end.width
    np.testing.assert_allclose(
        changed, front_end.extract_frames(detect_by_energy(SPEECH)), atol=0.02
    )


@pytest.mark.parametrize("noise_level", [0, 1e-4, 4e-3])
def test_energy_detector_ignores_leading_and_trailing_silence(noise_level):
    noise = (noise_level * np.random.default_rng(0).standard_normal(63 * RATE)).astype(np.float32)
    padded = noise + np.pad(SPEECH, 30 * RATE)
    expected = detect_by_energy(padded[30 * RATE : 33 * RATE]).seconds
    assert expected > 1.5
    assert detect_by_energy(padded).seconds == pytest.approx(
        expected, abs=0.4 if noise_level > 1e-3 else 0.05
    )


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(RATE),
        np.full(RATE, 0.3),
        np.ones(5),
        np.sin(np.arange(3 * RATE) / 5),
        np.random.default_rng(0).standard_normal(3 * RATE),
    ],
    ids=["silence", "offset", "tiny", "tone", "hiss"],
)
@pytest.mark.parametrize("rule", ["energy", "network"])
def test_detect_speech_rejects_stationary_signals(samples, rule):
    speech = detect_speech(Audio(samples, RATE), rule)
    assert (speech.seconds, speech.segments) == (0, [])
    assert FrontEnd().extract_frames(speech).shape == (0, 50)


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_front_end_is_invariant_to_sample_rate(rate):
    front_end, resampled = FrontEnd(high=7000), resample_audio(Audio(SPEECH, RATE), rate).samples
    assert (
        np.abs(
            front_end.extract_frames(detect_by_energy(resampled, rate))
            - front_end.extract_frames(detect_by_energy(SPEECH))
        ).mean()
        < 0.01
    )


def test_front_end_depth_drops_quiet_frames():
    steps = np.random.default_rng(0).normal(size=(4, RATE)) * [[1], [0.1], [1], [0.001]]
    speech = replace(detect_by_energy(steps.ravel()), frames=np.ones(398, bool))
    for depth, seconds in (0, [0, 1, 2, 3]), (30, [0, 1, 2]), (10, [0, 2]):
        indices = FrontEnd(depth=depth).extract_indexed_frames(speech)[1]
        assert np.flatnonzero(np.bincount(indices // 100) > 5).tolist() == seconds
        assert len(indices) == pytest.approx(100 * len(seconds), abs=5)


def test_normalization_modes_match_definitions():
    gain, mean, variance, sliding = (
        FrontEnd(normalisation=name).extract_frames(
            detect_by_energy(synthesize_speech(1, seconds=8))
        )
        for name in ("gain", "mean", "variance", "sliding")
    )
    np.testing.assert_allclose(mean, gain - gain.mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(variance, mean / mean.std(axis=0), atol=1e-3)
    np.testing.assert_allclose(sliding[200], gain[200] - gain[50:350].mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(
        compute_sliding_mean(gain[:9], 300), [gain[:9].mean(axis=0)] * 9, atol=1e-4
    )


def test_compute_deltas_returns_slope_of_ramp():
    np.testing.assert_allclose(compute_deltas(3.0 * np.arange(10)[:, None])[2:-2], 3)
