"""What `diarize`, `find`, `identify`, `group` and `verify` print and write, on real speech."""

import csv
import json
import math
import os
import re
import shutil
import threading
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import soundfile
import webvtt
from test_encoder import build_network

import superfactor as sf
from superfactor.backend.fusion import Fusion
from superfactor.backend.population import PopulationSummary
from superfactor.report.support import describe_support
from superfactor.tasks import verification
from superfactor.tasks.trial_sides import Part

BATCH_COMMANDS = ["diarize", "find ann1.wav", "identify people.db", "group"]


@pytest.fixture(scope="module")
def gallery_path(example_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("gallery") / "people.db"
    sf.Gallery(path, "bundled").enroll("Ann", sorted(example_directory.glob("ann?.wav")))
    return path


@pytest.fixture
def run_command(run_cli, workspace, gallery_path):
    """Run a command line in the example workspace, in which Ann is enrolled in people.db."""
    shutil.copy(gallery_path, workspace)
    Path("=bad.wav").write_text("not audio")
    return lambda line, status=0: run_cli(*line.split(), status=status)


@pytest.fixture
def forbid_decoding(run_command, monkeypatch):
    monkeypatch.setattr("soundfile.SoundFile.read", lambda *_, **__: pytest.fail("Audio was read."))


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("command", BATCH_COMMANDS)
def test_failure_is_listed_in_every_output(command, run_command):
    line, message = f"{command} =bad.wav unknown.wav", "=bad.wav is not audio"
    text = run_command(line, status=3)
    assert re.search(f"^Failed: .*{message}", text.out, re.MULTILINE)
    assert "unknown.wav" in text.out
    assert "1 recording failed" in text.err

    printed = run_command(f"{line} -o out.CSV --json", status=3)
    assert message in printed.out
    assert message in printed.err
    rows = read_csv("out.CSV")
    problems = {row.get("file") or row["path"]: row["problem"] for row in rows}
    assert problems.keys() == {"'=bad.wav", "unknown.wav"}
    assert message in problems["'=bad.wav"]
    assert not problems["unknown.wav"]

    run_command(f"{line} -o out.json", status=3)
    assert json.loads(Path("out.json").read_bytes()) == json.loads(printed.out)
    assert '"warnings"' in printed.out


@pytest.mark.parametrize("command", ["diarize", "find ann1.wav"])
def test_page_lists_failure_and_can_be_rewritten(command, run_command):
    for _ in range(2):
        run_command(f"{command} =bad.wav unknown.wav --report out.html", status=3)
    assert "=bad.wav is not audio" in Path("out.html").read_text("utf-8")


def test_page_has_printed_turns_and_escapes_names(run_cli, workspace):
    shutil.copy("interview.wav", file := '<img src=x> #1 "50%".wav')
    run_cli("enroll", "people.db", name := '"></script><img src=y>', "ann1.wav", "ann2.wav")
    printed = run_cli("diarize", file, "--gallery=people.db", "--report=out/page.html", "--json")
    page = Path("out/page.html").read_text("utf-8")
    data = json.loads(
        re.search('<script type="application/json">(.*?)</script>', page, re.DOTALL)[1]
    )
    assert "<img" not in page
    assert data["speakers"][0]["name"] == name
    assert len(data["turns"]) == len(json.loads(printed.out)["turns"])
    assert unquote(data["audio"]["urls"][""]) == f"../{file}"


@pytest.mark.parametrize("command", BATCH_COMMANDS)
def test_edited_output_is_replaced_only_with_force(command, run_command):
    for _ in range(2):
        run_command(line := f"{command} unknown.wav -o out.csv")
    original = Path("out.csv").read_text()
    Path("out.csv").write_text(edited := original.replace("unknown", "Ann"))
    assert "--force" in run_command(line, status=1).err
    assert Path("out.csv").read_text() == edited
    run_command(f"{line} --force")
    assert Path("out.csv").read_text() == original


@pytest.mark.parametrize("command", BATCH_COMMANDS)
def test_nothing_is_written_if_every_recording_fails(command, run_command):
    assert "None of the 2" in run_command(f"{command} =bad.wav gone.wav -o out.csv", status=1).err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("command", [*BATCH_COMMANDS, "verify"])
def test_one_job_starts_no_thread(command, run_command, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread started."))
    assert run_command(f"{command} unknown.wav bob.wav --jobs 1").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diarize", "There are no recordings"),
        ("diarize gone.wav", "gone.wav does not exist"),
        ("diarize bob.wav --speakers 0", "Give 1 or more"),
        ("diarize bob.wav --speakers 2 --max-speakers 3", "--max-speakers"),
        ("diarize bob.wav --gallery gone.db", "There is no gallery"),
        ("diarize bob.wav -o bob.wav", "is an input"),
        ("diarize bob.wav -o out.docx", "must be .rttm, .csv"),
        ("diarize bob.wav -o trials.txt", "would be lost"),
        ("diarize bob.wav -o out.srt", "need --transcript FILE"),
        ("diarize bob.wav --report page.txt", "ends in .html"),
        ("diarize bob.wav --force", "--force replaces an output file"),
        ("diarize archive -o out.TextGrid", "can hold one recording"),
        ("diarize archive --transcript talk.json", "belongs to one recording"),
        ("diarize bob.wav --transcript gone.srt", "gone.srt does not exist"),
        ("diarize bob.wav --transcript talk.json -o talk.json", "is an input"),
        ("diarize bob.wav:A --channel B", "Leave out --channel"),
        ("verify bob.wav:A ann1.wav:A --channel B", "Leave out --channel"),
        ("find ann1.wav", "There are no recordings"),
        ("find ann1.wav bob.wav -o out.rttm", "must be .csv or .json"),
        ("find ann1.wav bob.wav --false-hits 0", "above 0"),
        ("find ann1.wav bob.wav --force", "--force replaces an output file"),
        ("find ann1.wav bob.wav --speaker 1 --single-speaker", "Leave out --single-speaker"),
        ("find people.db bob.wav", "Give a name and where to search"),
        ("find ann1.wav people.db", "has no indexed recordings"),
        ("find ann1.wav people.db bob.wav", "is searched alone"),
        ("find ann1.wav bob.wav --text hello", "Leave out --text"),
        ("find people.db Ann --false-hits 2", "Leave out --false-hits"),
        ("find people.db Ann bob.wav --speaker 7", "Leave out --speaker"),
        ("find people.db Ann bob.wav --force", "--force replaces an output file"),
        ("identify people.db bob.wav -o out.txt", "must be .csv or .json"),
        ("identify people.db bob.wav -o out.csv --top 3", "leave out --top"),
        ("identify people.db bob.wav --force", "--force replaces an output file"),
        ("group archive -o out.tsv", "must be .csv or .json"),
        ("group archive --force", "--force replaces an output file"),
        ("verify ann1.wav bob.wav --raw --prior 0.5", "Leave out the prior"),
        ("verify ann1.wav bob.wav --clusters 1 --far 0.01", "gives no decision"),
        ("verify ann1.wav bob.wav --far 0.01 --prior 0.01", "not both"),
        ("verify ann1.wav bob.wav --encoder x.onnx --model bundled", "Leave out --model"),
        ("verify ann1.wav bob.wav --encoder x.onnx", "x.onnx"),
        ("verify ann1.wav bob.wav --force", "Leave it out"),
    ],
)
def test_invalid_request_is_refused_before_decoding(line, message, run_command, forbid_decoding):
    Path("talk.json").write_text("[]")
    assert message in run_command(line, status=1).err


