"""Embeddings from a file, fusion and adaptation."""

from dataclasses import replace

import numpy as np
import pytest

import superfactor
from superfactor import Manifest, Recording, ScoreFusion, Scores, SuperfactorError, Trials
from superfactor.evaluation.metrics import measure
from superfactor.training.protocol import make_trials


def generate_embeddings(speaker_count, seed, nuisance=0.0, shift=0.0, noise=0.8):
    """Return six vectors per speaker, with `nuisance` on three axes and `shift` on the last."""
    rng, recordings = np.random.default_rng(seed), []
    for speaker in range(speaker_count):
        speaker_mean = rng.standard_normal(32)
        for session in range(6):
            vector = speaker_mean + noise * rng.standard_normal(32)
            vector[:3] += nuisance * rng.standard_normal(3)
            vector[-1] += shift
            labels = {"speaker": f"{seed}-{speaker}"}
            recordings.append(
                Recording(f"{seed}-{speaker}-{session}", labels=labels, embedding=vector)
            )
    return Manifest(recordings)


def compute_test_metrics(system, manifest, differ=()):
    protocol = make_trials(manifest, differ)
    return measure(system.score(manifest, protocol.trials).values, protocol.target)


def test_train_selects_compensation_only_with_nuisance_directions():
    noisy = superfactor.train(generate_embeddings(150, 0, nuisance=5))
    assert noisy.defaults.compensate
    test_set = generate_embeddings(30, 1, nuisance=5)
    protocol, vectors = (
        make_trials(test_set, ()),
        np.array([recording.embedding for recording in test_set]),
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    baseline = measure(
        (vectors @ vectors.T)[protocol.trials.enroll, protocol.trials.test], protocol.target
    )
    assert compute_test_metrics(noisy, test_set).eer < baseline.eer / 4
    assert compute_test_metrics(noisy, test_set).cllr < 0.5
    clean = superfactor.train(generate_embeddings(150, 0))
    assert (clean.defaults.scorer, clean.defaults.compensate) == ("cosine", False)


def test_calibration_rejects_impostors_with_shared_offset():
    system = superfactor.train(generate_embeddings(150, 0))
    assert (
        compute_test_metrics(system, generate_embeddings(30, 1, shift=6)).false_accept_rate < 0.02
    )


def test_adapt_reduces_cllr_under_domain_offset():
    system, test_set = (
        superfactor.train(generate_embeddings(150, 0)),
        generate_embeddings(30, 1, shift=6),
    )
    before = compute_test_metrics(system, test_set)
    labeled = generate_embeddings(30, 2, shift=6)
    after = compute_test_metrics(superfactor.adapt(labeled, system), test_set)
    assert after.cllr < 0.7 * before.cllr
    assert after.false_accept_rate < 0.02
    unlabeled = superfactor.adapt(
        Manifest([replace(recording, labels={}) for recording in labeled]), system
    )
    assert "not fitted again" in unlabeled.history[-1].notes[0]
    assert compute_test_metrics(unlabeled, test_set).cllr < before.cllr


def test_unlabeled_adaptation_stores_population(tmp_path):
    system, data = superfactor.train(generate_embeddings(150, 0)), generate_embeddings(60, 1)
    unlabeled = Manifest([replace(recording, labels={}) for recording in data])
    superfactor.adapt(unlabeled, system).save(tmp_path / "adapted.sf")
    adapted = superfactor.load(tmp_path / "adapted.sf")
    description = superfactor.describe(adapted)
    assert description["population"] >= 50
    assert f"each of {description['population']} speakers" in " ".join(description["privacy"])
    assert "300 of the 360 recordings" in adapted.history[-1].notes[0]
    trials = make_trials(data, ()).trials
    llrs = adapted.score(data, trials).values
    for row in 0, len(trials) - 1:
        single = adapted.score(data, trials[np.arange(len(trials)) == row]).values
        assert single == pytest.approx(llrs[row], abs=1e-4)
    assert superfactor.adapt(data, adapted).population is None


def test_fuse_keeps_target_trials_when_speakers_exceed_recording_limit():
    systems = [superfactor.train(generate_embeddings(60, seed)) for seed in (0, 1)]
    fused = superfactor.fuse(systems, generate_embeddings(1100, 2))
    assert fused.calibration.targets > 1000


def test_system_rejects_missing_or_mismatched_embedding():
    system, (first, second, *_) = (
        superfactor.train(generate_embeddings(20, 0)),
        generate_embeddings(1, 1),
    )
    for embedding, message in (None, "no embedding"), (np.ones(5), "has 5 numbers"):
        with pytest.raises(SuperfactorError, match=f"{second.id}.*{message}"):
            system.observe(Manifest([first, replace(second, embedding=embedding)]))


def test_fuse_lowers_eer_and_round_trips(
    calibrated_system, synthetic_manifests, tmp_path, few_conditions
):
    def attach_embeddings(manifest):
        def make_vector(index, recording):
            speaker_mean = np.random.default_rng(
                int(recording.labels["speaker"][-2:])
            ).standard_normal(16)
            return speaker_mean + 1.1 * np.random.default_rng(
                [index, len(manifest)]
            ).standard_normal(16)

        return Manifest(
            [
                replace(recording, embedding=make_vector(index, recording))
                for index, recording in enumerate(manifest)
            ]
        )

    train_set, test_set = map(attach_embeddings, synthetic_manifests)
    neural = superfactor.train(train_set)
    superfactor.fuse([calibrated_system, neural], train_set).save(tmp_path / "fused.sf")
    fused = superfactor.load(tmp_path / "fused.sf")
    assert fused.calibration is not None
    errors = [
        compute_test_metrics(system, test_set, ["session"]).eer
        for system in (fused, calibrated_system, neural)
    ]
    assert errors[0] < min(errors[1:])
    without_held_out = superfactor.train(train_set, settings=["calibration.share=0"])
    with pytest.raises(SuperfactorError, match="0 speakers that none of the models was trained on"):
        superfactor.fuse([calibrated_system, without_held_out], train_set)


def test_adapt_extends_cohort_and_eigenchannels(calibrated_system, synthetic_manifests):
    adapted = superfactor.adapt(synthetic_manifests[1], calibrated_system)
    old, new = calibrated_system.subsystems[0], adapted.subsystems[0]
    assert len(new.cohort) == len(old.cohort) + len(synthetic_manifests[1]) // 2
    assert new.embedder.jfa.eigenchannels.rank > old.embedder.jfa.eigenchannels.rank
    assert adapted.calibration.nontargets < calibrated_system.calibration.nontargets
    assert superfactor.verify(*synthetic_manifests[0].recordings[:2], model=adapted).calibrated
    with pytest.raises(SuperfactorError, match="adapting needs 30"):
        superfactor.adapt(Manifest(synthetic_manifests[1].recordings[:8]), calibrated_system)


def test_score_fusion_recovers_true_likelihood_ratios(tmp_path):
    rng = np.random.default_rng(0)
    target = rng.random(20_000) < 0.3
    trials = Trials.from_pairs(((f"e{index}", "t") for index in range(20_000)), target)
    first, second = rng.standard_normal((2, 20_000)) + np.outer([1, 2], target)
    scores = [Scores(trials, 10 * first + 3), Scores(trials[np.arange(20_000)[::-1]], second[::-1])]
    ScoreFusion.fit(scores, trials).save(tmp_path / "fusion.json")
    fused = ScoreFusion.load(tmp_path / "fusion.json").apply(scores)
    assert np.abs(fused.values - (first + 2 * second - 2.5)).mean() < 0.1
    with pytest.raises(SuperfactorError, match="joins 2 score files"):
        ScoreFusion.load(tmp_path / "fusion.json").apply(scores[:1])
    (tmp_path / "fusion.json").write_text('{"weights": [1, 2], "offset": 0, "bounds": [4, -4]}')
    with pytest.raises(SuperfactorError, match="bounds: Input should be less"):
        ScoreFusion.load(tmp_path / "fusion.json")
