"""The lists of docs/papers.md, and the papers' recipes."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile

import superfactor as sf
from benchmarks import papers

DAY_MS, SIDE_SAMPLES = 86_400_000, 80


def write_silence(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(SIDE_SAMPLES), 8000)


def read_trial_labels(directory, name):
    """Return each trial's enrolment labels, test labels and target flag."""
    labels = {item.id: item.labels for item in sf.read_manifest(directory / f"{name}.tsv")}
    rows = map(str.split, (directory / f"{name}.txt").read_text().splitlines())
    return [(labels[enroll], labels[test], label == "target") for enroll, test, label in rows]


@pytest.fixture(scope="module")
def librispeech(tmp_path_factory):
    """A subset with LibriSpeech's layout: four readers, with two chapters of nine utterances."""
    root = tmp_path_factory.mktemp("LibriSpeech")
    rows = [f"{reader}   | {'FM'[reader % 2]} | dev-clean | 8.0 | |A|Name" for reader in range(4)]
    (root / "SPEAKERS.TXT").write_text("\n".join(["; Comment", ";ID |SEX| SUBSET", *rows, ""]))
    for reader, chapter, index in np.ndindex(4, 2, 9):
        directory = root / f"dev-clean/{reader}/{chapter}"
        write_silence(directory / f"{reader}-{chapter}-{index:04}.flac")
        (directory / f"{reader}-{chapter}.trans.txt").write_text("WORDS\n")
    return root / "dev-clean"


@pytest.fixture(scope="module")
def call_lists(tmp_path_factory, librispeech):
    """The output for a repository in which two pairs of speakers make 12 calls on two dates."""
    root, output_directory = tmp_path_factory.mktemp("calls"), tmp_path_factory.mktemp("lists")
    (root / "data/metadata").mkdir(parents=True)
    for pair, day, index in np.ndindex(2, 2, 12):
        call = {"sid": f"{pair}{day}{index}", "start_time_ms": day * DAY_MS + index}
        for role, speaker_id in zip(("agent", "caller"), [(4, 6), (7, 8)][pair], strict=True):
            call[role] = {"speaker_id": speaker_id}
            write_silence(root / f"data/audio/{role}/{call['sid']}.wav")
        (root / f"data/metadata/{call['sid']}.json").write_text(json.dumps(call))
    git = ["git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Add calls"]:
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    papers.main(["calls", str(root), str(librispeech), "-o", str(output_directory)])
    return output_directory


def test_prepare_calls_separates_speakers_and_omits_odd_ids(call_lists):
    training, sides, joined = (
        Counter(sf.read_manifest(call_lists / f"{name}.tsv").get_column("speaker"))
        for name in ("train", "sides", "joined")
    )
    assert training == {"0": 18, "1": 18, "2": 18, "3": 18, "bank6": 24}
    assert sides == {"bank4": 20, "bank8": 20}
    assert joined == {"bank4": 2, "bank8": 2}


@pytest.mark.parametrize(("name", "target_count"), [("sides", 200), ("joined", 2)])
def test_prepare_calls_takes_targets_from_different_dates(call_lists, name, target_count):
    targets = [pair for *pair, is_target in read_trial_labels(call_lists, name) if is_target]
    assert len(targets) == target_count
    assert {(enroll["session"], test["session"]) for enroll, test in targets} == {
        ("bank4-1970-01-01", "bank4-1970-01-02"),
        ("bank8-1970-01-01", "bank8-1970-01-02"),
    }


def test_prepare_calls_joins_ten_sides(call_lists):
    recordings = sf.read_manifest(call_lists / "joined.tsv")
    assert {soundfile.info(item.source).frames for item in recordings} == {10 * SIDE_SAMPLES}


def test_prepare_librispeech_pairs_one_gender_across_chapters(librispeech, tmp_path):
    papers.main(["librispeech", str(librispeech), "-o", str(tmp_path)])
    trials = read_trial_labels(tmp_path, "dev-clean")
    assert Counter(is_target for *_, is_target in trials) == {True: 4 * 8 * 8, False: 2 * 16 * 16}
    for enroll, test, _ in trials:
        assert enroll["gender"] == test["gender"] == "fm"[int(enroll["speaker"]) % 2]
        assert enroll["session"] != test["session"]


def test_superfactors_recipe_enrolls_with_one_sweep(synthetic_manifests, tmp_path):
    training, test = synthetic_manifests
    sizes = ["ubm.gaussians=8", "model.eigenvoices=10", "model.eigenchannels=4"]
    sf.train(training, recipe="superfactors", settings=sizes).save(tmp_path / "model.sf")
    system = sf.load(tmp_path / "model.sf")
    statistics, enrollment = (
        system.observe(test.select_recordings(test.ids[:8])),
        {"model": test.ids[:4]},
    )
    trials = sf.Trials.from_pairs([("model", name) for name in test.ids[4:8]])
    default, one_sweep, joint = (
        system.score(
            statistics, trials, enroll=enrollment, scoring=sf.Scoring(sweeps=sweeps, norm="none")
        ).values
        for sweeps in (None, 1, 0)
    )
    np.testing.assert_array_equal(default, one_sweep)
    assert np.abs(default - joint).max() > 1e-3


def test_saved_superfactor_model_keeps_joint_posterior():
    defaults = sf.load(Path(__file__).parent / "released/format-2.sf").defaults
    assert (defaults.scorer, defaults.sweeps) == ("superfactors", 0)
