"""The joint posterior and the PLDA score against SIDEKIT."""

import numpy as np
import pytest

from superfactor.backend.plda import Plda


@pytest.fixture(scope="module")
def vectors():
    """Four correlated vectors for each of 60 speakers."""
    rng = np.random.default_rng(1)
    speakers = rng.normal(0.5, 1, (60, 8)).repeat(4, axis=0)
    sessions = rng.normal(size=(240, 8)) @ rng.normal(0, 0.3, (8, 8))
    return (speakers + sessions).astype(np.float32)


@pytest.fixture(scope="module")
def backend(vectors):
    return Plda.fit(vectors, np.arange(len(vectors)) // 4, shrinkage=0.1)


@pytest.fixture(scope="module")
def sidekit(run_peer, problem, ubm, vectors, backend):
    recordings = np.split(problem.frames, problem.ends)
    counts, sums = zip(
        *(ubm.accumulate_values(frames, frames) for frames in recordings), strict=True
    )
    # SIDEKIT gets the two covariances in the vectors' own space, not our diagonal form.
    inverse_projection = np.linalg.inv(backend.projection.astype(float)).T
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return run_peer(
        "sidekit",
        **vars(problem),
        counts=counts,
        sums=sums,
        enroll=unit_vectors[:7],
        test=unit_vectors[:30],
        center=backend.mean,
        between=inverse_projection * np.sqrt(backend.between),
        within=inverse_projection @ inverse_projection.T,
    )


def test_joint_posterior_matches_sidekit(sidekit, stats, jfa, assert_agreement):
    factors = jfa.estimate_factors(stats, np.arange(len(stats)), residual=False)
    assert_agreement(factors.speaker, sidekit["y"], 1e-3)
    assert_agreement(factors.session, sidekit["x"], 1e-3)


def test_plda_score_matches_sidekit(sidekit, vectors, backend, assert_agreement):
    scores = (
        backend.build_enrollment_rows(vectors[:7], np.arange(7))
        @ backend.build_test_rows(vectors[:30]).T
    )
    assert_agreement(scores, sidekit["plda"])
