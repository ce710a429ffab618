"""Statistics, training steps, enrolment and the linear score against bob.learn.em."""

from types import SimpleNamespace

import numpy as np
import pytest

from superfactor.backend.options import Scoring
from superfactor.data.subsystem_statistics import SubsystemStatistics
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.embedders.factors import FactorAnalysis
from superfactor.io.cache import Cache
from superfactor.jfa import Subspace, em
from superfactor.jfa.aligner import Aligner
from superfactor.jfa.joint import Jfa
from superfactor.parallel import ThreadExecutor
from superfactor.training import matrices

#: For results that come from conjugate gradients.
ITERATIVE_TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def bob(run_peer, problem):
    return run_peer("bob", **vars(problem))


@pytest.fixture(scope="module")
def isv(problem, jfa):
    shape = problem.means.shape
    diagonal = np.full(shape, problem.relevance**-0.5, np.float32)
    return Jfa(Subspace.create_empty(shape), jfa.eigenchannels, diagonal)


@pytest.fixture
def selection(problem, stats):
    """The statistics in training's form, so that the tests cover its selection of rows."""
    cache = Cache("oracle")
    yield SimpleNamespace(
        load_statistics=lambda: SimpleNamespace(stats=stats),
        speaker_indices=problem.speaker_indices,
        shard=SimpleNamespace(cache=cache),
        key="oracle",
    )
    cache.close()


def run_em_step(subspace, rows):
    """Return the loadings after one EM step without minimum divergence, which bob lacks."""
    return em.run_m_step(em.run_e_step(subspace, rows), ThreadExecutor(1)).loadings


def test_statistics_match_bob(bob, problem, stats, whiten_offsets, assert_agreement):
    assert_agreement(stats.counts, bob["counts"])
    assert_agreement(
        stats.sums, whiten_offsets(bob["sums"] - bob["counts"][:, :, None] * problem.means)
    )


def test_map_means_match_bob(bob, problem, stats, isv, whiten_offsets, assert_agreement):
    assert_agreement(
        isv.estimate_residual(stats[:3]), whiten_offsets(bob["map_means"] - problem.means)
    )


def test_eigenvoice_step_matches_bob(bob, selection, jfa, to_subspace, assert_agreement):
    assert_agreement(
        run_em_step(jfa.eigenvoices, matrices.load_speaker_stats(selection)),
        to_subspace(bob["V"]).loadings,
    )


def test_eigenchannel_step_matches_bob(bob, selection, jfa, to_subspace, assert_agreement):
    rows = matrices.Residuals.from_jfa(jfa).load_session_residuals(selection)
    assert_agreement(
        run_em_step(jfa.eigenchannels, rows), to_subspace(bob["U"]).loadings, ITERATIVE_TOLERANCE
    )


def test_diagonal_step_matches_bob(bob, selection, jfa, whiten_offsets, assert_agreement):
    sums = em.DiagonalExpectations.from_residuals(
        jfa.diagonal, matrices.Residuals.from_jfa(jfa).load_speaker_residuals(selection)
    )
    assert_agreement(sums.run_m_step(), whiten_offsets(bob["D"])[0], ITERATIVE_TOLERANCE)


def test_isv_step_matches_bob(bob, selection, isv, to_subspace, assert_agreement):
    rows = matrices.Residuals.from_jfa(isv).load_session_residuals(selection)
    assert_agreement(run_em_step(isv.eigenchannels, rows), to_subspace(bob["isv_U"]).loadings)


def test_total_variability_step_matches_bob(bob, selection, jfa, to_subspace, assert_agreement):
    assert_agreement(
        run_em_step(jfa.eigenvoices, matrices.load_recording_stats(selection)),
        to_subspace(bob["T"]).loadings,
    )


def test_ivectors_match_bob(bob, problem, ubm, stats, jfa, assert_agreement):
    total = Jfa(jfa.eigenvoices, Subspace.create_empty(problem.means.shape), 0 * jfa.diagonal)
    embedder = FactorAnalysis(CepstralExtractor(None, Aligner(ubm)), "ivector", total)
    assert_agreement(embedder.compute_short_vectors(stats), bob["ivectors"], ITERATIVE_TOLERANCE)


def test_enrollment_with_one_sweep_matches_bob(
    bob, problem, stats, jfa, whiten_offsets, assert_agreement
):
    factors = jfa.estimate_factors(stats, problem.speaker_indices, residual=True, sweeps=1)
    assert_agreement(factors.speaker, bob["y"], ITERATIVE_TOLERANCE)
    assert_agreement(factors.residual, whiten_offsets(bob["Dz"]), ITERATIVE_TOLERANCE)


@pytest.mark.parametrize("kind", ["jfa", "isv"])
def test_linear_score_matches_bob(kind, bob, problem, ubm, stats, jfa, isv, assert_agreement):
    embedder = FactorAnalysis(
        CepstralExtractor(None, Aligner(ubm)), kind, jfa if kind == "jfa" else isv
    )
    scorer = embedder.create_scorer(
        Scoring("linear", residual=True, sweeps=1, compensate=True), None
    )
    statistics = SubsystemStatistics(
        stats, groups=0 * problem.speaker_indices, speakers=problem.speaker_indices
    )
    scores = scorer.compute_scores(
        scorer.compute_enrollment_vectors(statistics, problem.speaker_indices),
        scorer.compute_test_vectors(statistics),
    )
    assert_agreement(scores, bob[f"{kind}_scores"], ITERATIVE_TOLERANCE)
