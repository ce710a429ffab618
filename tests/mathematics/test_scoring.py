"""Scorers and normalisation, on statistics alone."""

from dataclasses import replace

import numpy as np
import pytest
from mathematics import dense
from mathematics.dense import assert_close, generate_jfa, generate_stats
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from superfactor.backend import svm
from superfactor.backend.cohort import Cohort, QuantizedArray
from superfactor.backend.logistic import fit_logistic_regression
from superfactor.backend.options import Scoring
from superfactor.backend.plda import Plda
from superfactor.data.arrays import normalize_length
from superfactor.data.subsystem_statistics import SubsystemStatistics
from superfactor.embedders.cepstral import CepstralExtractor
from superfactor.embedders.factors import FactorAnalysis
from superfactor.errors import SuperfactorError
from superfactor.jfa.aligner import Aligner
from superfactor.jfa.gmm import Gmm
from superfactor.parallel import ThreadExecutor
from superfactor.system import RecordingStatistics
from superfactor.system.matcher import Matcher
from superfactor.system.subsystem import Subsystem


def generate_statistics(rng, row_count):
    return SubsystemStatistics(
        generate_stats(rng, row_count), np.arange(row_count) % 2, np.full(row_count, -1)
    )


@pytest.fixture(scope="module")
def subsystem():
    rng = np.random.default_rng(0)
    stats, speakers = generate_stats(rng, 60), np.arange(60) // 3
    cohort = Cohort(
        speakers % 2, speakers, stats.counts, QuantizedArray.from_floats(stats.sums), top_count=20
    )
    backend = Plda.fit(rng.standard_normal((60, 5)), speakers, 0.1)
    jfa = generate_jfa(rng)
    ubm = Gmm(rng.dirichlet(np.ones(8)), np.zeros((8, 3)), np.ones((8, 3)))
    embedder = FactorAnalysis(CepstralExtractor(None, Aligner(ubm)), "jfa", jfa, backend)
    return Subsystem(embedder, cohort, Scoring("superfactors", clusters=4, norm="none"))


def embed_statistics(matcher, statistics, enrolled):
    ones = np.ones(len(statistics))
    recordings = RecordingStatistics(("",) * len(statistics), ones, 8000 * ones, (statistics,))
    return matcher.compute_voiceprints(
        recordings, np.arange(len(statistics)), ThreadExecutor(1), enrolled=enrolled
    )


def score_all_pairs(subsystem, scoring, models, tests):
    matcher = Matcher([subsystem], scoring, calibrating=False)
    sides = embed_statistics(matcher, models, True), embed_statistics(matcher, tests, False)
    return matcher.fusion.score_all_pairs(*sides, ThreadExecutor(1), None)


@pytest.mark.parametrize("scorer", ["superfactors", "linear"])
@pytest.mark.parametrize("norm", ["z", "t", "zt", "s", "as"])
def test_norms_match_definitions_on_rectangular_matrix(subsystem, scorer, norm):
    rng = np.random.default_rng(1)
    models, tests, cohort = (
        generate_statistics(rng, 3),
        generate_statistics(rng, 5),
        subsystem.cohort.statistics,
    )
    raw, by_model, by_test, by_cohort = (
        score_all_pairs(subsystem, Scoring(scorer), *sides)
        for sides in [(models, tests), (models, cohort), (cohort, tests), (cohort, cohort)]
    )

    def standardize_score(score, others):
        others = np.sort(others)[-20:] if norm == "as" else others
        return (score - others.mean()) / others.std()

    def select_peers(member):
        return (cohort.groups == cohort.groups[member]) & (
            cohort.speakers != cohort.speakers[member]
        )

    expected = np.empty((3, 5))
    for row, column in np.ndindex(3, 5):
        members = np.flatnonzero(cohort.groups == tests.groups[column])
        z = standardize_score(raw[row, column], by_model[row, cohort.groups == models.groups[row]])
        t = standardize_score(raw[row, column], by_test[members, column])
        normalized = np.array(
            [
                standardize_score(by_test[index, column], by_cohort[index, select_peers(index)])
                for index in members
            ]
        )
        expected[row, column] = {"z": z, "t": t, "zt": standardize_score(z, normalized)}.get(
            norm, (z + t) / 2
        )
    assert_close(score_all_pairs(subsystem, Scoring(scorer, norm=norm), models, tests), expected)


