from dataclasses import replace

import numpy as np
import pytest

from superfactor import (
    Audio,
    Manifest,
    OperatingPoint,
    Recording,
    Scoring,
    SuperfactorError,
    Trials,
    verify,
)
from superfactor.backend.cohort import QuantizedArray
from superfactor.features import resample_audio
from superfactor.parallel import ThreadExecutor


def sample_pairs(manifest, count, seed=0):
    ids = np.random.default_rng(seed).choice(manifest.ids, (count, 2))
    return [tuple(pair) for pair in ids.tolist()]


def test_default_scores_are_calibrated_symmetric_and_independent_of_other_trials(
    calibrated_system, synthetic_manifests, monkeypatch
):
    test_set, id_pairs = synthetic_manifests[1], sample_pairs(synthetic_manifests[1], 300)
    scores = calibrated_system.score(test_set, Trials.from_pairs(id_pairs))
    assert scores.calibrated
    monkeypatch.setattr("superfactor.backend.fusion.TILE_SIZE", 7)
    swapped = calibrated_system.score(
        test_set, Trials.from_pairs(pair[::-1] for pair in id_pairs[:40])
    )
    np.testing.assert_allclose(swapped.values, scores.values[:40], atol=1e-3)
    verdict = verify(*test_set.select_recordings(id_pairs[5]), model=calibrated_system)
    assert verdict.llr == pytest.approx(scores.values[5], abs=1e-3)


@pytest.mark.parametrize(
    "scoring", [Scoring("linear"), Scoring(clusters=2), Scoring(norm="zt"), Scoring(raw=True)]
)
def test_non_default_scoring_is_raw_without_decision(
    calibrated_system, synthetic_manifests, scoring
):
    assert not calibrated_system.score(
        synthetic_manifests[1],
        Trials.from_pairs(sample_pairs(synthetic_manifests[1], 3)),
        scoring=scoring,
    ).calibrated
    verdict = verify(
        *synthetic_manifests[1].recordings[:2], model=calibrated_system, scoring=scoring
    )
    assert (verdict.llr, verdict.same_speaker, verdict.calibrated) == (None, None, False)
    assert np.isfinite(verdict.score)


def test_explicit_default_scoring_is_calibrated(calibrated_system):
    assert calibrated_system.get_raw_reason(Scoring("superfactors", clusters=8, norm="as")) is None


def test_single_recording_enrollment_equals_direct_trial(calibrated_system, synthetic_manifests):
    ids = synthetic_manifests[1].ids
    models = {"one": [ids[0]], "two": ids[:2]}
    trials, raw = Trials.from_pairs([("one", ids[2]), ("two", ids[2])]), Scoring(raw=True)
    multi_enrollment = calibrated_system.score(
        synthetic_manifests[1], trials, enroll=models, scoring=raw
    )
    single = calibrated_system.score(
        synthetic_manifests[1], Trials.from_pairs([(ids[0], ids[2])]), scoring=raw
    )
    assert multi_enrollment.values[0] == pytest.approx(single.values[0], abs=1e-3)
    assert multi_enrollment.values[1] != pytest.approx(single.values[0], abs=0.01)
    with pytest.raises(SuperfactorError, match="no recordings for 'three'"):
        calibrated_system.score(
            synthetic_manifests[1], Trials.from_pairs([("three", ids[2])]), enroll=models
        )


def test_narrowband_trial_uses_only_telephone_subsystems(calibrated_system, synthetic_manifests):
    first, second = (recording.source for recording in synthetic_manifests[1].recordings[:2])
    narrowband = resample_audio(first, 8000)
    verdict = verify(narrowband, second, model=calibrated_system, scoring=Scoring(raw=True))
    assert verdict.narrowband == (True, False)
    telephone = [
        subsystem
        for subsystem in calibrated_system.subsystems
        if subsystem.embedder.extractor.front_end.max_frequency <= 4000
    ]
    assert 0 < len(telephone) < len(calibrated_system.subsystems)
    telephone_model = replace(calibrated_system, subsystems=tuple(telephone), calibration=None)
    assert verify(narrowband, second, model=telephone_model).score == pytest.approx(
        verdict.score, abs=1e-4
    )