def test_diarize_refuses_clashing_rttm_ids_before_decoding(run_cli, forbid_decoding):
    for name in "a b.wav", "a_b.wav":
        shutil.copy("bob.wav", name)
    assert "RTTM id" in run_cli("diarize", "a b.wav", "a_b.wav", "-o", "x.rttm", status=1).err


def test_diarize_uses_paths_as_rttm_ids_if_stems_clash(run_command):
    shutil.copy("bob.wav", "archive")
    errors = run_command("diarize bob.wav archive/bob.wav =bad.wav -o turns.rttm", status=3).err
    assert "=bad.wav is not audio" in errors
    assert [*sf.read_rttm("turns.rttm")] == ["bob.wav", "archive/bob.wav"]


def test_diarize_puts_gallery_names_on_transcript(run_command):
    words = [(" Why", 2, 3), (" now?", 3, 4), (" Why", 8, 9), (" not?", 9, 10)]
    segment = {"start": 2, "end": 10, "text": " Why now? Why not?"}
    segment["words"] = [{"word": text, "start": start, "end": end} for text, start, end in words]
    Path("talk.json").write_text(json.dumps({"segments": [segment]}))
    line = "diarize interview.wav --transcript talk.json --gallery people.db"
    (ann, _) = json.loads(run_command(f"{line} -o talk.vtt --report talk.html --json").out)[
        "speakers"
    ]
    cues = [(cue.voice, cue.text) for cue in webvtt.read("talk.vtt")]
    assert cues == [("Ann", "Why now?"), ("speaker 2", "Why not?")]
    assert "Why not?" in Path("talk.html").read_text("utf-8")
    assert ann["support"].endswith("support for the same speaker")
    text = run_command(line).out
    assert "Ann: Why now?" in text
    assert ann["support"] in text