def test_centering_subtracts_fraction_of_nearest_impostor_mean(subsystem):
    statistics, cohort = generate_statistics(np.random.default_rng(8), 4), subsystem.cohort
    matcher = Matcher([subsystem], Scoring(), calibrating=False)
    vectors, members = (
        embed_statistics(matcher, batch, True).vectors[0].values
        for batch in (statistics, cohort.statistics)
    )
    shifted, moments = [], []
    for vector, group in zip(vectors, statistics.groups, strict=True):
        same_class = members[cohort.groups == group]
        vector = vector - 0.5 * same_class[np.argsort(same_class @ vector)[-5:]].mean(axis=0)
        shifted.append(vector / np.linalg.norm(vector))
        highest = np.sort(same_class @ shifted[-1])[-20:]
        moments.append((highest.mean(), highest.std()))
    means, deviations = np.transpose(moments)
    standardized = (np.inner(shifted, shifted) - means) / deviations
    centered = replace(subsystem, cohort=replace(cohort, centering=0.5, neighbor_count=5))
    assert_close(
        score_all_pairs(centered, Scoring(norm="as"), statistics, statistics),
        (standardized + standardized.T) / 2,
    )


def test_constant_cohort_does_not_scale_scores(subsystem):
    repeated = subsystem.cohort.statistics.stats[np.zeros(60, int)]
    constant_cohort = replace(
        subsystem.cohort, counts=repeated.counts, sums=QuantizedArray.from_floats(repeated.sums)
    )
    statistics = generate_statistics(np.random.default_rng(9), 3)
    raw, offsets = (
        score_all_pairs(subsystem, Scoring(), statistics, tests)
        for tests in (statistics, constant_cohort.statistics[:1])
    )
    assert_close(
        score_all_pairs(
            replace(subsystem, cohort=constant_cohort), Scoring(norm="z"), statistics, statistics
        ),
        raw - offsets,
    )


def test_tiled_sparse_scores_match_full_matrix(subsystem, monkeypatch):
    rng, scoring = np.random.default_rng(10), Scoring(norm="s")
    models, tests = generate_statistics(rng, 300), generate_statistics(rng, 40)
    full_matrix, matcher = (
        score_all_pairs(subsystem, scoring, models, tests),
        Matcher([subsystem], scoring, False),
    )
    trials = rng.integers(300, size=90), rng.integers(40, size=90)
    monkeypatch.setattr("superfactor.backend.fusion.TILE_SIZE", 7)
    sides = embed_statistics(matcher, models, True), embed_statistics(matcher, tests, False)
    assert_close(
        matcher.fusion.score_trials(*sides, trials, ThreadExecutor(2)), full_matrix[trials], 1e-5
    )


@pytest.mark.parametrize("scorer", ["superfactors", "cosine", "kl", "plda"])
@pytest.mark.parametrize("norm", ["none", "s", "as"])
def test_symmetric_scorers_are_symmetric(subsystem, scorer, norm):
    statistics = generate_statistics(np.random.default_rng(2), 5)
    centered = replace(subsystem, cohort=replace(subsystem.cohort, centering=0.5, neighbor_count=5))
    scores = score_all_pairs(centered, Scoring(scorer, norm=norm), statistics, statistics)
    assert_close(scores, scores.T, 1e-4)


@pytest.mark.parametrize("scorer", ["superfactors", "cosine", "linear", "kl", "svm", "plda"])
def test_scores_are_independent_of_batch(subsystem, scorer):
    statistics, scoring = (
        generate_statistics(np.random.default_rng(3), 9),
        Scoring(scorer, norm="zt"),
    )
    batch_scores = score_all_pairs(subsystem, scoring, statistics, statistics)
    assert score_all_pairs(subsystem, scoring, statistics[2:3], statistics[7:8])[
        0, 0
    ] == pytest.approx(batch_scores[2, 7], abs=1e-3)