def test_decision_follows_prior_or_false_accept_rate(calibrated_system, synthetic_manifests):
    recordings = synthetic_manifests[1].recordings[:2]
    verdict = verify(*recordings, model=calibrated_system)
    assert verdict.threshold == pytest.approx(np.log(99))
    for margin, same in (0.1, False), (-0.1, True):
        point = OperatingPoint(prior=1 / (1 + np.exp(verdict.llr + margin)))
        assert verify(*recordings, model=calibrated_system, point=point).same_speaker is same
    strict, lax = (
        verify(*recordings, model=calibrated_system, false_accept_rate=rate) for rate in (0.05, 0.3)
    )
    assert strict.threshold > lax.threshold


def test_verify_reports_duration_of_insufficient_speech(calibrated_system, synthetic_manifests):
    audio = synthetic_manifests[1].recordings[0].source
    with pytest.raises(SuperfactorError, match=r"Too little speech: found 0\.\d\d seconds"):
        verify((audio.samples[4000:9000], audio.rate), audio, model=calibrated_system)


def test_long_recording_accumulates_all_chunks(calibrated_system, synthetic_manifests):
    audio = synthetic_manifests[1].recordings[0].source
    samples = np.resize(audio.samples, 600 * audio.rate)
    statistics = calibrated_system.observe(
        Manifest(
            [
                Recording("whole", Audio(samples, audio.rate)),
                Recording("half", Audio(samples, audio.rate), end=300),
            ]
        )
    )
    assert statistics.seconds[0] == pytest.approx(2 * statistics.seconds[1], rel=0.01)


def test_comparison_uses_equal_cohort_sizes(calibrated_system):
    def get_cohort_sizes(system):
        matchers = (system.get_matcher(scoring) for scoring in (Scoring(), Scoring(clusters=2)))
        return [len(matcher.normalizers[0].get_members(False)) for matcher in matchers]

    subsystem = calibrated_system.subsystems[0]
    stats = subsystem.cohort.statistics.stats[:30]
    cohort = replace(
        subsystem.cohort, counts=stats.counts, sums=QuantizedArray.from_floats(stats.sums)
    )
    uneven = replace(calibrated_system, subsystems=(replace(subsystem, cohort=cohort),))
    assert get_cohort_sizes(uneven) == [100, 30]
    assert get_cohort_sizes(uneven.equalize_cohorts()) == [30, 30]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("scorer", [None, "cosine", "linear", "kl", "svm", "plda"])
def test_skipping_wideband_subsystems_preserves_narrowband_scores(
    calibrated_system, synthetic_manifests, scorer
):
    mixed = Manifest(
        [
            replace(recording, source=resample_audio(recording.source, (8000, 16000)[row % 2]))
            for row, recording in enumerate(synthetic_manifests[1].recordings[:8])
        ]
    )
    statistics = calibrated_system.observe(mixed)
    extracted = np.array(
        [subsystem.stats.counts.any(axis=1) for subsystem in statistics.subsystems]
    )
    expected = [
        (subsystem.weights[1] > 0) | ~statistics.narrowband
        for subsystem in calibrated_system.subsystems
    ]
    assert (extracted == expected).all()
    assert not extracted.all()
    full_statistics = replace(
        calibrated_system.statistics_extractor, wideband_indices=()
    ).extract_statistics(mixed, ThreadExecutor())
    trials, scoring = Trials.from_pairs(sample_pairs(mixed, 60)), Scoring(scorer)
    optimized, full = (
        calibrated_system.score(data, trials, scoring=scoring)
        for data in (statistics, full_statistics)
    )
    np.testing.assert_allclose(optimized.values, full.values, atol=0.02)
