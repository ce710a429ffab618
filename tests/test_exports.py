"""Each export, as its own community's reader sees it."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import pympi
import pytest
from praatio import textgrid
from pyannote.database.util import load_rttm

from superfactor.data import Segment
from superfactor.data.transcripts import Transcript, TranscriptSegment
from superfactor.errors import InvalidArgumentError, OutputError
from superfactor.tasks.diarization import Diarization, Speaker
from superfactor.tasks.exports import write_diarization

NAME = 'José "<b>" & 王'
TURNS = (
    Segment(0.5, 2.0, NAME, 0),
    Segment(1.25, 3.0, "=Bob\tx\ny", 1),
    Segment(1.5, 4.0, NAME, 0),
    Segment(4.0, 4.0, NAME, 0),
)
EXPECTED_TIERS = {
    f"{NAME} (A)": [(0.5, 2.0, NAME), (4.0, 4.001, NAME)],
    f"{NAME} (A) #2": [(1.5, 4.0, NAME)],
    "=Bob x y (B)": [(1.25, 3.0, "=Bob x y")],
}


def make_result(file="my call.wav", turns=TURNS):
    names = dict.fromkeys(turn.speaker for turn in turns)
    speakers = tuple(Speaker(name, 1.0, 0.5, 7.0 if name == NAME else None) for name in names)
    return Diarization(file=file, seconds=5.0, speakers=speakers, turns=turns, model="test")


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_textgrid_tiers(path):
    grid = textgrid.openTextgrid(path, includeEmptyIntervals=False, reportingMode="error")
    return {tier.name: [tuple(entry) for entry in tier.entries] for tier in grid.tiers}


def read_eaf_tiers(path):
    document = pympi.Eaf(path)
    return {
        name: [
            (start / 1000, end / 1000, label)
            for start, end, label in document.get_annotation_data_for_tier(name)
        ]
        for name in document.get_tier_names()
    }


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("path", "read_tiers"), [("x.TextGrid", read_textgrid_tiers), ("x.eaf", read_eaf_tiers)]
)
def test_tiers_keep_overlapping_turns_and_names(path, read_tiers):
    write_diarization(make_result(), path)
    assert read_tiers(path) == EXPECTED_TIERS


@pytest.mark.parametrize(
    ("path", "read_tiers"), [("x.textgrid", read_textgrid_tiers), ("x.EAF", read_eaf_tiers)]
)
def test_tiers_hold_transcript_text(path, read_tiers):
    transcript = Transcript((TranscriptSegment(0.5, 1.0, text='Say "a < b"\nagain'),))
    write_diarization(make_result(), path, transcript=transcript)
    assert read_tiers(path) == {f"{NAME} (A)": [(0.5, 1.0, 'Say "a < b" again')]}


def test_tier_names_stay_unique_when_names_collide():
    turns = (Segment(0, 1, "a b"), Segment(0, 1, "a\nb"), Segment(0, 1, "a b #2"))
    write_diarization(make_result(turns=turns), "x.eaf")
    assert list(read_eaf_tiers("x.eaf")) == ["a b", "a b #2", "a b #2 #2"]


@pytest.mark.skipif(not (shutil.which("praat") or os.environ.get("CI")), reason="needs Praat")
@pytest.mark.parametrize(
    ("turns", "expected"),
    [(TURNS, f"3|5|{NAME} (A)|{NAME}"), ((), "1|5|speakers|")],
    ids=["overlap", "no speech"],
)
def test_textgrid_opens_in_praat(turns, expected):
    write_diarization(make_result(turns=turns), "x.TextGrid")
    Path("read.praat").write_text(
        'Read from file: "x.TextGrid"\ntiers = Get number of tiers\nseconds = Get end time\n'
        "name$ = Get tier name: 1\nindex = Get interval at time: 1, 1.0\n"
        "label$ = Get label of interval: 1, index\n"
        'writeInfoLine: tiers, "|", seconds, "|", name$, "|", label$\n'
    )
    command = ["praat", "--no-pref-files", "--utf8", "--run", "read.praat"]
    assert subprocess.check_output(command, encoding="utf-8").strip() == expected


def test_eaf_links_recording_by_relative_url():
    Path("my call.wav").touch()
    write_diarization(make_result("my call.wav:B"), "out/x.eaf")
    (media,) = pympi.Eaf("out/x.eaf").media_descriptors
    assert media["RELATIVE_MEDIA_URL"] == "./../my%20call.wav"
    assert media["MIME_TYPE"] == "audio/x-wav"
    assert str(Path.cwd()) not in Path("out/x.eaf").read_text("utf-8")


def test_rttm_loads_in_pyannote():
    write_diarization([make_result(turns=TURNS[:3]), make_result("b.wav", TURNS[1:2])], "x.rttm")
    annotations = load_rttm("x.rttm")
    assert set(annotations) == {"my_call", "b"}
    tracks = annotations["my_call"].itertracks(yield_label=True)
    assert [(turn.start, turn.end, label) for turn, _, label in tracks] == [
        (0.5, 2.0, 'José_"<b>"_&_王'),
        (1.25, 3.0, "=Bob_x_y"),
        (1.5, 4.0, 'José_"<b>"_&_王'),
    ]


def test_audacity_labels_have_three_fields():
    write_diarization(make_result(turns=TURNS[:2]), "x.txt")
    assert Path("x.txt").read_text("utf-8") == (
        f"0.500000\t2.000000\t{NAME} (A)\n1.250000\t3.000000\t=Bob x y (B)\n"
    )


def test_csv_has_channel_letters_support_and_row_for_silent_file():
    write_diarization([make_result(turns=TURNS[:2]), make_result("silent.wav", ())], "x.csv")
    first, second, silent = read_csv("x.csv")
    assert first == {
        "file": "my call.wav",
        "start": "0.5",
        "end": "2.0",
        "speaker": NAME,
        "channel": "A",
        "llr": "7.0",
        "support": "strong support for the same speaker",
        "model": "test",
        "problem": "",
        "population": "",
    }
    assert (second["speaker"][:5], second["channel"], second["support"]) == ("'=Bob", "B", "")
    assert (silent["file"], silent["start"], silent["problem"]) == ("silent.wav", "", "")


def test_json_is_object_for_result_and_list_for_results():
    write_diarization(make_result(), "one.json")
    write_diarization([make_result()], "list.json")
    document = json.loads(Path("one.json").read_bytes())
    assert [document] == json.loads(Path("list.json").read_bytes())
    assert [(turn["speaker"], turn["channel"]) for turn in document["turns"]] == [
        (turn.speaker, turn.channel) for turn in TURNS
    ]


@pytest.mark.parametrize("extension", ["rttm", "csv", "json", "TextGrid", "eaf", "txt"])
def test_export_accepts_undecodable_names_and_protects_edits(extension):
    path, result = Path(f"x.{extension}"), make_result("\udce9.wav", (Segment(0, 1, "\udce9\0"),))
    for _ in range(2):
        write_diarization(result, path)
    path.write_text(edited := path.read_text("utf-8") + "\n")
    with pytest.raises(OutputError, match="would be lost"):
        write_diarization(result, path)
    assert path.read_text("utf-8") == edited
    write_diarization(result, path, force=True)
    assert path.read_text("utf-8") != edited


@pytest.mark.parametrize(
    ("files", "path", "transcript", "message"),
    [
        (["a.wav"], "x.docx", None, r"must be \.rttm, \.csv, \.json, \.TextGrid, \.eaf or \.txt"),
        (["a.wav"], "x", None, "must be"),
        (["a.wav"], "x.srt", None, "need `transcript=FILE`"),
        (["a.wav"], "x.rttm", Transcript(()), "For RTTM, leave out"),
        (["a.wav", "b.wav"], "x.eaf", None, r"one recording, and there are 2\. Write \.rttm"),
        (["a.wav", "b.wav"], "x.json", Transcript(()), "belongs to one recording"),
        (["a b.wav", "a_b.wav"], "x.rttm", None, "both have the RTTM id 'a_b.wav'"),
    ],
)
def test_write_diarization_refuses_format_with_remedy(files, path, transcript, message):
    with pytest.raises(InvalidArgumentError, match=message):
        write_diarization([make_result(file) for file in files], path, transcript=transcript)
    assert not list(Path().iterdir())
