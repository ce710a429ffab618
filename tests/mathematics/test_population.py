"""Calibration on a population, and the band projection, on simulated speakers."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from superfactor.backend.calibration import Calibration, soft_clip_llrs
from superfactor.backend.compensation import fit_band_projection
from superfactor.backend.fusion import Fusion, FusionTerm
from superfactor.backend.population import PopulationTerm, select_speakers
from superfactor.data import Vectors, Voiceprints
from superfactor.data.arrays import normalize_length
from superfactor.evaluation.metrics import measure
from superfactor.parallel import ThreadExecutor

DIMENSION, WIDEBAND, NARROWBAND = 96, 8000, 4000
FUSION = Fusion([FusionTerm(lambda enroll, test: enroll @ test.T, "none", (1, 1), None, None)])
#: Without a shared channel, impostors' cosines are near 0 and targets' near 0.6.
CALIBRATION = Calibration(
    pivot=0.35,
    slope=40,
    offset=0,
    measures={},
    targets=2000,
    nontargets=10_000,
    population=PopulationTerm(level=-9, slope=1.1),
)


def simulate_vectors(speakers, seed, channel=0.0):
    """Return a unit vector for each of `speakers`. `channel` is the length of a shared offset."""
    rng = np.random.default_rng(seed)
    means = normalize_length(rng.standard_normal((speakers.max() + 1, DIMENSION)))
    vectors = means[speakers] + 0.8 * normalize_length(rng.standard_normal(means[speakers].shape))
    vectors[:, 0] += channel
    return normalize_length(vectors).astype(np.float32)


def to_voiceprints(values, bandwidth=WIDEBAND):
    count = len(values)
    ones, empty = np.ones((count, 2), np.float32), np.zeros((count, 2, 0), np.float32)
    vectors = Vectors(values, ones, np.zeros(count, int), np.full(count, -1))
    speech = np.full(count, 6.0), np.ones(count, int), np.full(count, float(bandwidth))
    return Voiceprints(*speech, (vectors,), ones, ones, empty, empty, empty)


def simulate_collection(speaker_count, seed, channel=0.0, bandwidth=WIDEBAND):
    """Return four voiceprints for each speaker in turn."""
    speakers = np.repeat(np.arange(speaker_count), 4)
    return to_voiceprints(simulate_vectors(speakers, seed, channel), bandwidth)


def fit_fusion(*collections):
    voiceprints = Voiceprints.from_batches(collections)
    return FUSION.fit_population(voiceprints, voiceprints, CALIBRATION)


def score_pairs(fusion, enroll, test):
    return fusion.score_all_pairs(enroll, test, ThreadExecutor(1), CALIBRATION)


def measure_collection(fusion, collection):
    rows, columns = np.triu_indices(len(collection), 1)
    llrs = score_pairs(fusion, collection, collection)[rows, columns]
    return measure(llrs, rows // 4 == columns // 4)


def compute_naive_llr(members, first, second):
    """Return one trial's llr by the definition. Each argument holds (vector, band) pairs."""

    def compute_llr(left, right):
        return 40 * (float(left[0] @ right[0]) - 0.35)

    def select_members(band):
        return [member for member in members if member[1] == band]

    def average_top(side, band):
        llrs = sorted((compute_llr(side, other) for other in select_members(band)), reverse=True)
        top = llrs[1:][: math.ceil((len(llrs) - 1) / 3)]
        return np.mean(top), np.mean(top[:5])

    def compute_level(side, band):
        gap = np.median([np.diff(average_top(member, band)) for member in select_members(band)])
        broad, nearest = average_top(side, band)
        return max(broad, nearest - gap)

    levels, deviations = [], []
    for side, other in (first, second), (second, first):
        if select_members(other[1]):
            levels.append(compute_level(side, other[1]))
            peers = [compute_level(member, other[1]) for member in select_members(other[1])]
            spread = 1.48 * np.median(np.abs(peers - np.median(peers)))
            deviations.append((compute_level(other, other[1]) - np.median(peers)) / spread)
    llr = compute_llr(first, second)
    if levels:
        gain = 2.5 * np.clip(1.75 - abs(np.mean(deviations)), 0, 1)
        llr = min(1.1 * (llr - 0.8 * (np.mean(levels) + 9)), llr + gain)
    return soft_clip_llrs(np.array(llr), CALIBRATION.bounds)


