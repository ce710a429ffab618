"""End-to-end tests of the model `neural`, with the real network on real speech."""

import json
from dataclasses import replace

import numpy as np
import pytest
from neural_install import TEST_NETWORK_PATH, neural_home, with_neural  # noqa: F401

import superfactor as sf
from superfactor.cli import main
from superfactor.evaluation.metrics import measure
from superfactor.features.spectrum import resample_audio
from superfactor.io.audio import read_chunks
from superfactor.io.manifests import write_manifest
from superfactor.networks import store
from superfactor.tasks.download import preparation
from superfactor.training import adaptation
from superfactor.training.protocol import make_trials

pytestmark = pytest.mark.usefixtures("with_neural")


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_main(*arguments, status=0):
        actual_status, output = main([*map(str, arguments)]), capsys.readouterr()
        assert actual_status == status, output.err
        return output.out + output.err

    return invoke_main


@pytest.fixture
def audio_paths(shared_directory):
    """Two recordings of one person, and one of another."""
    return [
        shared_directory / f"speech/field/digits-{name}.opus"
        for name in ("theo-0", "theo-1", "lucas-0")
    ]


@pytest.fixture
def uninstall(tmp_path, monkeypatch):
    def hide_network():
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "empty"))

    return hide_network


def select_subset(path, speakers, step):
    """Return every `step`-th recording of the slice `speakers` of the corpus at `path`."""
    manifest = sf.read_manifest(path / "recordings.tsv")
    names = sorted(set(manifest.get_column("speaker")))[speakers]
    return sf.Manifest(
        [recording for recording in manifest if recording.labels["speaker"] in names][::step]
    )


def compute_metrics(system, data, trials):
    return measure(system.score(data, trials).values, trials.target)


def test_neural_model_meets_field_targets(shared_directory):
    directory = shared_directory / "speech/field"
    result = compute_metrics(
        sf.load(), directory / "recordings.tsv", sf.read_trials(directory / "trials.txt")
    )
    assert result.eer <= 0.015
    assert result.cllr <= 0.12
    assert result.false_accept_rate <= 0.01
    assert result.miss_rate <= 0.3


def test_neural_model_is_calibrated_for_narrowband_trials(shared_directory):
    system, data = sf.load(), select_subset(shared_directory / "speech/read", slice(12), 6)
    wideband = [next(read_chunks(recording)) for recording in data]
    variants = wideband, [resample_audio(resample_audio(audio, 8000), 16000) for audio in wideband]
    voiceprints = [
        [system.embed((audio.samples, audio.rate)) for audio in variant] for variant in variants
    ]
    trials = make_trials(data, ["session"]).trials
    rows, columns = (
        np.array([data.ids.index(name) for name in ids])[indices]
        for ids, indices in [(trials.enroll_ids, trials.enroll), (trials.test_ids, trials.test)]
    )
    for enroll_index, test_index, max_cllr in (0, 0, 0.06), (1, 1, 0.35), (0, 1, 0.35):
        result = measure(
            system.match(voiceprints[enroll_index], voiceprints[test_index])[rows, columns],
            trials.target,
        )
        assert result.cllr <= max_cllr
        assert result.false_accept_rate <= 0.01


def test_adaptation_improves_held_out_speakers(shared_directory, monkeypatch):
    monkeypatch.setattr(adaptation, "BASIC_CONDITIONS", adaptation.BASIC_CONDITIONS[:1])
    adaptation_data, test_data = (
        select_subset(shared_directory / "speech/emotion", slice(half, 24, 2), 4) for half in (0, 1)
    )
    system, trials = sf.load(), make_trials(test_data, ["text"]).trials
    adapted, statistics = sf.adapt(adaptation_data, system), system.observe(test_data)
    before, after = (compute_metrics(model, statistics, trials) for model in (system, adapted))
    assert after.eer < before.eer
    assert after.cllr < before.cllr
    assert after.false_accept_rate <= 0.01
    assert adapted.calibration.bounds[1] >= system.calibration.bounds[1]
    unlabeled = sf.adapt(
        sf.Manifest(
            [replace(recording, labels={}) for recording in adaptation_data.recordings[:30]]
        ),
        system,
    )
    assert unlabeled.score(statistics, trials).values == pytest.approx(
        system.score(statistics, trials).values
    )
    assert "no population" in unlabeled.history[-1].notes[-1]


def test_unlabeled_adaptation_calibrates_and_compensates(shared_directory, tmp_path):
    data = select_subset(shared_directory / "speech/emotion", slice(20), 9)
    sf.adapt(data, system := sf.load(), labels=False).save(tmp_path / "adapted.sf")
    adapted, trials = sf.load(tmp_path / "adapted.sf"), make_trials(data, ["text"]).trials
    statistics = system.observe(data)
    before, after = (compute_metrics(model, statistics, trials) for model in (system, adapted))
    assert after.cllr < 0.7 * before.cllr
    assert after.false_accept_rate <= 0.005
    first, second = data.recordings[:2]
    audio = resample_audio(next(read_chunks(second)), 8000)
    plain, compensated = (
        sf.verify(first, (audio.samples, audio.rate), model=model, scoring=sf.Scoring(raw=True))
        for model in (system, adapted)
    )
    assert compensated.score > plain.score + 0.02


