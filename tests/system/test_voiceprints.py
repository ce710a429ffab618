"""Every task is `embed`, then `match`."""

import gc
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError, replace
from threading import Event

import numpy as np
import pytest
import soundfile
from speakers import list_speaker_files
from threadpoolctl import threadpool_info, threadpool_limits

import superfactor as sf
from superfactor.features import detector
from superfactor.io import container
from superfactor.parallel import ThreadExecutor


@pytest.fixture(scope="module")
def files(speaker_directory):
    return [
        path for speaker in range(3) for path in list_speaker_files(speaker_directory, speaker)[::2]
    ]


@pytest.fixture(scope="module")
def voiceprints(calibrated_system, files):
    return [calibrated_system.embed(file) for file in files]


@pytest.fixture(scope="module")
def raw_model(calibrated_system):
    """Another model, which has no calibration."""
    return sf.System.from_model(replace(calibrated_system, calibration=None, id=""), "raw")


def test_embed_gives_same_voiceprint_for_every_input_type(calibrated_system, files, voiceprints):
    content, pair = files[0].read_bytes(), soundfile.read(files[0], dtype="float32")
    with files[0].open("rb") as stream:
        for source in (
            str(files[0]),
            content,
            io.BytesIO(content),
            stream,
            pair,
            [pair],
            (files[0],),
        ):
            assert bytes(calibrated_system.embed(source)) == bytes(voiceprints[0])


def test_match_verify_score_and_identify_agree(
    calibrated_system, speaker_directory, files, voiceprints
):
    ids = [file.relative_to(speaker_directory).as_posix() for file in files]
    models = {"one": ids[:1], "two": ids[2:4]}
    trials = sf.Trials.from_pairs((model, test) for model in models for test in ids)
    expected = calibrated_system.score(speaker_directory, trials, enroll=models).values.reshape(
        2, 6
    )
    assert np.ptp(expected) > 1
    enrolled = [voiceprints[0], calibrated_system.embed(files[2:4])]
    np.testing.assert_allclose(calibrated_system.match(enrolled, voiceprints), expected, atol=0.01)
    gallery = sf.Gallery(":memory:", calibrated_system)
    gallery.enroll("two", files[2:4], force=True)
    for test in files[5], voiceprints[5]:
        ratios = [gallery.identify(test).candidates[0].llr] + [
            sf.verify(enrollment, test, model=calibrated_system).llr
            for enrollment in (files[2:4], enrolled[1], gallery.get_voiceprint("two"))
        ]
        np.testing.assert_allclose(ratios, expected[1, 5], atol=0.01)
    assert calibrated_system.match([], voiceprints).shape == (0, 6)


@pytest.mark.parametrize("recipe", ["superfactors", "isv", "map", "ivector"])
def test_match_equals_score_for_every_recipe(recipe, speaker_directory, files):
    system = sf.train(speaker_directory, recipe=recipe, settings=["ubm.gaussians=4"])
    stored = [sf.Voiceprint.from_bytes(bytes(system.embed(file))) for file in files[:3]]
    ids = [file.relative_to(speaker_directory).as_posix() for file in files[:3]]
    scores = system.score(
        speaker_directory,
        sf.Trials.from_pairs((enroll_id, test_id) for enroll_id in ids for test_id in ids),
    )
    np.testing.assert_allclose(system.match(stored, stored).ravel(), scores.values, 1e-3, 1e-3)


def test_voiceprint_round_trips(calibrated_system, files, voiceprints):
    voiceprint = calibrated_system.embed(files[:2])
    assert (voiceprint.recordings, voiceprint.model_id) == (2, calibrated_system.id)
    assert voiceprint.seconds == pytest.approx(
        voiceprints[0].seconds + voiceprints[1].seconds, abs=0.02
    )
    expected = calibrated_system.match([voiceprint], voiceprints)
    copies = [
        sf.Voiceprint.from_bytes(buffer_type(bytes(voiceprint)))
        for buffer_type in (bytes, bytearray, memoryview)
    ]
    for copy in *copies, pickle.loads(pickle.dumps(voiceprint)):
        np.testing.assert_array_equal(calibrated_system.match([copy], voiceprints), expected)


def test_from_bytes_rejects_or_ignores_bit_flips(voiceprints):
    content, rejection_count = bytes(voiceprints[0]), 0
    offsets = range(0, len(content), 7)
    for offset in offsets:
        changed = (
            content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :]
        )
        try:
            assert bytes(sf.Voiceprint.from_bytes(changed)) == content
        except sf.SuperfactorError:
            rejection_count += 1
    assert rejection_count > 0.99 * len(offsets)


def test_from_bytes_rejects_other_formats(voiceprints, model_path, files):
    for content in b"", bytes(voiceprints[0])[:-1], model_path.read_bytes(), files[0].read_bytes():
        with pytest.raises(sf.SuperfactorError, match="not a whole Superfactor voiceprint"):
            sf.Voiceprint.from_bytes(content)
    with pytest.raises(sf.SuperfactorError, match="Upgrade Superfactor"):
        sf.Voiceprint.from_bytes(container.pack_tree("voiceprint", 99, {}))


