"""Dense reference implementations of the mathematics, and random inputs for them."""

import numpy as np

from superfactor.data import Stats
from superfactor.jfa import Subspace
from superfactor.jfa.joint import Jfa

GAUSSIAN_COUNT, WIDTH = 8, 3


def generate_subspace(rng, rank, scale=0.3):
    return Subspace(rng.normal(0, scale, (GAUSSIAN_COUNT, WIDTH, rank)).astype(np.float32))


def generate_jfa(rng, speaker_rank=5, session_rank=3):
    diagonal = rng.uniform(0.1, 0.4, (GAUSSIAN_COUNT, WIDTH)).astype(np.float32)
    return Jfa(generate_subspace(rng, speaker_rank), generate_subspace(rng, session_rank), diagonal)


def generate_stats(rng, row_count, offsets=None):
    """Return statistics of frames drawn around `offsets`. Some Gaussians get no frames."""
    counts = rng.gamma(1.5, 8, (row_count, GAUSSIAN_COUNT)) * (
        rng.random((row_count, GAUSSIAN_COUNT)) > 0.1
    )
    if offsets is None:
        offsets = rng.normal(0, 0.7, (row_count, GAUSSIAN_COUNT, WIDTH))
    noise = rng.standard_normal((row_count, GAUSSIAN_COUNT, WIDTH))
    sums = counts[:, :, None] * offsets + np.sqrt(counts)[:, :, None] * noise
    return Stats(counts.astype(np.float32), sums.astype(np.float32))


def compute_posterior(matrix, counts, sums):
    """Return the mean and covariance of w, given a supervector with a count for each element."""
    matrix = matrix.astype(float)
    covariance = np.linalg.inv(np.eye(matrix.shape[1]) + matrix.T @ np.diag(counts) @ matrix)
    return covariance @ matrix.T @ sums, covariance


def compute_row_posterior(matrix, stats, row):
    return compute_posterior(matrix, stats.counts[row].repeat(WIDTH), stats.flat[row])


def compute_joint_posterior(jfa, stats, residual):
    """Return y, D z and every x of one speaker, from one linear model of all their recordings."""
    row_count, speaker_rank = len(stats), jfa.eigenvoices.rank
    diagonal_matrix = np.diag(jfa.diagonal.ravel() * residual)
    shared = np.tile(np.hstack([jfa.eigenvoices.matrix, diagonal_matrix]), (row_count, 1))
    matrix = np.hstack([shared, np.kron(np.eye(row_count), jfa.eigenchannels.matrix)])
    mean, _ = compute_posterior(matrix, stats.counts.repeat(WIDTH), stats.sums.ravel())
    speaker, hidden, sessions = np.split(mean, [speaker_rank, speaker_rank + len(diagonal_matrix)])
    return speaker, diagonal_matrix @ hidden, sessions.reshape(row_count, -1)


def run_em_step(subspace, stats):
    """Return the new loadings, the mean of E[w w'], and the log-likelihood gain."""
    posteriors = [compute_row_posterior(subspace.matrix, stats, row) for row in range(len(stats))]
    second_moments = np.array(
        [covariance + np.outer(mean, mean) for mean, covariance in posteriors]
    )
    means = np.array([mean for mean, _ in posteriors])
    loadings = [
        stats.sums[:, c].T
        @ means
        @ np.linalg.inv(np.tensordot(stats.counts[:, c], second_moments, 1))
        for c in range(stats.counts.shape[1])
    ]
    gain = sum(m @ np.linalg.solve(c, m) + np.linalg.slogdet(c)[1] for m, c in posteriors) / 2
    return np.array(loadings), second_moments.mean(axis=0), gain


def assert_close(actual, expected, tolerance=1e-3):
    """Assert agreement within `tolerance` of the largest value (float32, iterative solves)."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(
        actual, expected, atol=tolerance * np.abs(expected).max(initial=0), rtol=0
    )
