"""Error rates on real speech."""

import numpy as np
import pytest
import soundfile

import superfactor as sf
from benchmarks.conditions import CONDITIONS, Conditions, transform_manifest
from superfactor.evaluation.metrics import measure
from superfactor.features import resample_audio
from superfactor.system.loading import BUNDLED_PATH


@pytest.fixture(scope="module")
def speech_directory(shared_directory):
    return shared_directory / "speech"


def compute_metrics(scores):
    return measure(scores.values, scores.trials.target)


def test_superfactor_clusters_reduce_eer(speech_directory):
    training = sf.read_manifest(speech_directory / "train/recordings.tsv")
    reduced = sf.Manifest(
        [recording for recording in training if recording.labels["source"] == "librispeech"][::3]
    )
    sizes = ["ubm.gaussians=128", "model.eigenvoices=80", "model.eigenchannels=30"]
    system = sf.train(reduced, recipe="superfactors", settings=sizes)
    statistics, trials = (
        system.observe(speech_directory / "read/recordings.tsv"),
        speech_directory / "read/trials-single.txt",
    )
    one_cluster, many_clusters = (
        compute_metrics(
            system.score(statistics, trials, scoring=sf.Scoring(clusters=cluster_count))
        )
        for cluster_count in (1, 32)
    )
    assert many_clusters.eer < 0.19
    assert many_clusters.eer < 0.93 * one_cluster.eer


@pytest.mark.parametrize(
    ("trials", "eer", "cllr"),
    [
        ("read/trials-single.txt", 0.079, 0.36),
        ("emotion/trials.txt", 0.173, 0.72),
        ("effort/trials.txt", 0.31, 0.92),
        ("field/trials.txt", 0.04, 0.4),
    ],
)
def test_bundled_model_meets_error_limits(speech_directory, trials, eer, cllr):
    result = compute_metrics(
        sf.load().score(
            (speech_directory / trials).with_name("recordings.tsv"), speech_directory / trials
        )
    )
    assert result.eer < eer
    assert result.cllr < cllr
    assert result.false_accept_rate < 0.01


def test_early_solver_stop_barely_changes_llrs(workspace, monkeypatch):
    model = sf.load()
    statistics = model.observe("speakers")
    default_scores = model.score(statistics, "trials.txt").values
    monkeypatch.setattr("superfactor.jfa.solvers.TOLERANCE", 1e-5)
    assert 0 < np.abs(model.score(statistics, "trials.txt").values - default_scores).max() < 0.03


def test_bundled_model_fits_size_limit_and_excludes_development_speakers(speech_directory, caplog):
    assert BUNDLED_PATH.stat().st_size <= 25e6
    (step,) = sf.load().history
    for corpus, trained in ("train", True), ("read", False), ("emotion", False), ("effort", False):
        names = sorted(
            set(
                sf.read_manifest(speech_directory / corpus / "recordings.tsv").get_column("speaker")
            )
        )
        assert (
            (step.speakers.contains_strings(names) | step.held_out.contains_strings(names))
            == trained
        ).all()


@pytest.fixture(scope="module")
def female_manifest(speech_directory):
    manifest = sf.read_manifest(speech_directory / "read/recordings.tsv")
    return sf.Manifest(
        [recording for recording in manifest if recording.labels["gender"] == "f"][::7]
    )


@pytest.mark.parametrize("change", sorted({name for name, _ in CONDITIONS.values()}))
def test_shared_background_sound_does_not_cause_false_accepts(
    shared_directory, female_manifest, change
):
    add_sound = getattr(Conditions(shared_directory / "sounds"), change)
    transformed = transform_manifest(
        female_manifest, lambda audio, _, rng: add_sound(audio, 1, rng)
    )
    model, pairs = sf.load(), np.triu_indices(len(female_manifest), 1)
    statistics = model.observe(transformed)
    trials = sf.Trials.from_pairs(np.array(statistics.ids)[np.transpose(pairs)].tolist())
    target_mask = np.equal.outer(*[female_manifest.get_column("speaker")] * 2)[pairs]
    result = measure(llrs := model.score(statistics, trials).values, target_mask)
    assert result.false_accept_rate < 0.01
    assert np.mean(llrs[~target_mask] > 0) < 0.2
    assert result.cllr < 0.8


def test_verify_is_robust_to_gain_offset_silence_rate_and_container(speech_directory, tmp_path):
    first, *_, second = sorted((speech_directory / "read/1089").glob("*/*.opus"))
    expected, (samples, rate) = (
        sf.verify(first, second, scoring=sf.Scoring(raw=True)),
        soundfile.read(second),
    )
    upsampled = resample_audio(sf.Audio(samples, rate), 44100).samples
    soundfile.write(tmp_path / "stereo.FLAC", np.column_stack([upsampled, upsampled / 2]), 44100)
    for variant in (
        (samples / 100, rate),
        (samples + 0.2, rate),
        (np.pad(samples, 60 * rate + 37), rate),
        tmp_path / "stereo.FLAC",
    ):
        result = sf.verify(first, variant, scoring=sf.Scoring(raw=True))
        assert result.score == pytest.approx(expected.score, rel=0.04)
        assert result.seconds == pytest.approx(expected.seconds, abs=0.15)


@pytest.mark.parametrize(
    ("pair", "max_ratio"),
    [("beep", 10), ("jingle", 10), ("buzz", 10), ("gsm", 10), ("upsampled", 1), ("12khz", 1)],
)
def test_verify_rejects_impostors_with_shared_sound_or_channel(shared_directory, pair, max_ratio):
    assert sf.verify(*sorted(shared_directory.glob(f"cases/pairs/{pair}-*"))).llr < np.log(
        max_ratio
    )
