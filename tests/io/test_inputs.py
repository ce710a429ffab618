"""Directories with unreadable entries, names in messages, and results read as manifests."""

import os
from pathlib import Path

import pytest
from muxing import write_container
from signals import generate_noise, write_audio

from superfactor.errors import UnreadableAudioError
from superfactor.io.audio import probe_recording, to_recording
from superfactor.io.audio.sources import describe_recording
from superfactor.io.manifests import read_manifest
from superfactor.io.manifests.inputs import collect_recordings
from superfactor.io.trials import read_trials
from superfactor.report.spreadsheets import format_csv


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls").mkdir()
    write_audio("calls/z.wav", generate_noise())


def collect_errors(*inputs):
    errors = {}
    for recording in collect_recordings(inputs):
        try:
            errors[recording.id] = probe_recording(recording)
        except UnreadableAudioError as error:
            errors[recording.id] = str(error)
    return errors


def test_collect_recordings_finds_transport_streams_but_not_typescript():
    for name in ("a.ts", "b.M2TS", "c.mts"):
        write_container(Path("calls", name), [("mp2", generate_noise(2))], 16000)
    for name in ("index.ts", "module.mts"):
        Path("calls", name).write_text("Greeter.greet('José');\n" * 50)
    Path("calls/page.html.audio").mkdir()
    write_audio("calls/page.html.audio/copy.wav", generate_noise())
    expected = ["calls/a.ts", "calls/b.M2TS", "calls/c.mts", "calls/z.wav"]
    assert collect_errors("calls") == dict.fromkeys(expected)


def test_collect_recordings_names_broken_links_and_continues(caplog):
    for name, target in {"a.wav": "a.wav", "disk": "gone", "notes.txt": "gone", "up": ".."}.items():
        Path("calls", name).symlink_to(target)
    assert collect_errors("calls") == {
        "calls/a.wav": "calls/a.wav is a link in a loop. Correct or remove it.",
        "calls/disk": "calls/disk is a link to a file that does not exist. Check the path.",
        "calls/z.wav": None,
    }
    assert caplog.messages == [
        "calls/up/calls is a link to a directory above it, and is not followed."
    ]


@pytest.mark.parametrize("inputs", [["calls"], ["calls/locked.d", "calls/z.wav"]])
def test_collect_recordings_names_unreadable_directory_and_continues(monkeypatch, inputs):
    def deny_locked(function):
        def call(path, *arguments):
            if Path(path).name == "locked.d":
                raise PermissionError(13, "Permission denied")
            return function(path, *arguments)

        return call

    Path("calls/locked.d").mkdir()
    # File modes do not stop root, who may run the tests.
    monkeypatch.setattr(os, "scandir", deny_locked(os.scandir))
    monkeypatch.setattr(Path, "open", deny_locked(Path.open))
    errors = collect_errors(*inputs)
    assert errors.pop("calls/locked.d").startswith("Cannot read calls/locked.d: Permission denied.")
    assert errors == {"calls/z.wav": None}


def test_describe_recording_returns_path_as_given(tmp_path):
    for name in (
        "calls/z.wav",
        "./calls/z.wav:B",
        f"{tmp_path}/calls/z.wav",
        "calls/../calls/z.wav",
    ):
        assert describe_recording(to_recording(name)) == name
    Path("calls/list.csv").write_text("id,path\n007,z.wav\nz.wav,z.wav")
    names = [describe_recording(recording) for recording in read_manifest("calls/list.csv")]
    assert names == ["calls/z.wav (007)", "calls/z.wav"]


def test_describe_recording_escapes_control_characters():
    Path("calls/a\n\x1b[2J\u202e.wav").touch()
    assert describe_recording(collect_recordings("calls")[0]) == r"calls/a\n\x1b[2J\u202e.wav"


def test_read_manifest_normalizes_spaces_in_labels():
    names = ["Ann Lee", "Ann\xa0Lee", "\u200bAnn  Lee\u202f"]
    rows = "".join(f"{index},calls/z.wav,{name}\n" for index, name in enumerate(names))
    Path("list.csv").write_text(f"id,path,speaker\n{rows}", "utf-8")
    assert read_manifest("list.csv").get_column("speaker") == ["Ann Lee"] * 3


def test_read_manifest_reads_results_from_another_directory(caplog):
    rows = [
        ("+4420.wav", "José", "m", None, None, None, "+4420.wav", None),
        ("calls/z.wav", "@ann", "m", 0.125, 0.5, 1, "calls/z.wav#S2", None),
        ("calls/z.wav", "'=bob", "m", 0.5, 1.0, 2, "calls/z.wav#S3", None),
        ("bad.wav", None, "m", None, None, None, "bad.wav", "bad.wav is empty: it has no audio."),
    ]
    columns = ("path", "speaker", "model", "start", "end", "channel", "id", "problem")
    Path("calls/groups.csv").write_text(format_csv(columns, rows), "utf-8")
    Path("+4420.wav").touch()
    assert [
        (item.source, item.labels["speaker"], item.start, item.end, item.channel, item.id)
        for item in read_manifest("calls/groups.csv")
    ] == [(Path(row[0]).absolute(), row[1], *row[3:7]) for row in rows[:3]]
    assert "'bad.wav', so those rows are left out" in caplog.text


def test_read_trials_removes_formula_escape():
    text = format_csv(("enroll", "test", "label"), [("+4420.wav", "José", "target")])
    Path("trials.csv").write_text(text, "utf-8")
    trials = read_trials("trials.csv")
    assert (*trials.enroll_ids, *trials.test_ids) == ("+4420.wav", "José")


@pytest.mark.parametrize("file", ["my call", "my_call"])
def test_read_manifest_finds_rttm_audio_with_space_in_name(file):
    Path("calls/z.wav").rename("calls/my call.wav")
    Path("calls/turns.rttm").write_text(f"SPEAKER {file} 1 0 1 <NA> <NA> ann <NA> <NA>")
    (recording,) = read_manifest("calls/turns.rttm")
    assert recording.source.name == "my call.wav"
