"""Features against kaldi-native-fbank, and a UBM step against scikit-learn."""

import kaldi_native_fbank as kaldi
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from superfactor.data import Audio
from superfactor.features import FrontEnd, detect_speech
from superfactor.features.energy import build_voice_filter
from superfactor.features.spectrum import (
    build_triangular_filters,
    compute_bin_frequencies,
    compute_power_spectra,
)

FRONT_ENDS = [
    FrontEnd(rate=8000, filters=24, cepstra=12, derivatives=0),
    FrontEnd(rate=16000, filters=40, cepstra=24, derivatives=0),
    FrontEnd(rate=16000, filters=30, cepstra=19, derivatives=0, window=0.02, low=100, high=7000),
]


def generate_bursts(rate):
    """Return modulated noise and a tone, with a pause, and a DC offset to be removed."""
    time = np.arange(3 * rate + 37) / rate
    sound = np.random.default_rng(0).normal(size=len(time)) + np.sin(2 * np.pi * 700 * time)
    loudness = (0.1 + np.sin(2 * np.pi * 2 * time) ** 2) * np.where(abs(time - 1.5) < 0.3, 0.01, 1)
    return Audio((0.1 * sound * loudness + 0.05).astype(np.float32), rate)


def compute_kaldi_frames(extractor_class, options, front_end, audio):
    options.frame_opts.dither = 0
    options.frame_opts.samp_freq = front_end.rate
    options.frame_opts.frame_length_ms = 1000 * front_end.window
    options.mel_opts.num_bins = front_end.filters
    options.mel_opts.low_freq, options.mel_opts.high_freq = front_end.low, front_end.max_frequency
    options.use_energy = False
    extractor = extractor_class(options)
    extractor.accept_waveform(front_end.rate, (audio.samples * 32768).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(row) for row in range(extractor.num_frames_ready)])


def assert_same_logarithms(actual, expected):
    """Both sides are float32, whose rounding shows in a few bands far fainter than the rest."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.02)
    assert np.abs(actual - expected).mean() < 1e-4


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_filter_banks_match_kaldi(front_end):
    audio = generate_bursts(front_end.rate)
    filters = build_triangular_filters(
        compute_bin_frequencies(front_end.rate, front_end.window),
        front_end.filters,
        front_end.low,
        front_end.max_frequency,
    )
    actual = np.log(compute_power_spectra(audio, front_end.window) @ filters * 32768.0**2)
    expected = compute_kaldi_frames(kaldi.OnlineFbank, kaldi.FbankOptions(), front_end, audio)
    assert_same_logarithms(actual, expected)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_cepstra_match_kaldi(front_end):
    audio, options = generate_bursts(front_end.rate), kaldi.MfccOptions()
    options.num_ceps, options.cepstral_lifter = front_end.cepstra + 1, 0
    expected = compute_kaldi_frames(kaldi.OnlineMfcc, options, front_end, audio)
    # FrontEnd keeps only speech, and divides by its power, which shifts c0 alone.
    voice_power = compute_power_spectra(audio, front_end.window) @ build_voice_filter(
        front_end.rate, front_end.window
    )
    speech = detect_speech(audio, "energy")
    indices = np.flatnonzero(speech.frames)
    assert 0.5 < len(indices) / len(expected) < 0.9
    expected[:, 0] -= np.sqrt(front_end.filters) * np.log(voice_power[indices].mean() * 32768.0**2)
    # Kaldi has no floor under the band powers.
    assert_same_logarithms(
        front_end.model_copy(update={"floor": 200}).extract_frames(speech), expected[indices]
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ubm_step_matches_scikit_learn(problem, ubm, assert_agreement):
    expected = GaussianMixture(
        len(ubm),
        covariance_type="diag",
        max_iter=1,
        reg_covar=0,
        init_params="random_from_data",
        weights_init=ubm.weights,
        means_init=ubm.means,
        precisions_init=1 / ubm.variances,
    ).fit(problem.frames)
    moments = ubm.compute_moments(problem.frames.astype(np.float32))
    actual = ubm.run_m_step(moments)
    assert_agreement(moments.objective, expected.lower_bound_, 1e-5)
    assert_agreement(actual.weights, expected.weights_)
    assert_agreement(actual.means - ubm.means, expected.means_ - ubm.means)
    assert_agreement(actual.variances, expected.covariances_)
