"""A corrupt gallery never gives a wrong result."""

import json
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest
from speakers import list_speaker_files

from superfactor import Gallery, SuperfactorError


def compute_llrs(path, probe):
    return {candidate.name: candidate.llr for candidate in Gallery(path).identify(probe).candidates}


def list_pages(path, prefix):
    """Return the offset of each page of the tables and indexes whose names contain `prefix`."""
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT pgoffset FROM dbstat WHERE instr(name, ?)", [prefix])
        return [offset for (offset,) in rows]


def corrupt_value(path, query, patch):
    """Apply `patch` to the bytes of the value that `query` selects, directly in the file."""
    with closing(sqlite3.connect(path)) as database:
        (value,) = database.execute(query).fetchone()
    content = path.read_bytes()
    chunks = (value[start:][:32] for start in range(len(value) // 2, len(value), 32))
    chunk = next(chunk for chunk in chunks if content.count(chunk) == 1)
    path.write_bytes(content.replace(chunk, patch(chunk)))


PATCHES = pytest.mark.parametrize(
    "patch",
    [lambda old: b"\xff" * len(old), lambda old: bytes([old[0] ^ 1]) + old[1:]],
    ids=["NaN", "one bit"],
)


@PATCHES
def test_identify_reports_corrupt_speaker_and_scores_others(
    gallery, speaker_directory, run_cli, patch
):
    probe = list_speaker_files(speaker_directory, 2)[3]
    before = compute_llrs(gallery.path, probe)
    corrupt_value(gallery.path, "SELECT content FROM speaker_voiceprints WHERE owner_id = 2", patch)
    output = run_cli("identify", gallery.path, probe, "--json")
    result = json.loads(output.out)
    assert result["damaged"] == ["Person 1"]
    assert "'Person 1' is damaged" in output.err
    expected = {name: llr for name, llr in before.items() if name != "Person 1"}
    assert {
        candidate["name"]: candidate["llr"] for candidate in result["candidates"]
    } == pytest.approx(expected, abs=1e-4)
    gallery.enroll("Person 1", list_speaker_files(speaker_directory, 1)[0])
    assert compute_llrs(gallery.path, probe) == pytest.approx(before, abs=1e-4)


@PATCHES
def test_corrupt_recording_is_listed_and_removable(gallery, speaker_directory, run_cli, patch):
    corrupt_value(gallery.path, "SELECT content FROM enrollments WHERE id = 2", patch)
    assert run_cli("gallery", "list", gallery.path, "Person 0").out.splitlines()[1] == "2: damaged"
    with pytest.raises(SuperfactorError, match="Recording 2 of 'Person 0' is damaged"):
        gallery.enroll("Person 0", list_speaker_files(speaker_directory, 0)[3])
    gallery.remove("Person 0", 2)
    assert gallery.enroll("Person 0", list_speaker_files(speaker_directory, 0)).recordings == 4


def test_remove_deletes_corrupt_recordings_one_at_a_time(gallery):
    for row in 1, 2:
        query = f"SELECT content FROM enrollments WHERE id = {row}"
        corrupt_value(gallery.path, query, lambda old: old[::-1])
    gallery.remove("Person 0", 1)
    gallery.remove("Person 0", 1)
    assert gallery.list_speakers()[0].recordings == 1


def test_identify_returns_same_llrs_or_raises_on_corrupt_pages(
    gallery, speaker_directory, calibrated_system
):
    probe = calibrated_system.embed(list_speaker_files(speaker_directory, 2)[3])
    original, expected, damaged_names = (
        gallery.path.read_bytes(),
        compute_llrs(gallery.path, probe),
        set(),
    )
    # The start of each page holds SQLite's own pointers, and the end its first rows.
    for start in list_pages(gallery.path, "speaker"):
        for offset in start, start + 4096 - 512:
            gallery.path.write_bytes(original[:offset] + b"\xff" * 512 + original[offset + 512 :])
            with suppress(SuperfactorError):
                result = Gallery(gallery.path, calibrated_system).identify(probe)
                llrs = {candidate.name: candidate.llr for candidate in result.candidates}
                assert llrs == pytest.approx({name: expected[name] for name in llrs}, abs=1e-4)
                assert len(llrs) + len(result.damaged) == 4, offset
                assert np.isfinite(result.stranger_probability)
                damaged_names |= {*result.damaged}
    assert damaged_names


def test_identify_reports_speaker_with_corrupt_name(gallery, speaker_directory):
    with closing(sqlite3.connect(gallery.path)) as database, database:
        database.execute("UPDATE speakers SET name = 'Person 9' WHERE name = 'Person 2'")
    result = Gallery(gallery.path).identify(list_speaker_files(speaker_directory, 2)[3])
    assert (result.speaker, result.damaged) == (None, ("Person 9",))
