import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mathematics import dense
from mathematics.dense import assert_close, generate_jfa, generate_stats, generate_subspace
from scipy.linalg import subspace_angles

from superfactor.data import Stats
from superfactor.data.arrays import label_runs, sum_by_group
from superfactor.jfa import Subspace, em
from superfactor.jfa.solvers import compute_inverse_factor
from superfactor.jfa.superfactors import Superfactors
from superfactor.parallel import ThreadExecutor

rngs = st.integers(0, 10**6).map(np.random.default_rng)


@given(rngs, st.integers(1, 45))
def test_inverse_factor_matches_inverse_cholesky(rng, size):
    roots = rng.standard_normal((3, size, size + 2))
    matrices = roots @ roots.mT + np.eye(size)
    factor = compute_inverse_factor(matrices)
    assert_close(factor, np.linalg.inv(np.linalg.cholesky(matrices)), 1e-10)


@given(rngs, st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_sum_by_group_sums_each_run(rng, labels):
    group_indices, rows = label_runs(np.array(labels)), rng.random((len(labels), 2))
    assert_close(
        sum_by_group(rows, group_indices),
        [rows[group_indices == group].sum(0) for group in np.unique(group_indices)],
        1e-12,
    )


@given(rngs, st.integers(1, 40))
def test_posterior_means_match_dense_solve_at_any_rank(rng, rank):
    subspace, stats = generate_subspace(rng, rank), generate_stats(rng, 4)
    expected = [dense.compute_row_posterior(subspace.matrix, stats, row)[0] for row in range(4)]
    assert_close(subspace.estimate_factors(stats), expected)


def test_posterior_mean_is_zero_without_frames():
    empty = Stats(np.zeros((2, 8), np.float32), np.zeros((2, 8, 3), np.float32))
    assert not generate_subspace(np.random.default_rng(0), 4).estimate_factors(empty).any()


@given(rngs, st.booleans(), st.sampled_from([(5, 3), (0, 3), (5, 0), (0, 0)]))
def test_joint_posterior_has_session_factors_per_recording(rng, residual, ranks):
    jfa, stats = generate_jfa(rng, *ranks), generate_stats(rng, 6)
    speaker_indices = np.array([0, 0, 0, 1, 2, 2])
    actual = jfa.estimate_factors(stats, speaker_indices, residual=residual)
    for index in range(3):
        speaker, residual_offsets, sessions = dense.compute_joint_posterior(
            jfa, stats[speaker_indices == index], residual
        )
        assert_close(actual.speaker[index], speaker, 3e-3)
        assert_close(actual.session[speaker_indices == index], sessions, 3e-3)
        if residual:
            assert_close(actual.residual[index].ravel(), residual_offsets, 3e-3)


@pytest.mark.parametrize("residual", [False, True])
def test_sweeps_converge_to_joint_posterior_only_after_several(residual):
    rng = np.random.default_rng(1)
    jfa, stats, speaker_indices = generate_jfa(rng), generate_stats(rng, 2), np.zeros(2, int)
    speaker, _, sessions = dense.compute_joint_posterior(jfa, stats, residual)
    converged = jfa.estimate_factors(stats, speaker_indices, residual=residual, sweeps=200)
    assert_close(converged.speaker[0], speaker)
    assert_close(converged.session, sessions)
    single_sweep = jfa.estimate_factors(stats, speaker_indices, residual=residual, sweeps=1)
    assert np.abs(single_sweep.speaker[0] - speaker).max() > 0.02


@given(rngs)
def test_superfactors_satisfy_identities(rng):
    jfa, stats = generate_jfa(rng), generate_stats(rng, 3)
    joint = jfa.estimate_factors(stats, np.arange(3), residual=False)
    compensated, clusters = jfa.remove_session(stats, joint.session), np.split(np.arange(8), 4)
    whole = Superfactors(jfa.eigenvoices, [np.arange(8)])
    assert_close(whole.estimate_local_factors(compensated)[:, 0], joint.speaker, 3e-3)
    split = Superfactors(jfa.eigenvoices, clusters)
    assert_close(split.estimate_global_factors(compensated).sum(axis=1), joint.speaker, 3e-3)
    expected = [
        [
            dense.compute_row_posterior(
                jfa.eigenvoices.select_gaussians(cluster).matrix,
                compensated.select_gaussians(cluster),
                row,
            )[0]
            for cluster in clusters
        ]
        for row in range(3)
    ]
    assert_close(split.estimate_local_factors(compensated), expected)


@given(rngs)
def test_sharded_em_step_matches_dense_reference(rng):
    subspace, stats = generate_subspace(rng, 12), generate_stats(rng, 30)
    sums = em.run_e_step(subspace, stats[:11]) + em.run_e_step(subspace, stats[11:])
    loadings, second_moment, gain = dense.run_em_step(subspace, stats)
    improved = em.run_m_step(sums, ThreadExecutor(1))
    assert_close(improved.loadings, loadings)
    assert sums.log_likelihood == pytest.approx(gain, rel=1e-4)
    # The wrong triangle of the Cholesky factor would fail this.
    rescaled, matrix = em.minimize_divergence(improved, sums).matrix, improved.matrix
    assert_close(rescaled @ rescaled.T, matrix @ second_moment @ matrix.T, 1e-4)


def test_em_raises_likelihood_and_recovers_true_subspace():
    rng = np.random.default_rng(2)
    ground_truth = generate_subspace(rng, 3)
    stats = generate_stats(rng, 2000, ground_truth.compute_offsets(rng.standard_normal((2000, 3))))
    subspace, objectives = generate_subspace(rng, 3), []
    for _ in range(8):
        sums = em.run_e_step(subspace, stats)
        subspace = em.minimize_divergence(em.run_m_step(sums, ThreadExecutor(1)), sums)
        objectives.append(sums.objective)
    assert np.diff(objectives).min() > -1e-6
    assert objectives[-1] > 1.5 * objectives[0]
    assert subspace_angles(subspace.matrix, ground_truth.matrix).max() < 0.05
    assert_close(
        subspace.matrix @ subspace.matrix.T, ground_truth.matrix @ ground_truth.matrix.T, 0.1
    )


def test_em_raises_likelihood_and_recovers_true_diagonal():
    rng = np.random.default_rng(3)
    ground_truth = generate_jfa(rng).diagonal
    stats = generate_stats(rng, 4000, ground_truth * rng.standard_normal((4000, 8, 3)))
    diagonal, objectives = np.full_like(ground_truth, 0.25), []
    for _ in range(150):
        sums = em.DiagonalExpectations.from_residuals(diagonal, stats)
        diagonal = sums.run_m_step()
        objectives.append(sums.objective)
    assert np.diff(objectives).min() > -1e-6
    assert_close(diagonal, ground_truth, 0.08)


def test_tied_analysis_equals_analysis_of_concatenated_statistics():
    """Algorithm 1 of the paper, written out: one y from both classes, then each class's own V."""
    rng = np.random.default_rng(4)
    classes = [(generate_subspace(rng, 3), generate_stats(rng, 20)) for _ in range(2)]
    classes[1][1].counts[:5] = classes[1][1].sums[:5] = 0  # Some speakers lack the second class.
    precisions = np.eye(3) + sum(
        np.einsum("ic,cfr,cfs->irs", stats.counts, subspace.loadings, subspace.loadings)
        for subspace, stats in classes
    )
    covariances = np.linalg.inv(precisions)
    tied = np.einsum(
        "irs,is->ir", covariances, sum(stats.flat @ subspace.matrix for subspace, stats in classes)
    )
    second_moments = covariances + tied[:, :, None] * tied[:, None]
    expected = [
        np.einsum("icf,ir->cfr", stats.sums, tied)
        @ np.linalg.inv(np.einsum("ic,irs->crs", stats.counts, second_moments))
        for _, stats in classes
    ]
    concatenated = Stats(
        np.hstack([stats.counts for _, stats in classes]),
        np.hstack([stats.sums for _, stats in classes]),
    )
    stacked = Subspace(np.vstack([subspace.loadings for subspace, _ in classes]))
    assert_close(
        em.run_m_step(em.run_e_step(stacked, concatenated), ThreadExecutor(1)).loadings,
        np.vstack(expected),
    )
