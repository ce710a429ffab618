import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mathematics.dense import assert_close
from scipy.special import logsumexp
from scipy.stats import norm

from superfactor.jfa.aligner import Aligner, Whitening
from superfactor.jfa.frames import Frames, compute_mean_log_ratios
from superfactor.jfa.gmm import Gmm


def generate_mixture(rng, center=0):
    means = rng.normal(center, 1.5, (6, 3))
    gmm = Gmm(rng.dirichlet(np.full(6, 3)), means, rng.uniform(0.5, 2, (6, 3)))
    return gmm, rng.normal(center, 2, (1500, 3)).astype(np.float32)


def compute_joint_log_likelihoods(gmm, frames, offsets=0):
    deviations = np.sqrt(gmm.variances)
    densities = norm.logpdf(frames[:, None], gmm.means + offsets * deviations, deviations)
    return np.log(gmm.weights) + densities.sum(axis=2)


@given(st.integers(0, 10**6), st.sampled_from([0, 300]))
def test_compute_stats_matches_definition_far_from_origin(seed, center):
    gmm, frames = generate_mixture(np.random.default_rng(seed), center)
    joint = compute_joint_log_likelihoods(gmm, frames)
    posteriors = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    whitened = (frames[:, None] - gmm.means) / np.sqrt(gmm.variances)
    stats = gmm.compute_stats(frames)
    assert_close(stats.counts[0], posteriors.sum(axis=0), 1e-4)
    assert_close(stats.sums[0], np.einsum("tc,tcf->cf", posteriors, whitened), 3e-3)
    assert gmm.compute_moments(frames).objective == pytest.approx(
        logsumexp(joint, axis=1).mean(), abs=1e-3
    )


def test_split_keeps_children_adjacent_and_em_raises_likelihood():
    rng = np.random.default_rng(0)
    parent, frames = generate_mixture(rng)
    gmm = parent.split_gaussians(rng)
    assert_close(gmm.means.reshape(6, 2, 3).mean(axis=1), parent.means, 1e-12)
    objectives = []
    for _ in range(10):
        moments = gmm.compute_moments(frames[:700]) + gmm.compute_moments(frames[700:])
        gmm = gmm.run_m_step(moments)
        objectives.append(moments.objective)
    assert np.diff(objectives).min() > 0


def test_full_covariance_statistics_are_white_and_centered():
    rng = np.random.default_rng(1)
    gmm, alignment_features = generate_mixture(rng)
    features = (
        rng.standard_normal((1500, 4)) @ rng.standard_normal((4, 4)) + alignment_features[:, :1]
    )
    frames = np.hstack([alignment_features, features]).astype(np.float32)
    aligner = Aligner(gmm, Whitening.fit(Aligner(gmm).compute_scatter(frames, 4)))
    posteriors, stats = gmm.compute_posteriors(alignment_features), aligner.compute_stats(frames)
    for gaussian in range(6):
        whitened, weights = aligner.whiten_frames(frames, gaussian), posteriors[:, gaussian]
        assert_close(stats.sums[0, gaussian], weights @ whitened, 0.01)
        if weights.sum() > 200:
            assert np.abs(weights @ whitened / weights.sum()).max() < 0.1
            assert_close(np.cov(whitened.T, aweights=weights), np.eye(4), 0.35)


def test_frame_scores_match_adapted_mixture_likelihood_ratio(monkeypatch):
    rng = np.random.default_rng(2)
    gmm, frames = generate_mixture(rng)
    models, sessions = (rng.normal(0, 0.3, (n, 6, 3)).astype(np.float32) for n in (3, 2))
    tests = np.split(frames, [400])

    def compute_likelihood(test, offsets):
        return logsumexp(compute_joint_log_likelihoods(gmm, test, offsets), axis=1).mean()

    expected = [
        [
            compute_likelihood(test, model + x) - compute_likelihood(test, x)
            for test, x in zip(tests, sessions, strict=True)
        ]
        for model in models
    ]
    recordings = [Frames(test, Aligner(gmm)) for test in tests]
    assert_close(compute_mean_log_ratios(models, recordings, sessions), expected, 0.03)
    monkeypatch.setattr("superfactor.jfa.frames.MIN_POSTERIOR", 0)
    assert_close(compute_mean_log_ratios(models, recordings, sessions), expected, 1e-4)
