"""Files of every released format must load, and reproduce their original scores.

They were made from the synthetic voices of `synthetic_speech`. Never make them again: add new ones.
format-1-scores.tsv has the raw scores that the release of format 1 gave on `TRIALS`.
"""

import os
import shutil
import sqlite3
import subprocess
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic_speech import RATE, synthesize_speech

import superfactor as sf
from superfactor.features import FrontEnd, Speech
from superfactor.features.energy import build_voice_filter, detect_loud_frames

DATA_DIRECTORY = Path(__file__).parent
FIRST_RELEASE = "f64eace"
TRIALS = sf.Trials.from_pairs(
    (enroll, test) for test in ("100-2", "101-0") for enroll in ("one", "two")
)
ENROLLMENT = {"one": ["100-0"], "two": ["100-0", "100-1"]}
EXPECTED_SCORES = {}
for line in (DATA_DIRECTORY / "format-1-scores.tsv").read_text().splitlines()[1:]:
    model, scorer, *values = line.split("\t")
    EXPECTED_SCORES.setdefault(model, {})[scorer] = np.array(values, float)


def synthesize_audio(speaker, take):
    return sf.Audio(synthesize_speech(speaker, take), RATE)


@pytest.fixture(scope="module")
def data():
    def create_recording(speaker, take):
        speaker_factor, session_factor = (
            np.random.default_rng(seed).standard_normal(8) for seed in (speaker, [speaker, take])
        )
        return sf.Recording(
            f"{speaker}-{take}",
            synthesize_audio(speaker, take),
            labels={"gender": "fm"[speaker % 2]},
            embedding=speaker_factor + 0.5 * session_factor,
        )

    return sf.Manifest(
        [create_recording(speaker, take) for speaker in (100, 101) for take in range(3)]
    )


@pytest.fixture(scope="module")
def format_1_bundled_path(tmp_path_factory):
    command = ["git", "show", f"{FIRST_RELEASE}:src/superfactor/bundled.sf"]
    content = (
        shutil.which("git")
        and subprocess.run(command, cwd=DATA_DIRECTORY, capture_output=True).stdout
    )
    if not content:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git lacks {FIRST_RELEASE}")
    (path := tmp_path_factory.mktemp("first") / "bundled.sf").write_bytes(content)
    return path


