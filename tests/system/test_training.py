import logging
import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from speakers import synthesize_wideband

import superfactor
from superfactor import Manifest, Scoring, SuperfactorError, train
from superfactor.data import Features
from superfactor.features import FrontEnd, detect_speech
from superfactor.io import cache
from superfactor.jfa import em
from superfactor.system import schema
from superfactor.training import read_recipe
from superfactor.training.protocol import make_trials
from superfactor.training.recipe import Recipe
from superfactor.training.run import TrainingRun

SMALL_SETTINGS = [
    "ubm.gaussians=8",
    "model.eigenvoices=20",
    "model.eigenchannels=5",
    "scoring.clusters=4",
]


def train_small_model(data, *settings, recipe="superfactors", **options):
    return train(data, recipe=recipe, settings=[*SMALL_SETTINGS, *settings], **options)


def compute_test_eer(system, manifest, scoring=Scoring(), differ=("session",), statistics=None):  # noqa: B008
    trials = make_trials(manifest, differ).trials
    scores = system.score(statistics or manifest, trials, scoring=scoring)
    assert np.isfinite(scores.values).all()
    return superfactor.evaluate(scores, trials, intervals=False).metrics.eer


@pytest.fixture(scope="module")
def evaluation_manifest():
    """Longer recordings of more speakers than the shared test set, for more stable error rates."""
    return synthesize_wideband(20, utterance_count=2, seconds=6, seed=2)


def test_train_depends_on_seed_but_not_jobs_order_or_cache(
    speaker_directory, empty_cache, monkeypatch
):
    first = schema.encode_model(train_small_model(speaker_directory, jobs=1))
    reversed_manifest = Manifest(superfactor.read_manifest(speaker_directory).recordings[::-1])
    monkeypatch.setenv(cache.CACHE_VARIABLE, "1")
    assert schema.encode_model(train_small_model(reversed_manifest, jobs=3)) == first
    assert schema.encode_model(train_small_model(speaker_directory, jobs=2)) == first
    assert schema.encode_model(train_small_model(speaker_directory, "seed=1")) != first


def test_cache_skips_decoding_and_detects_changed_audio(
    speaker_directory, tmp_path, empty_cache, monkeypatch
):
    monkeypatch.setenv(cache.CACHE_VARIABLE, "1")
    data = shutil.copytree(speaker_directory, tmp_path / "data")
    system = train_small_model(data)
    before = system.observe(data).subsystems[0].stats.sums
    with monkeypatch.context() as patch:
        patch.setattr("superfactor.pipeline.extraction.read_chunks", None)
        patch.setattr("superfactor.training.ubm.FrameSample._extract_frames", None)
        train_small_model(data, "model.iterations=2")
        np.testing.assert_array_equal(system.observe(data).subsystems[0].stats.sums, before)
    shutil.copy2(data / "s1/day0/0.wav", data / "s0/day0/0.wav")
    after = system.observe(data)
    np.testing.assert_array_equal(
        after.subsystems[0].stats.sums[0], before[after.ids.index("s1/day0/0.wav")]
    )


def test_cache_is_bounded_and_optional(speaker_directory, empty_cache, monkeypatch):
    monkeypatch.setenv(cache.CACHE_VARIABLE, "1")
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "0.0001")
    expected = schema.encode_model(train_small_model(speaker_directory))
    assert 0 < sum(status.st_size for _, status in cache.list_entries()) <= 1e5
    shutil.rmtree(empty_cache)
    empty_cache.write_text("in the way")
    assert schema.encode_model(train_small_model(speaker_directory)) == expected


