"""Incremental indexing: what is analysed, and how files are followed."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import superfactor as sf
from superfactor import errors
from superfactor.progress import progress_callback

LINKED = {"a": "1 2 1", "b": "1 3", "c": "2"}


def test_index_analyzes_only_new_files(archive, write_recording, analyzed_files, list_owners):
    assert list_owners(archive) == LINKED
    before = archive.path.read_bytes()
    assert len(archive.index("calls").unchanged) == 3
    assert archive.path.read_bytes() == before
    os.utime("calls/a.wav", (0, 0))
    new = write_recording("d", 4, 3)
    result = archive.index(["calls", new, "archive.db"])
    assert (result.added, len(result.unchanged), result.problems) == ((new,), 3, {})
    assert analyzed_files == ["calls/a.wav", "calls/b.wav", "calls/c.wav", new]
    assert list_owners(archive) == LINKED | {"d": "4 3"}


def test_index_follows_moved_file_and_counts_copy_once(archive, analyzed_files, list_owners):
    recording_id = archive.get_recording("a.wav").id
    Path("calls/a.wav").rename("calls/moved.wav")
    shutil.copy("calls/b.wav", "calls/copy.wav")
    result = archive.index("calls")
    assert (result.moved, result.copies) == (("calls/moved.wav",), ("calls/copy.wav",))
    assert (result.missing, len(analyzed_files)) == ((), 3)
    assert archive.get_recording("moved.wav").id == recording_id
    assert list_owners(archive) == {"moved": "1 2 1", "b": "1 3", "c": "2"}
    Path("calls/b.wav").unlink()
    assert archive.index("calls").missing == ("calls/b.wav",)
    assert archive.get_recording("b.wav").file == "calls/copy.wav"


def test_index_analyzes_identical_new_files_once(archive, write_recording, analyzed_files):
    shutil.copy(write_recording("d", 4), "calls/e.wav")
    result = archive.index("calls", jobs=2)
    assert (result.added, result.copies) == (("calls/d.wav",), ("calls/e.wav",))
    assert analyzed_files[3:] == ["calls/d.wav"]


def test_index_follows_files_that_exchange_names(archive, analyzed_files, list_owners):
    for source, target in ("a", "x"), ("b", "a"), ("x", "b"):
        Path(f"calls/{source}.wav").rename(f"calls/{target}.wav")
    assert len(archive.index("calls").moved) == 2
    assert list_owners(archive) == {"b": "1 2 1", "a": "1 3", "c": "2"}
    assert len(analyzed_files) == 3


def test_index_keeps_recording_whose_name_is_reused(archive, write_recording, list_owners):
    Path("calls/b.wav").rename("calls/old.wav")
    write_recording("b", 4)
    result = archive.index("calls")
    assert (result.moved, result.added) == (("calls/old.wav",), ("calls/b.wav",))
    assert list_owners(archive) == {"a": "1 2 1", "old": "1 3", "c": "2", "b": "4"}


def test_index_replaces_changed_file(archive, write_recording, list_owners):
    write_recording("b", 2, 4)
    assert archive.index("calls").updated == ("calls/b.wav",)
    assert list_owners(archive) == LINKED | {"b": "2 4"}
    with pytest.raises(errors.NotFoundError):
        archive.get_speaker("unknown 3")


def test_index_reports_missing_file_and_keeps_it(archive, list_owners):
    Path("calls/c.wav").rename("c.wav")
    result = archive.index("calls")
    assert (result.missing, result.problems) == (("calls/c.wav",), {})
    assert archive.get_recording("c.wav").is_missing
    assert list_owners(archive) == LINKED
    Path("c.wav").rename("calls/c.wav")
    assert len(archive.index("calls").unchanged) == 3
    assert archive.get_audio_path("c.wav") == Path("calls/c.wav").resolve()


def test_index_reports_emptied_directory(archive):
    for path in Path("calls").iterdir():
        path.unlink()
    result = archive.index("calls")
    assert (len(result.missing), list(result.problems)) == (3, ["calls"])


def test_index_records_errors_until_fixed(archive, write_recording, list_owners):
    for name in "a", "bad", "gone":
        Path(f"calls/{name}.wav").write_text(f"not audio: {name}")
    result = archive.index(["calls", "absent.wav"])
    assert list(result.problems) == ["calls/a.wav", "calls/bad.wav", "calls/gone.wav", "absent.wav"]
    assert [(error.file, error.code) for error in archive.list_errors(offset=1, limit=1)] == [
        ("calls/bad.wav", "unreadable_audio")
    ]
    assert list_owners(archive) == LINKED
    assert "3 files could not be indexed" in archive.find_speaker(1).warnings[0]
    with pytest.raises(errors.UnreadableAudioError, match="has changed"):
        archive.get_audio_path("a.wav")
    with pytest.raises(errors.UnreadableAudioError, match="is not audio"):
        archive.add_file("calls/bad.wav")
    write_recording("a", 1)
    assert archive.add_file(write_recording("bad", 3)).speaker_count == 1
    Path("calls/gone.wav").unlink()
    assert archive.index("calls").problems == {}
    assert archive.list_errors() == []


def test_index_rejects_file_that_changes_during_analysis(archive, write_recording):
    def append_space(label, done, _):
        if (label, done) == ("Recordings", 0):
            with Path("calls/d.wav").open("a") as file:
                file.write(" ")

    write_recording("d", 4)
    write_recording("e", 5)
    with progress_callback.set(append_space):
        assert "changed while" in archive.index("calls").problems["calls/d.wav"]
    assert archive.index("calls").added == ("calls/d.wav",)


@pytest.mark.parametrize("name", ["archive.db", "data/archive.db"])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_archive_moves_with_its_recordings(
    write_recording, analyzed_files, cosine_system, tmp_path, monkeypatch, name, move
):
    sf.Archive(name, cosine_system).index(write_recording("a", 1))
    monkeypatch.chdir(tmp_path)
    move("project", "elsewhere")
    moved = sf.Archive(f"elsewhere/{name}")
    assert moved.get_audio_path(1) == tmp_path / "elsewhere/calls/a.wav"
    assert moved.get_recording(1).file == "elsewhere/calls/a.wav"
    assert moved.index("elsewhere/calls").unchanged == ("elsewhere/calls/a.wav",)
    assert len(analyzed_files) == 1


@pytest.mark.parametrize("stem", ["José 'x' 100%_", "line\nbreak", os.fsdecode(b"latin-\xe9")])
def test_index_accepts_any_file_name(archive, write_recording, stem):
    name = write_recording(stem, 1)
    assert archive.add_file(name).file == name
    assert [item.file for item in archive.list_indexed_recordings(stem[:4])] == [name]
    archive.detach(archive.list_appearances(recording=name)[0].id)
    assert name in archive.index("calls").unchanged


def test_index_reports_progress_by_file(archive, write_recording):
    calls = []
    for name in "de":
        write_recording(name, 1)
    with progress_callback.set(lambda *arguments: calls.append(arguments)):
        archive.index("calls")
    assert calls[-3:] == [("Recordings", done, 2) for done in range(3)]


def test_index_creates_no_file_for_unusable_arguments(write_recording, cosine_system):
    name = write_recording("a", 1)
    with pytest.raises(errors.NotFoundError, match=r"absent\.wav"):
        sf.Archive("new.db", cosine_system).index("absent.wav")
    with pytest.raises(errors.InvalidArgumentError, match="whole file"):
        sf.Archive("new.db", cosine_system).index(f"{name}:B")
    with pytest.raises(TypeError, match="holds no audio"):
        sf.Archive("new.db", cosine_system).index(b"RIFF")
    with pytest.raises(errors.UnsupportedModelError, match="no calibration"):
        sf.Archive("new.db", replace(cosine_system, calibration=None)).index(name)
    assert not Path("new.db").exists()


def test_lists_return_pages_with_totals(archive):
    page = archive.list_indexed_speakers(offset=1, limit=1)
    assert ([speaker.name for speaker in page], page.total) == (["unknown 2"], 3)
    assert [speaker.seconds for speaker in archive.list_indexed_speakers()] == [24, 16, 8]
    assert [item.file for item in archive.list_indexed_recordings(limit=1)] == ["calls/c.wav"]
    assert archive.list_turns(speaker=1, offset=9).total == 3
    assert [
        (item.speaker.id, item.shared_recording_count) for item in archive.list_co_speakers(1)
    ] == [(2, 1), (3, 1)]
    assert archive.get_sample_turn("unknown 3").start == 10
    assert tuple(vars(archive.get_summary()).values()) == (3, 3, 0, 0, 0, 60)
    for lookup in archive.get_speaker, archive.get_recording, archive.get_turn, archive.detach:
        with pytest.raises(errors.NotFoundError):
            lookup(10**30)


def test_add_file_stores_nothing_on_failure(archive):
    Path("calls/upload.wav").write_text("not audio")
    with pytest.raises(errors.UnreadableAudioError):
        archive.add_file("calls/upload.wav")
    assert b"upload" not in archive.path.read_bytes()


def test_index_without_follow_links_stays_in_directory(archive, write_recording, write_subtitles):
    Path("outside").mkdir()
    Path(write_recording("d", 4)).rename("outside/d.wav")
    write_subtitles("outside/d.srt", (0, 8, "Private"))
    for link, target in ("d.wav", "d.wav"), ("nested", "."), ("a.srt", "d.srt"):
        Path("calls", link).symlink_to(f"../outside/{target}")
    result = archive.index("calls", follow_links=False)
    assert (result.added, len(result.warnings)) == ((), 1)
    assert not archive.get_recording("a.wav").has_transcript
    assert archive.index("calls").added == ("calls/d.wav",)
    assert [path.name for path in archive.list_files("calls/d.wav")] == ["d.wav"] * 2


def test_replace_model_changes_only_empty_archive(archive, cosine_system):
    assert not archive.replace_model("bundled")
    (empty := sf.Archive("empty.db", cosine_system)).create()
    assert empty.replace_model("bundled")
    assert empty.system.name == sf.Archive("empty.db").system.name == "bundled"