@pytest.fixture
def format_1_loader(request, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("SUPERFACTOR_ENCODER", str(DATA_DIRECTORY / "encoder.onnx"))

    def load_model(name):
        if name == "bundled":
            return sf.load(request.getfixturevalue("format_1_bundled_path"))
        return sf.load(
            DATA_DIRECTORY / ("format-1.sf" if name == "default" else f"format-1-{name}.sf")
        )

    return load_model


@pytest.fixture
def format_1_detector(monkeypatch):
    """Choose frames as format 1's release did: by the energy rule, in each front end."""

    def select_frames(front_end, speech):
        power = speech.spectra.get_power(front_end.rate, front_end.window) @ build_voice_filter(
            front_end.rate, front_end.window
        )
        energy_speech = Speech(speech.spectra, detect_loud_frames(power))
        return front_end.model_copy(update={"depth": 0}).extract_indexed_frames(energy_speech)[0]

    monkeypatch.setattr(FrontEnd, "extract_frames", select_frames)
    return lambda system: replace(system, detector="energy")


@pytest.fixture
def format_1_gallery(tmp_path):
    return Path(shutil.copy(DATA_DIRECTORY / "format-1.db", tmp_path))


def compute_raw_scores(system, data, scorer="usual"):
    scoring = sf.Scoring(None if scorer == "usual" else scorer, raw=True)
    return system.score(data, TRIALS, enroll=ENROLLMENT, scoring=scoring).values


@pytest.mark.parametrize("name", EXPECTED_SCORES)
def test_format_1_models_reproduce_raw_scores(format_1_loader, format_1_detector, data, name):
    system = format_1_detector(format_1_loader(name))
    assert ["usual", *system.scorers] == list(EXPECTED_SCORES[name])
    for scorer, expected in EXPECTED_SCORES[name].items():
        actual = compute_raw_scores(system, data, scorer)
        # Conjugate gradients stop earlier than they did, which moves the second decimal.
        np.testing.assert_allclose(actual, expected, atol=0.02, err_msg=scorer)


@pytest.mark.parametrize("name", EXPECTED_SCORES)
def test_format_1_models_score_and_round_trip(format_1_loader, data, tmp_path, name):
    system, expected = format_1_loader(name), EXPECTED_SCORES[name]["usual"]
    assert system.detector == "network"
    actual = compute_raw_scores(system, data)
    np.testing.assert_allclose(actual, expected, atol=0.15 * np.ptp(expected))
    is_calibrated = name in ("default", "bundled", "embeddings", "adapted", "fused")
    assert sf.describe(system)["calibrated"] is is_calibrated
    system.save(tmp_path / "again.sf")
    reloaded = sf.load(tmp_path / "again.sf")
    assert (reloaded.id, reloaded.calibration) == (system.id, system.calibration)
    np.testing.assert_array_equal(compute_raw_scores(reloaded, data), actual)


@pytest.mark.parametrize("name", ["default", "adapted", "fused", "embeddings"])
def test_format_1_calibrations_separate_targets_from_impostors(format_1_loader, data, name):
    target, multi_target, *impostors = (
        format_1_loader(name).score(data, TRIALS, enroll=ENROLLMENT).values
    )
    assert 0 < target < np.log(99)
    assert multi_target > -np.log(2) > -np.log(10) > max(impostors)


def test_format_1_bundled_model_verifies_real_speech(format_1_bundled_path, workspace):
    assert sf.verify("ann1.wav", "ann2.wav", model=format_1_bundled_path).llr > 0
    assert sf.verify("ann1.wav", "bob.wav", model=format_1_bundled_path).llr < 0


def test_format_1_gallery_reproduces_raw_score(
    format_1_gallery, format_1_loader, format_1_detector
):
    raw = replace(format_1_detector(format_1_loader("default")), calibration=None)
    best = sf.Gallery(format_1_gallery, raw).identify(synthesize_audio(100, 2)).candidates[0]
    assert best.name == "Voice 100"
    assert best.score == pytest.approx(EXPECTED_SCORES["default"]["usual"][1], abs=2e-3)


def test_format_1_gallery_is_unmodified_by_reads(format_1_gallery):
    before, gallery = format_1_gallery.stat().st_mtime_ns, sf.Gallery(format_1_gallery)
    llrs = {item.name: item.llr for item in gallery.identify(synthesize_audio(100, 2)).candidates}
    assert llrs.keys() == {speaker.name for speaker in gallery.list_speakers()}
    assert [item.added for item in gallery.list_recordings("voice 100")] == [None, None]
    verdict = sf.verify(gallery.get_voiceprint("Voice 100"), synthesize_audio(100, 2))
    assert verdict.llr == pytest.approx(llrs["Voice 100"], abs=1e-3)
    assert format_1_gallery.read_bytes() == (DATA_DIRECTORY / "format-1.db").read_bytes()
    assert format_1_gallery.stat().st_mtime_ns == before
    assert list(format_1_gallery.parent.iterdir()) == [format_1_gallery]


@pytest.mark.parametrize("write", ["enroll", "remove"])
def test_format_1_gallery_upgrades_on_write_and_preserves_llrs(format_1_gallery, write):
    def compute_llrs():
        result = sf.Gallery(format_1_gallery).identify(synthesize_audio(100, 2))
        return {candidate.name: candidate.llr for candidate in result.candidates}

    before, gallery = compute_llrs(), sf.Gallery(format_1_gallery)
    if write == "enroll":
        assert gallery.enroll("Voice 100", synthesize_audio(100, 0)).recordings == 2
    else:
        gallery.remove("Voice 101")
        del before["Voice 101"]
    with closing(sqlite3.connect(format_1_gallery)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
    assert compute_llrs() == pytest.approx(before, abs=1e-3)
    assert gallery.enroll("Voice 100", synthesize_audio(101, 1), force=True).recordings == 3


def test_format_1_gallery_reports_corrupt_speaker(format_1_gallery):
    with closing(sqlite3.connect(format_1_gallery)) as database, database:
        query = "SELECT rowid, statistics FROM recordings WHERE name = 'Voice 101'"
        rowid, content = database.execute(query).fetchone()
        corrupted = content[:-128] + b"\xff" * 128
        database.execute("UPDATE recordings SET statistics = ? WHERE rowid = ?", (corrupted, rowid))
    gallery = sf.Gallery(format_1_gallery)
    assert gallery.identify(synthesize_audio(100, 2)).damaged == ("Voice 101",)
    gallery.enroll("Voice 100", synthesize_audio(100, 3))
    assert gallery.identify(synthesize_audio(100, 2)).damaged == ("Voice 101",)


def test_format_2_model_reproduces_scores():
    system = sf.load(DATA_DIRECTORY / "format-2.sf")
    assert system.id[:12] == "fbcbe3d6fa43"
    for speaker_and_take, expected in ((100, 1), 0.741), ((101, 0), -0.535):
        verdict = sf.verify(
            synthesize_audio(100, 0), synthesize_audio(*speaker_and_take), model=system
        )
        assert verdict.llr == pytest.approx(expected, abs=0.02)
    linear = sf.verify(
        synthesize_audio(100, 0),
        synthesize_audio(100, 1),
        model=system,
        scoring=sf.Scoring("linear"),
    )
    assert linear.score == pytest.approx(0.300, abs=0.02)


def test_format_2_gallery_reproduces_scores(tmp_path):
    gallery = sf.Gallery(shutil.copy(DATA_DIRECTORY / "format-2.db", tmp_path))
    best = gallery.identify(synthesize_audio(100, 2)).candidates[0]
    assert (best.name, best.llr) == ("Voice 100", pytest.approx(0.862, abs=0.02))
    assert [recording.seconds for recording in gallery.list_recordings("Voice 100")] == [2.76, 2.76]
    assert (
        gallery.enroll("Voice 100", [synthesize_audio(100, take) for take in (0, 3)]).recordings
        == 3
    )


def test_format_1_voiceprint_reproduces_score():
    stored = sf.Voiceprint.from_bytes((DATA_DIRECTORY / "format-1.voiceprint").read_bytes())
    assert (stored.model, stored.recordings, stored.seconds) == ("format-2.sf", 2, 5.52)
    verdict = sf.verify(stored, synthesize_audio(100, 2), model=DATA_DIRECTORY / "format-2.sf")
    assert verdict.llr == pytest.approx(0.862, abs=0.02)


@pytest.mark.parametrize("name", ["format-1.db", "format-2.db"])
def test_read_only_gallery_opens_whole(tmp_path, monkeypatch, name):
    # A mode would not stop root, so open the file as SQLite does on read-only media.
    path, connect = Path(shutil.copy(DATA_DIRECTORY / name, tmp_path)), sqlite3.connect

    def connect_read_only(address, **options):
        uri = address if address == ":memory:" else f"{Path(address).as_uri()}?mode=ro"
        return connect(uri, uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    gallery = sf.Archive(path)
    result = gallery.identify(synthesize_audio(100, 2))
    assert ([item.name for item in result.candidates], result.damaged) == (
        ["Voice 100", "Voice 101"],
        (),
    )
    assert [speaker.name for speaker in gallery.list_indexed_speakers()] == [
        "Voice 100",
        "Voice 101",
    ]
    with pytest.raises(sf.SuperfactorError, match="readonly"):
        gallery.rename("Voice 100", "Ann")


@pytest.mark.parametrize("damage", ["people SET voice = x'00'", "about SET layout = '{}'"])
def test_format_2_gallery_recomputes_damaged_voiceprints(tmp_path, damage):
    path = shutil.copy(DATA_DIRECTORY / "format-2.db", tmp_path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE {damage}")
    best = sf.Gallery(path).identify(synthesize_audio(100, 2)).candidates[0]
    assert (best.name, best.llr) == ("Voice 100", pytest.approx(0.862, abs=0.02))


def test_format_1_voiceprint_round_trips_through_current_encoding():
    stored = sf.Voiceprint.from_bytes((DATA_DIRECTORY / "format-1.voiceprint").read_bytes())
    with_codes = replace(stored, acoustic_fingerprint=np.arange(5, dtype=np.uint32))
    for voiceprint in stored, with_codes:
        assert sf.Voiceprint.from_bytes(bytes(voiceprint)) == voiceprint
    assert sf.Voiceprint.from_bytes(bytes(with_codes)).acoustic_fingerprint.tolist() == [*range(5)]


def test_voiceprint_rejects_object_fields():
    stored = sf.Voiceprint.from_bytes((DATA_DIRECTORY / "format-1.voiceprint").read_bytes())
    content = bytes(stored)[:-4].replace(b'"<f8"', b'"|O" ', 1)
    assert b'"|O"' in content
    with pytest.raises(sf.SuperfactorError, match="not a whole"):
        sf.Voiceprint.from_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
