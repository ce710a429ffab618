import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from speakers import list_speaker_files

import superfactor
from superfactor import Gallery, SuperfactorError


def test_identify_matches_score_and_divides_prior(gallery, speaker_directory, calibrated_system):
    result = gallery.identify(list_speaker_files(speaker_directory, 2)[3])
    assert result.candidates[0].name == "Person 2"
    ids = [
        path.relative_to(speaker_directory).as_posix()
        for path in list_speaker_files(speaker_directory, 2)
    ]
    trial = superfactor.Trials.from_pairs([("model", ids[3])])
    scored = calibrated_system.score(speaker_directory, trial, enroll={"model": ids[:3]})
    assert result.candidates[0].llr == pytest.approx(scored.values[0], abs=0.01)
    ratios = np.exp([candidate.llr for candidate in result.candidates])
    assert result.stranger_probability == pytest.approx(1 / (1 + ratios.mean()))
    # The small model's evidence is too weak to name anyone, whatever the prior.
    assert gallery.identify(list_speaker_files(speaker_directory, 2)[0], prior=0.99).speaker is None


def test_incremental_enrollment_matches_batch_and_skips_copies(
    gallery, speaker_directory, tmp_path
):
    first, *rest = list_speaker_files(speaker_directory, 0)
    samples, rate = soundfile.read(first)
    soundfile.write(tmp_path / "copy.flac", samples / 2, rate)
    for files in [first, first], [tmp_path / "copy.flac"], rest[:2]:
        enrolled = gallery.enroll("Zoe\u0308", files)
    assert (enrolled.name, enrolled.recordings) == ("Zo\u00eb", 3)
    scores = {candidate.name: candidate.llr for candidate in gallery.identify(rest[2]).candidates}
    assert scores["Zo\u00eb"] == pytest.approx(scores["Person 0"], abs=1e-3)


def test_file_is_private_and_remove_erases_data(gallery, speaker_directory):
    name = "Robert'); DROP TABLE people;--"
    gallery.enroll(name, list_speaker_files(speaker_directory, 5))
    with closing(sqlite3.connect(gallery.path)) as database:
        (voiceprint,) = database.execute(
            "SELECT content FROM speaker_voiceprints WHERE owner_id = 5"
        ).fetchone()
        (sums,) = database.execute(
            "SELECT content FROM enrollments WHERE speaker_id = 5"
        ).fetchone()
    fragments = [name.encode(), voiceprint[-72:-40], sums[-3000:-2968]]
    assert all(fragment in gallery.path.read_bytes() for fragment in fragments)
    gallery.remove(name)
    assert not any(fragment in gallery.path.read_bytes() for fragment in fragments)
    assert b".wav" not in gallery.path.read_bytes()
    assert gallery.path.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in gallery.path.parent.iterdir()] == [gallery.path.name]
    assert len(gallery.identify(list_speaker_files(speaker_directory, 5)[0]).candidates) == 4
    with pytest.raises(SuperfactorError, match="nobody called"):
        gallery.remove(name)


def test_gallery_keeps_model_when_default_changes(
    tmp_path, speaker_directory, calibrated_system, monkeypatch
):
    calibrated_system.save(default := tmp_path / "default.sf")
    monkeypatch.setenv("SUPERFACTOR_MODEL", str(default))
    Gallery(tmp_path / "g.db").enroll("Ann", list_speaker_files(speaker_directory, 0)[0])
    before = Gallery(tmp_path / "g.db").identify(list_speaker_files(speaker_directory, 0)[1])
    replacement = replace(
        calibrated_system, subsystems=calibrated_system.subsystems[-1:], calibration=None, id=""
    )
    replacement.save(default)
    assert (
        Gallery(tmp_path / "g.db").identify(list_speaker_files(speaker_directory, 0)[1]) == before
    )
    assert (
        Gallery(tmp_path / "g.db")
        .enroll("Ann", list_speaker_files(speaker_directory, 0)[2])
        .recordings
        == 2
    )
    with pytest.raises(SuperfactorError, match="made with another model"):
        Gallery(tmp_path / "g.db", default).enroll("Bob", list_speaker_files(speaker_directory, 1))
    Gallery(tmp_path / "raw.db").enroll("Ann", list_speaker_files(speaker_directory, 0)[0])
    undecided = Gallery(tmp_path / "raw.db").identify(list_speaker_files(speaker_directory, 0)[0])
    assert (undecided.speaker, undecided.calibrated, undecided.candidates[0].llr) == (
        None,
        False,
        None,
    )