def test_voiceprint_requires_matching_model(calibrated_system, raw_model, files, voiceprints):
    pickle.loads(pickle.dumps(calibrated_system))  # Create and discard a second copy.
    gc.collect()
    assert (
        sf.verify(voiceprints[0], files[1]).llr
        == sf.verify(*voiceprints[:2], model=calibrated_system).llr
    )
    gallery = sf.Gallery(":memory:", raw_model)
    gallery.enroll("Ann", files[0])
    for call in (
        lambda: raw_model.match(voiceprints, voiceprints),
        lambda: sf.verify(voiceprints[0], files[1], model=raw_model),
        lambda: sf.verify(raw_model.embed(files[1]), voiceprints[0]),
        lambda: gallery.identify(voiceprints[0]),
    ):
        with pytest.raises(sf.SuperfactorError, match=f"made by model '{calibrated_system.name}'"):
            call()
    with pytest.raises(sf.SuperfactorError, match="only the model's own scoring"):
        sf.verify(*voiceprints[:2], scoring=sf.Scoring("linear"))
    with pytest.raises(sf.SuperfactorError, match="has no times"):
        sf.verify(*voiceprints[:2], end=1)


SUBPROCESS_SCRIPT = """
import os, sys
import superfactor as sf

bundled, custom = (sf.Voiceprint.from_bytes(open(path, "rb").read()) for path in sys.argv[1:3])
print(sf.verify(bundled, bundled).model)
try:
    sf.verify(custom, custom)
except sf.SuperfactorError as error:
    print(error)
os.environ["SUPERFACTOR_MODEL"] = sys.argv[3]
print(sf.verify(custom, custom).model, sf.verify(bundled, bundled).model)
"""


def test_new_process_resolves_or_names_voiceprint_model(model_path, files, tmp_path):
    for name, model in ("a", "bundled"), ("b", model_path):
        (tmp_path / name).write_bytes(bytes(sf.load(model).embed(files[0])))
    command = [sys.executable, "-c", SUBPROCESS_SCRIPT, "a", "b", model_path]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert (lines[0], lines[2]) == ("bundled", "model.sf bundled")
    assert "made by model 'model.sf'" in lines[1]


def test_verdict_is_truthy_only_for_same_speaker(calibrated_system, voiceprints):
    llr = calibrated_system.match(voiceprints[:1], voiceprints[1:2]).item()
    for margin, expected in (-0.1, True), (0.1, False):
        point = sf.OperatingPoint(prior=1 / (1 + np.exp(llr + margin)))
        assert bool(sf.verify(*voiceprints[:2], point=point)) is expected


def test_raw_results_raise_on_bool(raw_model, files):
    gallery = sf.Gallery(":memory:", raw_model)
    gallery.enroll("Ann", files[0])
    for result in sf.verify(*files[:2], model=raw_model), gallery.identify(files[0]):
        with pytest.raises(sf.SuperfactorError, match="no decision"):
            bool(result)


def test_model_is_immutable(model_path):
    model = sf.load(model_path)
    with pytest.raises(FrozenInstanceError):
        model.calibration = None
    with pytest.raises(ValueError, match="read-only"):
        model.subsystems[0].embedder.jfa.eigenvoices.loadings[0] = 0


def test_newly_loaded_model_is_thread_safe(calibrated_system, model_path, files, voiceprints):
    model, expected = sf.load(model_path), calibrated_system.match(voiceprints, voiceprints)
    with ThreadPoolExecutor(6) as executor:
        rows = list(
            executor.map(lambda file: model.match([model.embed(file)], voiceprints), files * 3)
        )
    np.testing.assert_allclose(np.vstack(rows), np.tile(expected, (3, 1)), atol=1e-4)


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_overlapping_calls_restore_blas_threads():
    """The first call ends during the second, so neither can simply restore the value it read."""
    first_started, second_started, first_ended = Event(), Event(), Event()

    def run_map(started, awaited):
        def wait_and_read_threads(_):
            started.set()
            assert awaited.wait(60)
            return get_blas_thread_counts()

        return list(ThreadExecutor(1).map(wait_and_read_threads, [None]))

    with threadpool_limits(3), ThreadPoolExecutor(2) as executor:
        assert get_blas_thread_counts() == {3}
        first = executor.submit(run_map, first_started, second_started)
        assert first_started.wait(60)
        second = executor.submit(run_map, second_started, first_ended)
        during = first.result()
        first_ended.set()
        assert 1 in during[0] & second.result()[0]
        assert get_blas_thread_counts() == {3}


def test_failed_call_restores_blas_threads(calibrated_system, files):
    with threadpool_limits(3):
        with pytest.raises(sf.SuperfactorError) as raised:
            sf.verify(files[0], (np.zeros(16000), 16000), model=calibrated_system)
        assert "speech" in str(raised.value)
        assert get_blas_thread_counts() == {3}


def test_embed_detects_speech_once_for_all_subsystems(calibrated_system, files, monkeypatch):
    calls, detect = [], detector.compute_log_odds
    monkeypatch.setattr(
        detector, "compute_log_odds", lambda power: calls.append(1) or detect(power)
    )
    calibrated_system.embed(files[:2])
    assert len(calibrated_system.subsystems) > 1
    assert len(calls) == 2