def test_interrupted_training_resumes_identically_and_clears_cache(
    speaker_directory, empty_cache, monkeypatch, caplog
):
    expected, original_maximize, calls = (
        schema.encode_model(train_small_model(speaker_directory)),
        em.run_m_step,
        [],
    )

    def interrupt_third_call(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return original_maximize(*arguments)

    monkeypatch.setattr(em, "run_m_step", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        train_small_model(speaker_directory)
    (cache_directory,) = empty_cache.iterdir()
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    with caplog.at_level(logging.INFO):
        assert schema.encode_model(train_small_model(speaker_directory)) == expected
    assert str(cache_directory) in caplog.text
    assert not list(empty_cache.iterdir())
    assert "V: resuming after iteration 2" in caplog.text
    assert len(calls) == 3 + 1 + 3


def test_successful_run_removes_only_abandoned_caches_of_same_data(
    synthetic_manifests, empty_cache
):
    def interrupt_run(data, seed):
        with suppress(KeyboardInterrupt), TrainingRun.open_run(Recipe(seed=seed), data, 1) as run:
            run.cache.put_entry("key", np.ones(3))
            raise KeyboardInterrupt
        return run.cache.directory

    abandoned, of_other_data, still_running = map(
        interrupt_run, [*synthetic_manifests, synthetic_manifests[0]], [1, 1, 2], strict=True
    )
    with TrainingRun.open_run(Recipe(), synthetic_manifests[0], 1):
        os.utime(still_running, (time.time() + 1,) * 2)
    assert abandoned not in set(empty_cache.iterdir()) == {of_other_data, still_running}


def test_every_stage_logs_increasing_objective(synthetic_manifests, caplog):
    with caplog.at_level(logging.DEBUG, "superfactor"):
        train_small_model(synthetic_manifests[0], "model.iterations=4")
    for stage in "UBM", "V", "U", "D":
        objectives = [
            float(value) for value in re.findall(rf" {stage}: .*objective (\S+)", caplog.text)
        ]
        assert len(objectives) >= 4
        assert np.diff(objectives[-4:]).min() > -1e-4


def test_speed_perturbation_stops_at_ample_speakers(speaker_directory):
    def train_and_get_rank(*settings):
        system = train_small_model(
            speaker_directory, "augment.speeds=[1.1]", "model.eigenvoices=22", *settings
        )
        return system.subsystems[0].embedder.jfa.eigenvoices.rank

    assert train_and_get_rank() == train_and_get_rank("augment.ample_speakers=13") == 22
    assert train_and_get_rank("augment.ample_speakers=12") == 11


@pytest.mark.parametrize("recipe", ["default", "superfactors", "isv", "map", "ivector"])
def test_train_on_minimal_corpus_notes_reduced_sizes(recipe, evaluation_manifest):
    system = train(synthesize_wideband(10, 1, 1, seconds=6, seed=1), recipe=recipe)
    assert any(note.startswith("Reduced") for note in system.history[0].notes)
    assert system.calibration is None
    # This corpus has no session variability to learn, so the trials stay within one session.
    single_session = Manifest(
        [recording for recording in evaluation_manifest if "day0" in recording.id]
    )
    assert compute_test_eer(system, single_session, differ=[]) < 0.35


@pytest.mark.parametrize("recipe", ["superfactors", "isv", "map", "ivector"])
def test_every_scorer_of_every_recipe_discriminates_speakers(
    recipe, synthetic_manifests, evaluation_manifest
):
    system = train_small_model(
        synthetic_manifests[0],
        "front_end.normalisation=gain",
        "front_end.derivatives=1",
        recipe=recipe,
    )
    statistics = system.observe(evaluation_manifest, frames=True)
    for scorer in system.scorers:
        assert (
            compute_test_eer(system, evaluation_manifest, Scoring(scorer), statistics=statistics)
            < 0.33
        ), scorer


@pytest.mark.parametrize("mode", ["cohort", "models", "tied"])
def test_gender_split_infers_missing_labels(
    mode, synthetic_manifests, evaluation_manifest, tmp_path
):
    split = ["split.column=gender", f"split.mode={mode}", "front_end.normalisation=gain"]
    train_small_model(synthetic_manifests[0], *split).save(tmp_path / "model.sf")
    system = superfactor.load(tmp_path / "model.sf")
    assert len(system.subsystems) == (2 if mode == "models" else 1)
    assert len(system.subsystems[0].embedder.extractor.weights) == (16 if mode == "tied" else 8)
    assert compute_test_eer(system, evaluation_manifest) < 0.3
    assert compute_test_eer(system, evaluation_manifest, Scoring("frames")) < 0.3
    labeled = system.observe(synthetic_manifests[1]).subsystems[0].groups
    assert labeled.tolist() == [
        "fm".index(label) for label in synthetic_manifests[1].get_column("gender")
    ]
    inferred = system.observe(
        Manifest([replace(recording, labels={}) for recording in synthetic_manifests[1]])
    )
    assert np.mean(inferred.subsystems[0].groups == labeled) > 0.8


def test_recipe_rows_filter_each_stage(synthetic_manifests):
    women = [recording for recording in synthetic_manifests[0] if recording.labels["gender"] == "f"]
    unfiltered, filtered = (
        train_small_model(synthetic_manifests[0]),
        train_small_model(
            synthetic_manifests[0], "rows.eigenchannels.gender=f", "rows.cohort.gender=f"
        ),
    )
    assert len(filtered.subsystems[0].cohort) == len(women)
    filtered_jfa, unfiltered_jfa = (
        filtered.subsystems[0].embedder.jfa,
        unfiltered.subsystems[0].embedder.jfa,
    )
    np.testing.assert_array_equal(
        filtered_jfa.eigenvoices.loadings, unfiltered_jfa.eigenvoices.loadings
    )
    assert not np.allclose(
        filtered_jfa.eigenchannels.loadings, unfiltered_jfa.eigenchannels.loadings
    )
    with pytest.raises(SuperfactorError, match="asks for gender 'x'"):
        train_small_model(synthetic_manifests[0], "rows.ubm.gender=x")


def test_train_accepts_precomputed_features(synthetic_manifests, evaluation_manifest):
    def to_features(recording):
        frames = FrontEnd().extract_frames(detect_speech(recording.source, "energy"))
        return replace(recording, source=Features(frames))

    train_set, test_set = (
        Manifest([*map(to_features, part)])
        for part in (synthetic_manifests[0], evaluation_manifest)
    )
    system = train_small_model(train_set, "cohort.size=100", recipe="default")
    assert system.calibration is not None
    assert compute_test_eer(system, test_set) < 0.3
    with pytest.raises(SuperfactorError, match="model is for features"):
        system.observe(synthetic_manifests[1])


def test_unreadable_files_are_skipped_in_training_but_fail_scoring(
    speaker_directory, tmp_path, caplog
):
    data, left_out = shutil.copytree(speaker_directory, tmp_path / "data"), []
    (data / "s0/day0/junk.wav").write_text("not audio")
    system = train_small_model(data, left_out=left_out)
    assert len(left_out) == 1
    assert "junk.wav" in caplog.text
    assert "Left out 1 of 49 recordings, which could not be used." in system.history[0].notes
    with pytest.raises(SuperfactorError, match=r"junk\.wav"):
        system.score(data, superfactor.Trials.from_pairs([("s0/day0/junk.wav", "s1/day0/0.wav")]))


def test_system_warns_of_training_data_overlap(calibrated_system, synthetic_manifests, caplog):
    calibrated_system.observe(synthetic_manifests[1])
    assert "flatters" not in caplog.text
    calibrated_system.observe(
        Manifest([replace(synthetic_manifests[0].recordings[0], id="renamed", labels={})])
    )
    assert "recordings were in the training data ('renamed')" in caplog.text
    calibrated_system.observe(
        Manifest([replace(synthetic_manifests[1].recordings[0], labels={"speaker": "synthetic03"})])
    )
    assert "name of a training speaker ('synthetic03')" in caplog.text


def test_calibration_speakers_are_excluded_from_training(calibrated_system):
    step = calibrated_system.history[0]
    assert len(step.held_out.values) == 15
    assert len(step.speakers.values) == 33
    assert len(np.unique(calibrated_system.subsystems[0].cohort.speakers)) <= 33


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["gaussians=64"], "Try: ubm.gaussians"),
        (["ubm.gaussians=100"], "power of two"),
        (["ubm.gaussians"], "Write it as"),
        (["front_end.cepstra=99"], "cepstra < filters"),
        (["views.mel.front_end.colour=1"], "no setting"),
        (["scoring.norm=q"], "scoring.norm"),
        (["split.column=speaker"], "speakers share"),
    ],
)
def test_read_recipe_rejects_invalid_settings(settings, message):
    with pytest.raises(SuperfactorError, match=message):
        read_recipe("default", settings)


def test_read_recipe_inherits_base_and_overrides_every_view(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('\ufeffbase = "default"\r\n[ubm]\r\ngaussians = 16\r\n', encoding="utf-8")
    recipe = read_recipe(path, ["front_end.cepstra=26"])
    assert (recipe.ubm.gaussians, recipe.ubm.full_covariance) == (16, True)
    assert {front_end.cepstra for front_end, _ in recipe.build_front_ends()} == {26}
