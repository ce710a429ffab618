"""Kills, a full disk, damage, and concurrent use."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import superfactor as sf
from superfactor import errors
from superfactor.storage import database
from superfactor.tasks.archive import indexing

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")


def start_process(function, *arguments):
    """Run `function` in a child process, which inherits the mock analysis."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def check_integrity(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def run_until_killed(action, write_index):
    """Run `action`, and kill the process before its SQL write or commit number `write_index`."""
    connect, counter = database._connect_database, itertools.count()

    def count_statement(statement):
        is_write = statement.startswith(("INSERT", "UPDATE", "DELETE", "COMMIT", "VACUUM"))
        if is_write and next(counter) == write_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_traced(address):
        connection = connect(address)
        # A tiny cache forces uncommitted changes into the file, as in the middle of a commit.
        connection.executescript("PRAGMA cache_spill = 1; PRAGMA cache_size = 1")
        connection.set_trace_callback(count_statement)
        return connection

    database._connect_database = connect_traced
    action()


def iter_kills(action, restore, step=1):
    """Yield after each run of `action` that was killed one step later, until one completes."""
    for write_index in itertools.count(0, step):
        restore()
        (process := start_process(run_until_killed, action, write_index)).join()
        if not process.exitcode:
            return
        assert process.exitcode == -signal.SIGKILL
        yield


def test_kill_at_any_stage_of_indexing_keeps_whole_recordings(
    write_recording, write_subtitles, analyzed_files, cosine_system, list_owners
):
    expected, counts = {"a": "1 2", "b": "2"}, []
    write_recording("a", 1, 2)
    write_recording("b", 2)
    write_subtitles("calls/b.srt", (0, 8, "Hello"))

    def index_calls():
        return sf.Archive("archive.db", cosine_system).index("calls", jobs=1)

    for _ in iter_kills(index_calls, lambda: Path("archive.db").unlink(missing_ok=True), 3):
        archive = sf.Archive("archive.db", cosine_system)
        if archive.path.exists():
            check_integrity(archive.path)
        archive.create()
        committed = list_owners(archive)
        assert committed.items() <= expected.items()
        counts.append(len(committed))
        analyzed_files.clear()
        index_calls()
        assert (list_owners(archive), len(analyzed_files)) == (expected, 2 - len(committed))
        assert len(archive.find_text("hello").hits) == 1
    assert counts == sorted(counts) and {*counts} == {0, 1, 2}


@pytest.mark.parametrize(
    "action",
    [lambda archive: archive.merge(1, 2), lambda archive: archive.remove(1), sf.Archive.undo],
    ids=["merge", "remove", "undo"],
)
def test_kill_at_any_stage_of_correction_is_atomic(archive, list_owners, action):
    archive.merge(3, 2)
    content, states = archive.path.read_bytes(), [list_owners(archive)]
    for _ in iter_kills(lambda: action(archive), lambda: archive.path.write_bytes(content), 2):
        check_integrity(archive.path)
        states.append(list_owners(archive))
    assert len(states) > 4 and states[0] != list_owners(archive)
    assert all(state in (states[0], list_owners(archive)) for state in states)


def test_full_disk_keeps_committed_recordings(archive, write_recording, embed_voice, monkeypatch):
    for index in range(30):
        write_recording(f"d{index:02}", 1, 2)
    with monkeypatch.context() as patch:
        page_count = archive.path.stat().st_size // 4096 + 4
        patch.setattr(database, "PRAGMAS", (*database.PRAGMAS, f"max_page_count = {page_count}"))
        with pytest.raises(errors.StorageError, match="disk is full"):
            archive.index("calls", jobs=1)
        assert 3 < (count := archive.get_summary().recording_count) < 33
        assert len(archive.find(embed_voice(2)).hits) == count - 1
    check_integrity(archive.path)
    assert len(archive.index("calls").added) == 33 - count
    assert [speaker.recording_count for speaker in archive.list_indexed_speakers()] == [32, 32, 1]


def test_concurrent_processes_index_each_recording_once(write_recording, cosine_system):
    files = [write_recording(index, index % 3, 5) for index in range(12)]

    def index_files(names):
        assert not sf.Archive("archive.db", cosine_system).index(names, jobs=2).problems

    processes = [start_process(index_files, names) for names in (files, files[::-1], files[4:])]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3
    speakers = sf.Archive("archive.db").list_indexed_speakers()
    assert [speaker.recording_count for speaker in speakers] == [12, 4, 4, 4]
    check_integrity("archive.db")