def test_concurrent_writes_are_all_visible_to_readers(
    tmp_path, speaker_directory, calibrated_system
):
    path, files = (
        tmp_path / "g.db",
        [*list_speaker_files(speaker_directory, 0), *list_speaker_files(speaker_directory, 1)],
    )
    with ThreadPoolExecutor(8) as writers:
        list(
            writers.map(
                lambda file: Gallery(path, calibrated_system).enroll("Ann", file, force=True), files
            )
        )
    reader = Gallery(path)
    assert [enrolled.recordings for enrolled in reader.list_speakers()] == [8]
    assert len(reader.identify(files[0]).candidates) == 1
    Gallery(path).enroll("Bob", list_speaker_files(speaker_directory, 2))
    assert len(reader.identify(files[0]).candidates) == 2


CRASH_DURING_ENROLLMENT = """
import os, signal, sys
from superfactor.storage import database
from superfactor.tasks.gallery import Gallery, enrollment

def kill_process(tables, *_):
    # Force the uncommitted changes into the file first, as in the middle of a commit.
    tables.execute_query("PRAGMA cache_size = 1")
    tables.execute_query("UPDATE enrollments SET content = zeroblob(9000)")
    os.kill(os.getpid(), signal.SIGKILL)

database.PRAGMAS = ()
enrollment.set_voiceprint = kill_process
Gallery(sys.argv[1]).enroll("Person 0", sys.argv[2], force=True)
"""


def test_kill_during_write_rolls_back(gallery, speaker_directory):
    before = gallery.path.read_bytes()
    command = [
        sys.executable,
        "-c",
        CRASH_DURING_ENROLLMENT,
        gallery.path,
        list_speaker_files(speaker_directory, 6)[0],
    ]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert gallery.path.read_bytes() != before
    assert [enrolled.recordings for enrolled in Gallery(gallery.path).list_speakers()] == [3] * 4
    assert gallery.enroll("Person 0", list_speaker_files(speaker_directory, 0)).recordings == 4


def test_gallery_rejects_other_files_without_modifying_them(
    tmp_path, speaker_directory, calibrated_system
):
    (tmp_path / "notes.txt").write_text(
        "not a database, and quite long enough to have a header" * 9
    )
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE precious (thing)")
    for path in tmp_path / "notes.txt", tmp_path / "other.db":
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(SuperfactorError, match=path.name):
            Gallery(path, calibrated_system).enroll("Ann", list_speaker_files(speaker_directory, 0))
        assert (path.read_bytes(), path.stat().st_mode) == before
    with pytest.raises(SuperfactorError, match="no gallery at"):
        Gallery(tmp_path / "new.db").list_speakers()
    with pytest.raises(SuperfactorError, match=r"notes\.txt"):
        Gallery(tmp_path / "new.db", calibrated_system).enroll("Ann", tmp_path / "notes.txt")
    assert not (tmp_path / "new.db").exists()


def test_in_memory_galleries_are_isolated_and_create_no_file(
    speaker_directory, calibrated_system, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first, second = Gallery(":memory:", calibrated_system), Gallery(":memory:", calibrated_system)
    with ThreadPoolExecutor(2) as writers:
        list(
            writers.map(
                first.enroll,
                ["Ann", "Bob"],
                [
                    list_speaker_files(speaker_directory, 0),
                    list_speaker_files(speaker_directory, 1),
                ],
            )
        )
    second.enroll("Cy", list_speaker_files(speaker_directory, 2))
    first.remove("Bob")
    assert [enrolled.name for enrolled in first.list_speakers()] == ["Ann"]
    assert list(tmp_path.iterdir()) == []


def test_gallery_opens_path_with_two_leading_slashes(gallery):
    """In a URI, what follows two slashes would be taken for a host."""
    assert len(Gallery(f"/{gallery.path}").list_speakers()) == 4
