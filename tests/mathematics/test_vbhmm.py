"""The VB-HMM against slow, dense versions, and clustering on vectors of known speakers."""

from itertools import product

import numpy as np
import pytest

from superfactor.backend import clustering, vbhmm


def enumerate_paths(log_likelihoods, priors, loop_probabilities):
    """Return posteriors and expected draws, by summing over every sequence of speakers."""
    count, speaker_count = log_likelihoods.shape
    posteriors, draws = np.zeros((count, speaker_count)), np.zeros(speaker_count)
    for path in product(range(speaker_count), repeat=count):
        probability, path_draws = 1.0, np.zeros(speaker_count)
        for step, speaker in enumerate(path):
            loop = loop_probabilities[step] if step % vbhmm.CHAIN_LENGTH else 0
            switch = (1 - loop) * priors[speaker]
            transition = switch + loop * (speaker == path[step - 1])
            probability *= transition * np.exp(log_likelihoods[step, speaker])
            path_draws[speaker] += switch / transition
        posteriors[range(count), path] += probability
        draws += probability * path_draws
    return posteriors / posteriors[0].sum(), draws / posteriors[0].sum()


def compute_dense_likelihoods(vectors, weights, posteriors, regularization):
    """Return E[ln N(x; y, I / w)], with each speaker's full posterior covariance."""
    identity, likelihoods = np.eye(vectors.shape[1]), np.zeros_like(posteriors)
    for speaker, responsibilities in enumerate(posteriors.T * weights / regularization):
        covariance = np.linalg.inv(identity + sum(weight * identity for weight in responsibilities))
        mean = covariance @ sum(
            weight * vector for weight, vector in zip(responsibilities, vectors, strict=True)
        )
        squares = np.square(vectors - mean).sum(axis=1) + covariance.trace()
        likelihoods[:, speaker] = -weights * squares / 2
    return likelihoods


@pytest.mark.parametrize("chain_length", [3, 32])
def test_forward_backward_matches_path_enumeration(chain_length, monkeypatch):
    monkeypatch.setattr(vbhmm, "CHAIN_LENGTH", chain_length)
    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 2, (7, 3)), rng.dirichlet([2, 2, 2]), rng.uniform(size=7)
    for actual, expected in zip(
        vbhmm.run_forward_backward(*inputs), enumerate_paths(*inputs), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_inference_matches_dense_reference(monkeypatch):
    monkeypatch.setattr(vbhmm, "MIN_OCCUPANCY", 0)
    rng = np.random.default_rng(1)
    vectors, weights = rng.normal(size=(6, 4)), rng.uniform(1, 3, 6)
    loop_probabilities, initial = rng.uniform(size=6), rng.dirichlet([1, 1, 1], 6)
    posteriors, priors = initial, np.full(3, 1 / 3)
    for _ in range(3):
        likelihoods = compute_dense_likelihoods(vectors, weights, posteriors, 0.7)
        posteriors, draws = enumerate_paths(likelihoods, priors, loop_probabilities)
        priors = draws / draws.sum()
    actual = vbhmm.infer_posteriors(
        vectors, weights, loop_probabilities, initial, 0.7, iterations=3
    )
    np.testing.assert_allclose(actual, posteriors, atol=1e-9)


def test_inference_drops_redundant_speakers():
    rng = np.random.default_rng(2)
    truth = np.arange(120) // 10 % 2
    vectors = rng.normal(size=(2, 20))[truth] + rng.normal(size=(120, 20))
    initial = np.eye(6)[truth + 2 * rng.integers(3, size=120)]
    actual = vbhmm.infer_posteriors(
        vectors, np.ones(120), np.full(120, 0.9), initial, 3, iterations=100
    )
    assert actual.shape == (120, 2)
    assert len({*zip(actual.argmax(axis=1), truth, strict=True)}) == 2


def to_sequence(vectors):
    """Return `vectors` as contiguous wideband windows of one second."""
    flags = np.zeros(len(vectors), bool)
    return clustering.WindowSequence(vectors.astype(np.float32), flags + 1.0, flags, flags, flags)


def simulate_conversation(speaker_count, window_count):
    """Return true labels and clustering inputs: encoder-like vectors in turns of five windows."""
    rng = np.random.default_rng(speaker_count)
    truth = np.arange(window_count) // 5 % speaker_count
    vectors = rng.normal(size=(speaker_count, 192))[truth] + rng.normal(size=(window_count, 192))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return truth, to_sequence(vectors)


@pytest.mark.parametrize("parameters", [clustering.ENCODER, clustering.EIGENVOICES])
@pytest.mark.parametrize(
    "speaker_count, window_count", [(1, 1), (1, 8), (1, 600), (2, 20), (10, 900), (60, 1500)]
)
def test_clustering_recovers_true_speakers(speaker_count, window_count, parameters):
    truth, windows = simulate_conversation(speaker_count, window_count)
    np.testing.assert_array_equal(clustering.cluster_vectors(windows, parameters), truth)


@pytest.mark.parametrize("requested", [1, 2, 7, 30, 99])
def test_clustering_returns_requested_speaker_count(requested):
    labels = clustering.cluster_vectors(
        simulate_conversation(3, 30)[1], clustering.ENCODER, requested
    )
    assert len({*labels}) == min(requested, 30)


@pytest.mark.parametrize("value", [0, 1])
def test_clustering_assigns_identical_windows_to_one_speaker(value):
    windows = to_sequence(np.full((9, 4), value))
    for parameters in clustering.ENCODER, clustering.EIGENVOICES:
        with np.errstate(all="raise"):
            assert not clustering.cluster_vectors(windows, parameters).any()


@pytest.mark.parametrize("turn_length, speaker_count", [(30, 1), (5, 2)])
def test_clustering_joins_bandwidths_unless_they_take_turns(turn_length, speaker_count):
    rng = np.random.default_rng(0)
    is_narrowband = np.arange(60) // turn_length % 2 == 1
    voice, *bands = rng.normal(size=(3, 192))
    vectors = voice + np.array(bands)[is_narrowband * 1] + 1.4 * rng.normal(size=(60, 192))
    windows = to_sequence(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    labels = clustering.cluster_vectors(
        windows._replace(narrowband=is_narrowband), clustering.ENCODER
    )
    assert labels.max() + 1 == speaker_count
