"""The speech detector, and the gradients that train it."""

import numpy as np
import pytest
from speakers import synthesize_wideband

import superfactor as sf
from superfactor.features import detect_speech, detector, resample_audio
from superfactor.features.speech import fill_gaps
from superfactor.io.audio import read_chunks
from tools.detector import compute_gradients, initialize_weights


def read_non_speech(shared, name):
    return next(read_chunks(sf.Recording(name, shared / f"cases/no-speech/{name}.flac")))


@pytest.mark.parametrize("kind", ["busy", "dtmf", "music", "typing"])
def test_verify_rejects_files_without_speech(shared_directory, kind):
    files = sorted(shared_directory.glob(f"cases/no-speech/{kind}-*"))
    assert len(files) == 2
    for file in files:
        with pytest.raises(sf.SuperfactorError, match=f"{file.name}: No speech"):
            sf.verify(file, file, model="bundled")


@pytest.mark.parametrize("name", ["busy-a", "dtmf-a", "music-a", "typing-a"])
def test_detect_speech_preserves_times_between_non_speech(shared_directory, read_speech, name):
    audio, non_speech = (
        read_speech[0],
        resample_audio(read_non_speech(shared_directory, name), 16000).samples[:48000],
    )
    expected = detect_speech(audio)
    actual = detect_speech(sf.Audio(np.concatenate([non_speech, audio.samples, non_speech]), 16000))
    assert actual.segments[0].start == pytest.approx(3 + expected.segments[0].start, abs=0.3)
    assert actual.segments[-1].end == pytest.approx(3 + expected.segments[-1].end, abs=0.3)
    assert actual.seconds == pytest.approx(expected.seconds, rel=0.1)
    assert sum(segment.seconds for segment in actual.segments) == pytest.approx(actual.seconds)


def test_detect_speech_is_invariant_to_gain_and_bandwidth(read_speech):
    for audio in read_speech:
        expected = detect_speech(audio).frames
        assert expected.mean() > 0.5
        for changed in sf.Audio(audio.samples / 1000, audio.rate), resample_audio(audio, 8000):
            assert np.mean(detect_speech(changed).frames == expected) > 0.98


def test_detect_speech_accepts_synthetic_speakers():
    assert min(detect_speech(recording.source).seconds for recording in synthesize_wideband(10)) > 1


@pytest.mark.parametrize("length", [0, 1, 399, 400, 560, 1040, 16000])
def test_detect_speech_mask_has_one_value_per_frame(length):
    noise = np.random.default_rng(0).standard_normal(length)
    assert len(detect_speech(sf.Audio(noise, 16000)).frames) == max((length - 400) // 160 + 1, 0)


def test_fill_gaps_fills_only_short_interior_gaps():
    mask = np.array([character == "x" for character in ".x..x...xx."])
    assert "".join(np.where(fill_gaps(mask, 3), "x", ".")) == ".xxxx...xx."


def create_small_network(rng):
    return {
        name: weight + rng.normal(0, 0.1, weight.shape)
        for name, weight in initialize_weights(rng, 4).items()
    }


def compute_dense_log_odds(weights, steps):
    """Return the log odds of one example, computed step by step in float64."""

    def apply_layer(index, inputs):
        return np.maximum(inputs @ weights[f"weight{index}"] + weights[f"bias{index}"], 0)

    hidden = apply_layer(1, apply_layer(0, steps))
    for index, dilation in enumerate(detector.DILATIONS, 2):
        padded = np.pad(hidden, [(dilation, dilation), (0, 0)])
        context = [
            padded[[step, step + dilation, step + 2 * dilation]].ravel()
            for step in range(len(steps))
        ]
        hidden = hidden + apply_layer(index, np.array(context))
    return hidden @ weights[f"weight{index + 1}"][:, 0] + weights[f"bias{index + 1}"]


@pytest.mark.parametrize("length", [1, 5, 40])
def test_run_network_matches_dense_dilated_convolutions(length):
    rng = np.random.default_rng(0)
    weights, steps = create_small_network(rng), rng.normal(size=(length, 192))
    actual = detector.run_network(weights, steps)[0]
    np.testing.assert_allclose(actual, compute_dense_log_odds(weights, steps), atol=1e-4)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(1)
    weights, steps = create_small_network(rng), rng.normal(size=(2, 40, 192))
    labels = rng.random((2, 40)) < 0.5

    def compute_loss(weights):
        probabilities = 1 / (
            1 + np.exp(-np.array([compute_dense_log_odds(weights, example) for example in steps]))
        )
        return -np.log(np.where(labels, probabilities, 1 - probabilities)).mean()

    actual, derivatives = compute_gradients(weights, steps, labels)
    assert actual == pytest.approx(compute_loss(weights), rel=1e-5)
    for name, weight in weights.items():
        perturbation = 1e-7 * rng.standard_normal(weight.shape)
        expected = (
            compute_loss(weights | {name: weight + perturbation})
            - compute_loss(weights | {name: weight - perturbation})
        ) / 2
        assert expected
        assert np.vdot(derivatives[name], perturbation) == pytest.approx(
            expected, rel=1e-3, abs=0
        ), name