def test_threads_share_one_archive(archive, write_recording, embed_voice):
    def add_and_search(index):
        name = write_recording(f"d{index}", 1, 10 + index)
        turn = archive.list_turns(recording=archive.add_file(name).id)[1]
        archive.rename(turn.speaker_id, f"Person {index}")
        assert name in {hit.file for hit in archive.find(embed_voice(1)).hits}
        return archive.identify(embed_voice(10 + index)).speaker

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(add_and_search, range(12))) == [f"Person {i}" for i in range(12)]
    assert archive.get_speaker(1).recording_count == 14


def test_readers_proceed_during_uncommitted_indexing(
    archive, write_recording, embed_voice, monkeypatch
):
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0)
    insert_file, hit_counts = indexing.insert_file, []

    def insert_and_read(store, tables, *arguments):
        result = insert_file(store, tables, *arguments)
        # More than SQLite's page cache holds.
        tables.execute_query("INSERT INTO removed_hashes VALUES (?)", "x" * 5_000_000)
        with ThreadPoolExecutor(1) as pool:
            for reader in archive, sf.Archive(archive.path):
                hit_counts.append(len(pool.submit(reader.find, embed_voice(3)).result().hits))
        return result

    monkeypatch.setattr(indexing, "insert_file", insert_and_read)
    archive.index(write_recording("d", 3))
    assert (hit_counts, len(archive.find(embed_voice(3)).hits)) == ([1, 1], 2)


def test_cancellation_keeps_finished_recordings(archive, write_recording, monkeypatch):
    stop, analyze_file = threading.Event(), indexing.analyze_file

    def analyze_and_cancel(system, file):
        if file[0].endswith("e.wav"):
            stop.set()
        return analyze_file(system, file)

    monkeypatch.setattr(indexing, "analyze_file", analyze_and_cancel)
    names = [write_recording(name, 1) for name in "def"]
    with sf.cancel_on(stop), pytest.raises(errors.CancelledError):
        archive.index("calls", jobs=1)
    assert (archive.get_summary().recording_count, archive.list_errors()) == (4, [])
    assert archive.index("calls", jobs=1).added == tuple(names[1:])


@pytest.mark.parametrize(
    "damage", ["NULL", "x''", "substr(content, 1, 300)", "zeroblob(length(content))"]
)
def test_damaged_voiceprint_is_reported_and_repaired(archive, embed_voice, monkeypatch, damage):
    with closing(sqlite3.connect(archive.path)) as connection, connection:
        connection.execute(f"UPDATE appearance_voiceprints SET content = {damage} WHERE id = 1")
        connection.execute(f"UPDATE acoustic_fingerprints SET content = {damage}")
    reopened = sf.Archive(archive.path)
    result = reopened.find(embed_voice(1))
    assert ([hit.file for hit in result.hits], [*result.errors]) == (
        ["calls/b.wav"],
        ["calls/a.wav"],
    )
    assert len(reopened.find_speaker(1).hits) == 3
    monkeypatch.setattr(indexing, "embed_turns", lambda *_: embed_voice(1))
    reopened.index("calls")
    assert (len((result := reopened.find(embed_voice(1))).hits), result.errors) == (3, {})


def test_damaged_pages_raise_only_library_errors(
    archive, write_subtitles, embed_voice, cosine_system
):
    write_subtitles("calls/a.srt", (0, 8, "Hello"))
    archive.index("calls")
    content, error_count = archive.path.read_bytes(), 0
    for page in range(0, len(content), 4096):
        for start, size in (page, 64), (page + 4096 - 24, 24):
            archive.path.write_bytes(content[:start] + b"\xff" * size + content[start + size :])
            damaged = sf.Archive(archive.path, cosine_system)
            try:
                hits = damaged.find(embed_voice(3)).hits
                assert {(hit.recording_id, hit.speaker_id) for hit in hits} <= {(2, 3)}, start
                damaged.find_text("hello"), damaged.get_transcript(1), damaged.get_diarization(1)
                damaged.list_indexed_speakers(), damaged.list_indexed_recordings()
                damaged.index("calls", jobs=1)
            except sf.SuperfactorError:
                error_count += 1
    assert error_count


def test_open_archive_detects_restored_backup(archive, write_recording, embed_voice):
    shutil.copy(archive.path, "backup.db")
    archive.index(write_recording("d", 7))
    assert archive.find(embed_voice(7))
    shutil.copy("backup.db", archive.path)
    sf.Archive(archive.path).index(write_recording("e", 8))
    assert archive.find(embed_voice(8)) and not archive.find(embed_voice(7))