def test_collection_commands_calibrate_on_their_speakers(shared_directory, tmp_path):
    data = select_subset(shared_directory / "speech/read", slice(16), 12)
    recordings = [replace(recording, end=3) for recording in data]
    known, *others = recordings
    search, grouping = sf.find(known, others), sf.group(recordings)
    for result in search, grouping:
        assert result.population.source == "collection"
        assert 14 <= result.population.speakers <= 20
    speakers = {recording.id: recording.labels["speaker"] for recording in recordings}
    assert {speakers[hit.file] for hit in search.hits} == {speakers[known.id]}
    assert all(len({speakers[file] for file in files}) == 1 for files in grouping.groups)
    assert sf.find(known, others[:4]).population is None
    gallery = sf.Gallery(tmp_path / "people.db")
    for name, recording in {speakers[item.id]: item for item in others}.items():
        gallery.enroll(name, recording)
    result = gallery.identify(known)
    assert (result.speaker, result.population.source) == (speakers[known.id], "gallery")


def test_gallery_of_one_names_nobody_on_weak_evidence(shared_directory, tmp_path):
    data = sf.read_manifest(shared_directory / "speech/emotion/recordings.tsv")
    actresses = [recording for recording in data if recording.labels["gender"] == "f"]
    gallery = sf.Gallery(tmp_path / "people.db")
    gallery.enroll("Actress", actresses[0])
    assert gallery.identify(actresses[1]).speaker == "Actress"
    results = [gallery.identify(recording) for recording in actresses[18::36]]
    assert max(result.candidates[0].probability for result in results) > 0.5
    assert not any(results)


def test_default_model_follows_installation_unless_pinned(
    run_command, audio_paths, monkeypatch, uninstall
):
    def get_model_name(*options):
        return json.loads(run_command("verify", *audio_paths[:2], "--json", *options))["model"]

    assert (get_model_name(), get_model_name("--model", "bundled")) == ("neural", "bundled")
    monkeypatch.setenv("SUPERFACTOR_MODEL", "bundled")
    assert (get_model_name(), get_model_name("--model", "neural")) == ("bundled", "neural")
    monkeypatch.setenv("SUPERFACTOR_MODEL", "neural")
    uninstall()
    assert "Run `superfactor download`" in run_command("verify", *audio_paths[:2], status=1)
    monkeypatch.delenv("SUPERFACTOR_MODEL")
    assert get_model_name() == "bundled"


def test_download_installs_and_removes_network(
    run_command,
    shared_directory,
    audio_paths,
    monkeypatch,
    uninstall,
    neural_home,  # noqa: F811
):
    graphs = store.read_graphs(neural_home / "superfactor/neural.zip")
    monkeypatch.setattr(preparation, "prepare_graphs", lambda *_: graphs)
    uninstall()
    assert "neural.zip" in run_command("download", "--from", shared_directory / TEST_NETWORK_PATH)
    assert "Model: neural" in run_command("verify", *audio_paths[:2])
    assert "Deleted" in run_command("download", "--remove")
    assert "Model: bundled" in run_command("verify", *audio_paths[:2])


def test_gallery_reports_missing_network(run_command, audio_paths, uninstall):
    run_command("enroll", "people.db", "Theo", audio_paths[0])
    run_command("enroll", "people.db", "Lucas", audio_paths[2])
    result = sf.Gallery("people.db").identify(audio_paths[1])
    assert (result.speaker, result.model) == ("Theo", "neural")
    uninstall()
    assert "Run `superfactor download`" in run_command(
        "identify", "people.db", audio_paths[1], status=1
    )
    assert "Theo" in run_command("gallery", "list", "people.db")


def test_list_commands_use_and_name_neural_model(run_command, shared_directory, tmp_path):
    data = select_subset(shared_directory / "speech/emotion", slice(8), 6)
    write_manifest(
        sf.Manifest([replace(recording, end=3) for recording in data]), tmp_path / "data.tsv"
    )
    (tmp_path / "trials.txt").write_text(f"{data.ids[0]} {data.ids[1]}\n")
    assert "model neural" in run_command("score", "data.tsv", "trials.txt", "-o", "scores.txt")
    assert "192 numbers, by model neural" in run_command("extract", "data.tsv", "-o", "vectors.npz")
    run_command("study", "data.tsv", "--by", "gender", "-o", "study.html")
    assert "Model: neural" in (tmp_path / "study.html").read_text("utf-8")
    run_command("run", "data.tsv", "-o", "run", "--recipe", "map", "--set", "ubm.gaussians=4")
    assert "Baseline: neural" in (tmp_path / "run/report.html").read_text("utf-8")