@pytest.mark.parametrize("residual", [True, False])
def test_linear_and_kl_scores_match_formulas(subsystem, residual):
    statistics, jfa = generate_statistics(np.random.default_rng(4), 2), subsystem.embedder.jfa
    posteriors = (
        dense.compute_joint_posterior(jfa, statistics.stats[row : row + 1], residual)
        for row in range(2)
    )
    first, second = (
        jfa.eigenvoices.matrix @ speaker + residual_offsets
        for speaker, residual_offsets, _ in posteriors
    )
    session = dense.compute_row_posterior(jfa.eigenchannels.matrix, statistics.stats, 1)[0]
    counts = statistics.stats.counts[1]
    compensated = statistics.stats.flat[1] - counts.repeat(3) * (jfa.eigenchannels.matrix @ session)
    expected = {
        "linear": first @ compensated / counts.sum(),
        "kl": first * subsystem.embedder.extractor.weights.repeat(3) @ second,
    }
    for scorer, score in expected.items():
        actual = score_all_pairs(
            subsystem, Scoring(scorer, residual=residual, sweeps=0), statistics[:1], statistics[1:]
        )
        assert actual[0, 0] == pytest.approx(score, rel=5e-3, abs=1e-4)


def test_plda_matches_joint_gaussian_likelihood_ratio():
    rng = np.random.default_rng(5)
    speaker_indices = np.arange(300) // 3
    vectors = rng.standard_normal((100, 4))[speaker_indices] + rng.normal(0, 0.5, (300, 4))
    backend = Plda.fit(vectors, speaker_indices, 0)

    def compute_likelihood(rows):
        count = len(rows)
        covariance = np.kron(np.ones((count, count)), np.diag(backend.between)) + np.eye(4 * count)
        return multivariate_normal.logpdf(backend.compensate_vectors(rows).ravel(), cov=covariance)

    actual = (
        backend.build_enrollment_rows(vectors[:2], np.zeros(2, int))
        @ backend.build_test_rows(vectors[2:3]).T
    )
    expected = (
        compute_likelihood(vectors[:3])
        - compute_likelihood(vectors[:2])
        - compute_likelihood(vectors[2:3])
    )
    assert actual[0, 0] == pytest.approx(expected, abs=1e-3)
    residuals = np.diff(backend.compensate_vectors(vectors).reshape(100, 3, 4), axis=1).reshape(
        -1, 4
    )
    assert_close(np.cov(residuals.T) / 2, np.eye(4), 0.2)


def test_svm_agrees_with_scikit_learn():
    vectors = normalize_length(np.random.default_rng(6).normal(0.2, 1, (81, 30))).astype(np.float32)
    actual = svm.CohortSvm(vectors[1:]).fit(vectors[:1], np.ones((1, 80), bool))[0]
    kernel = vectors @ vectors.T + svm.KERNEL_RIDGE * np.eye(81)
    reference = SVC(C=1e6, kernel="precomputed", tol=1e-6).fit(kernel, np.arange(81) == 0)
    expected = np.append(
        reference.dual_coef_[0] @ vectors[reference.support_], reference.intercept_
    )
    assert_close(actual, expected, 0.01)


def test_logistic_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(7)
    target = rng.random(3000) < 0.1
    inputs = rng.standard_normal((3000, 2)) + target[:, None] * [2, 1]
    reference = LogisticRegression(alpha=1e-9, class_weight="balanced", tol=1e-9).fit(
        inputs, target
    )
    actual = fit_logistic_regression(np.column_stack([inputs, np.ones(3000)]), target, 1e-9)
    assert_close(actual, np.append(reference.coef_, reference.intercept_))


@pytest.mark.parametrize(
    ("kind", "scoring", "remedy"),
    [
        ("isv", Scoring("superfactors"), "linear, kl, frames"),
        ("jfa", Scoring("linear", clusters=2), "superfactors, svm"),
        ("jfa", Scoring("frames", norm="zt"), "none, t"),
        ("jfa", Scoring(clusters=9), "1 to 8"),
        ("map", Scoring("linear", residual=False), "has no speaker"),
    ],
)
def test_invalid_scoring_error_lists_valid_options(subsystem, kind, scoring, remedy):
    with pytest.raises(SuperfactorError, match=remedy):
        replace(subsystem, embedder=replace(subsystem.embedder, kind=kind)).resolve_scoring(scoring)