@pytest.mark.parametrize("narrowband_count", [5, 14])
def test_population_llrs_match_naive_implementation(narrowband_count, monkeypatch):
    def list_pairs(voiceprints):
        return list(zip(voiceprints.vectors[0].values, voiceprints.narrowband, strict=True))

    monkeypatch.setattr("superfactor.backend.fusion.TILE_SIZE", 2)
    fusion = fit_fusion(
        simulate_collection(19, 0), simulate_collection(narrowband_count, 1, 0.5, NARROWBAND)
    )
    assert fusion.population.enroll.narrowband.any() == (narrowband_count == 14)
    sides = Voiceprints.from_batches(
        [simulate_collection(1, 2)[:3], simulate_collection(1, 2, 0.5, NARROWBAND)[2:]]
    )
    members, pairs = list_pairs(fusion.population.enroll), list_pairs(sides)
    expected = [[compute_naive_llr(members, first, second) for second in pairs] for first in pairs]
    assert score_pairs(fusion, sides, sides) == pytest.approx(np.array(expected), abs=1e-3)
    assert score_pairs(fusion, sides[1:], sides) == pytest.approx(np.array(expected[1:]), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_population_corrects_shared_channel(seed):
    collection = simulate_collection(60, seed, channel=0.8)
    before, after = (
        measure_collection(item, collection) for item in (FUSION, fit_fusion(collection))
    )
    assert before.false_accept_rate > 0.005
    assert after.false_accept_rate < 0.001
    assert after.cllr < before.cllr / 3


def test_trial_llr_does_not_depend_on_other_trials():
    fusion, collection = fit_fusion(simulate_collection(30, 0)), simulate_collection(9, 1, 0.3)
    llrs = score_pairs(fusion, collection, collection)
    assert llrs == pytest.approx(llrs.T, abs=1e-4)
    for row, column in (0, 1), (3, 20), (35, 7):
        single = score_pairs(fusion, collection[row : row + 1], collection[column : column + 1])
        assert single.item() == pytest.approx(llrs[row, column], abs=1e-4)


def test_small_collection_has_no_population():
    assert fit_fusion(simulate_collection(9, 0)).population is None
    assert fit_fusion(simulate_collection(1, 0)[:1]).population is None


def test_small_collection_keeps_stored_population():
    stored, small = fit_fusion(simulate_collection(30, 0)), simulate_collection(5, 1)
    assert stored.fit_population(small, small, CALIBRATION).population is stored.population


def test_calibration_without_population_term_ignores_collection():
    collection = simulate_collection(30, 0)
    calibration = CALIBRATION.model_copy(update={"population": None})
    assert FUSION.fit_population(collection, collection, calibration) is FUSION


def test_copies_count_as_one_speaker():
    assert fit_fusion(*[simulate_collection(6, 0)] * 10).population is None
    assert fit_fusion(*[simulate_collection(20, 0)[::4]] * 10).population_summary.speakers == 20


def test_dominant_speaker_counts_once_and_still_matches():
    dominant = to_voiceprints(simulate_vectors(np.zeros(220, int), 0))
    fusion = fit_fusion(dominant, simulate_collection(25, 1)[::4])
    assert fusion.population_summary.speakers == 26
    assert np.mean(score_pairs(fusion, dominant[:20], dominant[20:40]) > 4.6) > 0.95


@pytest.mark.parametrize("bandwidth", [WIDEBAND, NARROWBAND])
def test_minority_condition_gains_no_false_accepts(bandwidth):
    minority = simulate_collection(40, 0, channel=0.8, bandwidth=bandwidth)
    fusion = fit_fusion(minority, simulate_collection(360, 1))
    before, after = (measure_collection(item, minority) for item in (FUSION, fusion))
    assert after.false_accept_rate <= before.false_accept_rate / 2


def test_population_never_raises_llrs_of_atypical_recordings():
    fusion, others = fit_fusion(simulate_collection(40, 0, 0.9)), simulate_collection(20, 1, -0.5)
    plain = score_pairs(FUSION, others, others)
    assert (score_pairs(fusion, others, others) <= plain + 1e-6).all()


def test_population_does_not_affect_other_band():
    fusion, calls = fit_fusion(simulate_collection(30, 0)), simulate_collection(5, 1, 0.8, 4000)
    assert score_pairs(fusion, calls, calls) == pytest.approx(score_pairs(FUSION, calls, calls))


def test_population_size_is_bounded():
    assert fit_fusion(simulate_collection(25_000, 0)).population_summary.speakers == 128


def test_select_speakers_returns_medoids():
    speakers = np.array([0, 0, 0, *range(1, 12)])
    llrs = np.where(speakers[:, None] == speakers, 9.0, -9.0)
    llrs[0, 2] = llrs[2, 0] = 3
    assert select_speakers(llrs).tolist() == [1, *range(3, 14)]


def simulate_telephone(vectors, seed):
    """Return `vectors` with a fixed offset, and noise in four directions."""
    copies = vectors.copy()
    copies[:, :4] += 0.3 + 0.4 * np.random.default_rng(seed).standard_normal((len(vectors), 4))
    return normalize_length(copies)


def test_band_projection_matches_matrix_power():
    originals = simulate_vectors(np.arange(50), 0)
    copies = simulate_telephone(originals, 1)
    scatter = sum(np.outer(row, row) for row in (originals - copies).astype(float))
    matrix = np.eye(DIMENSION) + scatter / (2 * np.trace(scatter) / DIMENSION)
    expected = fractional_matrix_power(matrix, -0.5).real
    assert fit_band_projection(3 * originals, copies) == pytest.approx(expected, abs=1e-5)
    assert fit_band_projection(originals, originals) == pytest.approx(np.eye(DIMENSION))


def test_band_projection_changes_only_mismatched_trials():
    originals = simulate_vectors(np.arange(100), 0)
    projection = fit_band_projection(originals, simulate_telephone(originals, 1))
    fusion = replace(FUSION, terms=[FUSION.terms[0]._replace(band_projection=projection)])
    wideband = simulate_collection(50, 2)
    narrowband = to_voiceprints(simulate_telephone(wideband.vectors[0].values, 3), NARROWBAND)
    for side in wideband, narrowband:
        assert (score_pairs(fusion, side, side) == score_pairs(FUSION, side, side)).all()
    target = np.eye(50, dtype=bool).ravel()
    before, after = (
        measure(score_pairs(item, wideband[::4], narrowband[1::4]).ravel(), target)
        for item in (FUSION, fusion)
    )
    assert after.cllr < before.cllr / 2