def test_diarize_warns_of_text_outside_time_range(run_command):
    Path("talk.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nEarly\n")
    result = json.loads(
        run_command("diarize interview.wav --transcript talk.srt --start 20 --json").out
    )
    assert [(item["speaker"], item["text"]) for item in result["segments"]] == [(None, "Early")]
    assert "no speaker" in result["warnings"][-1]


@pytest.mark.parametrize(("option", "expected"), [("--min-speakers 3", 3), ("--max-speakers 1", 1)])
def test_diarize_applies_speaker_bounds(option, expected, run_command):
    assert f": {expected} speaker" in run_command(f"diarize interview.wav {option}").out


def test_diarize_reports_crosstalk_and_makes_turns_exclusive(run_command):
    (ann, rate), bob = soundfile.read("ann1.wav"), soundfile.read("bob.wav")[0]
    silence = np.zeros(5 * rate)
    first, second = np.r_[ann[: 9 * rate], silence], np.r_[silence, bob[: 9 * rate]]
    soundfile.write("call.wav", np.c_[first, second + 0.1 * np.roll(first, rate // 10)], rate)

    def has_overlap(options):
        turns = json.loads(run_command(f"diarize call.wav --json {options}").out)["turns"]
        return any(turn["end"] > later["start"] for turn, later in pairwise(turns))

    assert has_overlap("")
    assert not has_overlap("--exclusive")
    assert "B  (left out: crosstalk)" in run_command("diarize call.wav").out
    printed = run_command("diarize call.wav -o call.rttm --json")
    start = json.loads(printed.out)["excluded"][0]["start"]
    assert start < 5
    assert re.search(r"Left out as crosstalk: .* at 0:0[0-4]", printed.err)


def test_find_gives_verbal_scale_and_channel_letter(run_command):
    text = run_command("find people.db Ann unknown.wav:A").out
    run_command("find people.db Ann unknown.wav:A -o hits.csv")
    row = read_csv("hits.csv")[0]
    assert [*row][:6] == ["file", "start", "end", "llr", "channel", "model"]
    assert (row["channel"], row["model"]) == ("A", "bundled")
    assert row["support"] == describe_support(float(row["llr"]))
    assert row["support"] in text.splitlines()[0]


def test_find_keeps_single_speaker_and_force_apart(run_command):
    line, output = "find interview.wav bob.wav -o hits.csv", Path("hits.csv")
    output.write_text("edited")
    assert "would be lost" in run_command(f"{line} --single-speaker", status=1).err
    assert "all of it with --single-speaker" in run_command(f"{line} --force", status=1).err
    assert output.read_text() == "edited"
    run_command(f"{line} --single-speaker --force")
    assert "file,start,end" in output.read_text()


def test_find_searches_archive_by_voice_name_and_text(run_command):
    Path("archive/monday.srt").write_text(
        "1\n00:00:01,000 --> 00:00:04,000\nGood morning.\n\n"
        "2\n00:00:08,000 --> 00:00:11,000\nA cold morning.\n"
    )
    archive = sf.Archive("voices.db", "bundled")
    archive.index("archive")
    archive.rename(archive.list_turns(recording="monday.wav")[-1].speaker_id, "Ann")

    def find_hits(arguments):
        hits = json.loads(run_command(f"find {arguments} --json").out)["hits"]
        return {(hit["file"], hit["speaker"], hit["text"]) for hit in hits if hit["text"]}

    expected = {("archive/monday.wav", "Ann", "A cold morning.")}
    assert find_hits("interview.wav --speaker 1 voices.db") == expected
    assert find_hits("people.db Ann voices.db --false-hits 10") == expected
    assert find_hits("voices.db Ann") == expected
    assert find_hits("voices.db Ann --text morning") == expected
    assert len(find_hits("voices.db --text morning")) == 2
    assert 'monday.wav  Ann  "A cold morning."' in run_command("find voices.db --text cold").out
    run_command("find voices.db --text cold -o hits.csv --report hits.html")
    assert [(row["speaker"], row["llr"]) for row in read_csv("hits.csv")] == [("Ann", "")]
    assert "A cold morning." in Path("hits.html").read_text("utf-8")
    assert "Give a name or a phrase" in run_command("find voices.db", status=1).err
    assert "Leave out --channel" in run_command("find ann1.wav voices.db --channel A", status=1).err


def test_identify_names_enrolled_audio_in_every_output(run_command):
    for files in "ann1.wav", "ann1.wav bob.wav":
        text = run_command(f"identify people.db {files}").out.splitlines()[0]
        assert "Ann: the same audio as an enrolled recording" in text
    printed = run_command("identify people.db ann1.wav bob.wav -o names.csv --json").out
    assert [item["enrolled_audio_of"] for item in json.loads(printed)] == [["Ann"], []]
    enrolled, other = read_csv("names.csv")
    assert (enrolled["enrolled_audio_of"], enrolled["support"]) == (
        "Ann",
        "copies of the same audio",
    )
    assert (other["enrolled_audio_of"], other["speaker"], other["nearest"]) == ("", "", "Ann")


def test_identify_names_enrolled_audio_in_part_of_recording(run_command):
    run_command("enroll guests.db Bob interview.wav --speaker 2")
    text = run_command("identify guests.db interview.wav").out
    assert text.startswith("Holds enrolled audio of Bob, which is left out. The rest: A stranger")
    run_command("identify guests.db interview.wav -o names.csv")
    assert read_csv("names.csv")[0]["enrolled_audio_of"] == "Bob"


def test_identify_lists_candidates_of_several_files_with_top(run_command):
    line = "identify people.db unknown.wav bob.wav"
    first, second = run_command(line).out.splitlines()
    assert first.startswith("unknown.wav: Ann (")
    assert "support for the same speaker" in first
    assert second.startswith("bob.wav: A stranger")
    assert run_command(f"{line} --top 1").out.count("(nobody enrolled)") == 2


def test_identify_says_when_evidence_is_too_weak_to_name(run_command, monkeypatch):
    result = replace(sf.Gallery("people.db").identify("unknown.wav"), speaker=None)
    monkeypatch.setattr(sf.Gallery, "identify", lambda *_, **__: result)
    assert "too weak to name Ann" in run_command("identify people.db unknown.wav").out


@pytest.mark.parametrize(
    "line",
    [
        "find ann1.wav ann2.wav",
        "identify people.db bob.wav",
        "group bob.wav",
        "diarize unknown.wav --gallery people.db",
    ],
)
def test_outputs_name_calibration_population(line, run_command, monkeypatch):
    assert "calibrated on" not in run_command(line).out
    monkeypatch.setattr(Fusion, "population_summary", PopulationSummary("gallery", 34))
    expected = "about 34 speakers from the gallery"
    assert f"calibrated on {expected}" in run_command(line).out
    document = json.loads(run_command(f"{line} -o out.csv --json").out)
    assert document["population"] == {"source": "gallery", "speakers": 34}
    assert read_csv("out.csv")[0]["population"] == expected


def test_group_lists_each_file_once_in_input_order(run_command):
    run_command("group ann1.wav bob.wav gone.wav ann2.wav ann1.wav -o groups.csv", status=3)
    assert [tuple(row.values())[:3] for row in read_csv("groups.csv")] == [
        ("ann1.wav", "S1", "bundled"),
        ("bob.wav", "S2", "bundled"),
        ("gone.wav", "", "bundled"),
        ("ann2.wav", "S1", "bundled"),
    ]


def test_group_csv_has_row_for_each_speaker_and_is_manifest(run_command):
    assert (
        "Model: bundled" in run_command("group interview.wav ann1.wav ann2.wav -o groups.csv").out
    )
    rows = read_csv("groups.csv")
    assert [row["path"] for row in rows] == ["interview.wav"] * 2 + ["ann1.wav", "ann2.wav"]
    assert rows[0]["speaker"] != rows[1]["speaker"]
    assert rows[2]["speaker"] == rows[3]["speaker"]
    manifest = sf.read_manifest("groups.csv")
    assert manifest.get_column("speaker") == [row["speaker"] for row in rows]
    # The two speakers alternate every six seconds.
    midpoints = [(item.start + item.end) / 2 for item in manifest.recordings[:2]]
    assert [midpoint // 6 % 2 for midpoint in midpoints] == [0, 1]
    assert manifest.recordings[2].start is None


@pytest.mark.parametrize(
    ("ratio", "expected", "has_explanation"),
    [(40, "is 40 times", True), (1.5, "Inconclusive", False), (2_340_000, "2,300,000", False)],
)
def test_verify_explains_support_below_threshold(
    ratio, expected, has_explanation, run_command, monkeypatch
):
    llr = math.log(ratio)
    fields = {"llr": llr, "support": describe_support(llr), "same_speaker": ratio >= 99}
    fields["population"] = PopulationSummary("adaptation", 20)
    verdict = replace(sf.verify("ann1.wav", "ann2.wav"), **fields)
    monkeypatch.setattr(verification, "verify", lambda *_, **__: verdict)
    text = run_command("verify ann1.wav ann2.wav").out
    assert expected in text
    assert "calibrated on about 20 speakers" in text
    assert ("to accept a match, which takes a ratio of about 99" in text) == has_explanation


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids the name")
@pytest.mark.parametrize("command", BATCH_COMMANDS)
def test_text_escapes_line_feed_in_file_name(command, run_command):
    Path("calls").mkdir()
    shutil.copy("unknown.wav", "calls/a\nb.wav")
    assert r"calls/a\nb.wav" in run_command(f"{command} calls").out


@pytest.mark.parametrize("line", ["diarize -o out.rttm", "find ann1.wav -o out.csv"])
def test_outputs_escape_non_utf8_file_name(line, run_command):
    try:
        shutil.copy("unknown.wav", file := os.fsdecode(b"caf\xe9.wav"))
    except OSError, UnicodeError:
        pytest.skip("This file system takes only Unicode names.")
    printed = run_command(f"{line} {file} --json --report out.html").out
    for text in (
        printed,
        *(Path(path).read_text("utf-8") for path in (line.split()[-1], "out.html")),
    ):
        assert r"caf\udce9" in text


def test_verify_with_encoder_gives_raw_cosine(run_command):
    build_network(Path("net.onnx"))
    verdict = json.loads(run_command("verify ann1.wav bob.wav --encoder net.onnx --json").out)
    first, second = (sf.load("net.onnx").embed(file).vector for file in ("ann1.wav", "bob.wav"))
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert (verdict["model"], verdict["llr"]) == ("net.onnx", None)
    assert verdict["score"] == pytest.approx(cosine, abs=1e-3)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *(
            (f"{command} bob.wav", None)
            for command in ("diarize", "group", "find ann1.wav", "verify ann1.wav")
        ),
        ("diarize bob.wav --gallery people.db", Path("people.db")),
        ("find people.db Ann bob.wav", "Ann"),
    ],
)
def test_download_is_offered_only_for_default_model(line, expected, run_command, monkeypatch):
    calls = []
    target = f"superfactor.cli.{line.split()[0]}.offer_download"
    monkeypatch.setattr(target, lambda model, json: calls.append(model))
    run_command(line)
    assert calls == [expected]


def test_verify_prints_both_notes_of_part_without_escapes(run_command, monkeypatch):
    verdict = sf.verify("ann1.wav", "bob.wav", model="bundled")
    part = Part("call.wav", 2, (sf.Segment(5, 9),), (sf.Segment(0, 4),))
    monkeypatch.setattr(verification, "verify", lambda *_, **__: replace(verdict, parts=(part,)))
    assert "left out. call.wav holds 2 voices" in run_command("verify ann1.wav bob.wav").out
