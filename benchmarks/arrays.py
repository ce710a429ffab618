"""Seeded inputs for the inner stages, identical for Superfactor and each peer."""

import numpy as np

#: Frames in a recording: eight seconds.
FRAME_COUNT = 800
#: The number of adjacent Gaussians that model one phone.
GROUP_SIZE = 16


def generate_mixture(gaussians, width):
    """Return the weights, means and variances of overlapping Gaussians, like a UBM's."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 0.6, (gaussians, width))
    return rng.dirichlet(np.full(gaussians, 8)), means, rng.uniform(0.4, 1, means.shape)


def generate_frames(count, gaussians, width):
    """Return recordings (count x FRAME_COUNT x F) sampled from the mixture."""
    rng, (weights, means, variances) = np.random.default_rng(1), generate_mixture(gaussians, width)
    components = rng.choice(gaussians, (count, FRAME_COUNT), p=weights)
    return rng.normal(means[components], np.sqrt(variances)[components]).astype(np.float32)


def generate_loadings(gaussians, width, rank):
    """Return whitened loadings that decay with the factor index and vary by Gaussian group."""
    rng = np.random.default_rng(rank)
    values = rng.standard_normal((gaussians, width, rank), np.float32)
    values *= rng.lognormal(0, 0.6, (gaussians // GROUP_SIZE, 1, rank)).repeat(GROUP_SIZE, axis=0)
    values *= 0.065 / np.sqrt(1 + np.arange(rank) / 3)
    return values


def generate_statistics(count, gaussians, width):
    """Return counts and whitened sums. As in short speech, a few Gaussians have most frames."""
    rng = np.random.default_rng(2)
    group_weights = rng.dirichlet(np.full(gaussians // GROUP_SIZE, 0.9), count).repeat(
        GROUP_SIZE, axis=1
    )
    weights = group_weights * rng.exponential(size=group_weights.shape)
    counts = (FRAME_COUNT * weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    sums = rng.standard_normal((count, gaussians, width), np.float32)
    sums *= np.sqrt(counts + 0.1 * counts**2)[:, :, None]
    return counts, sums


def generate_scores(count):
    """Return `count` scores and labels, of which 1% are targets."""
    rng = np.random.default_rng(3)
    target = rng.random(count) < 0.01
    return rng.normal(-4, 3, count) + 8 * target, target
