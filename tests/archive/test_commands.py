"""The archive's commands."""

import csv
import json
from pathlib import Path

import pytest


@pytest.fixture
def run_command(run_cli, archive):
    def run_on_archive(command, *arguments, status=0):
        return run_cli(*command.split(), "archive.db", *arguments, status=status)

    return run_on_archive


def test_speakers_lists_most_heard_first(run_command):
    run_command("archive rename", "unknown 2", "=José")
    speakers = json.loads(run_command("speakers", "--json").out)["speakers"]
    assert [(item["name"], item["is_named"], item["seconds"]) for item in speakers] == [
        ("unknown 1", False, 24),
        ("=José", True, 16),
        ("unknown 3", False, 8),
    ]
    assert speakers[0]["recordings"] == [
        {"file": "calls/a.wav", "seconds": 16},
        {"file": "calls/b.wav", "seconds": 8},
    ]
    assert run_command("speakers").out.startswith("unknown 1: 0:24.0 in 2 recordings\n")
    assert run_command("speakers", "unknown 3").out.split()[-1] == "calls/b.wav"
    run_command("speakers", "=josé", "-o", "found.csv")
    rows = list(csv.DictReader(Path("found.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["speaker"], row["file"]) for row in rows] == [
        ("'=José", "calls/a.wav"),
        ("'=José", "calls/c.wav"),
    ]
    assert "nobody called" in run_command("speakers", "Zed", status=1).err


def test_index_exits_with_3_and_names_failed_file(run_command, write_recording):
    write_recording("d", 1)
    Path("calls/bad.wav").write_text("not audio")
    output = run_command("index", "calls", status=3)
    assert output.out.startswith("Files: 1 added, 3 unchanged, 1 failed.")
    assert "calls/bad.wav is not audio" in output.err
    result = json.loads(run_command("index", "calls", "--json", status=3).out)
    assert (len(result["unchanged"]), [*result["problems"]]) == (4, ["calls/bad.wav"])


@pytest.mark.parametrize("first", ["calls", "calls/a.wav", ":memory:"])
def test_index_rejects_missing_archive_argument(run_cli, archive, first):
    assert "Name " in run_cli("index", first, "calls/b.wav", status=1).err


def test_correction_commands_change_and_restore_turns(
    run_command, archive, write_recording, list_owners
):
    archive.index(write_recording("d", [[3, 0.68], [9, 0.733]]))
    before = list_owners(archive)
    (suggestion,) = json.loads(run_command("archive suggestions", "--json").out)["suggestions"]
    run_command("archive reject", suggestion["id"])
    assert run_command("archive suggestions").out == "There are no suggestions.\n"
    run_command("archive undo")
    run_command("archive accept", suggestion["id"])
    assert "is now unknown 5" in run_command("archive detach", "unknown 2", "c.wav").err
    run_command("archive reassign", "a.wav", "0:21.5", "unknown 3")
    run_command("archive merge", "unknown 2", "unknown 1")
    assert list_owners(archive) == {"a": "1 1 3", "b": "1 3", "c": "5", "d": "3"}
    assert "no turn at 9" in run_command("archive reassign", "a.wav", "9", status=1).err
    for _ in run_command("archive history").out.splitlines():
        run_command("archive undo")
    assert list_owners(archive) == before
    run_command("archive remove", status=1)
    run_command("archive remove", "unknown 1")
    run_command("archive remove", "--file", "d.wav")
    assert list_owners(archive) == {"a": "2", "b": "3", "c": "2"}


def test_export_writes_names_and_corrections(run_command, archive, write_subtitles):
    assert "has no transcript" in run_command("export", "a.wav", "-o", "a.srt", status=1).err
    write_subtitles("calls/a.srt", (0, 8, "One"), (20, 28, "Three"))
    archive.index("calls")
    archive.rename(1, "Ann")
    archive.reassign(archive.list_turns(recording="a.wav")[2].id, 2)
    for name in "a.rttm", "a.vtt", "a.TextGrid":
        run_command("export", "calls/a.wav", "-o", name)
    names = [line.split()[7] for line in Path("a.rttm").read_text().splitlines()]
    assert names == ["Ann", "unknown_2", "unknown_2"]
    assert "<v unknown 2>Three" in Path("a.vtt").read_text()
    assert Path("a.TextGrid").read_text().count("IntervalTier") == 2
    run_command("export", "a.wav", "-o", "calls/a.srt", status=1)
