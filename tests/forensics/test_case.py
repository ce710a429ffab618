"""The whole procedure, on synthetic speakers."""

import hashlib
import json
import math
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from browser import browser, has_horizontal_overflow, page  # noqa: F401

import superfactor as sf
from superfactor.features.spectrum import resample_audio

ENCODER = Path(__file__).parents[1] / "released/encoder.onnx"
QUESTIONED, KNOWN = "others/s12/day0/0.wav@all", "./others/s12/day1/0.wav@all"
IMPOSTOR = "others/s13/day0/0.wav@all"
MARKUP = "<script>alert(1)</script> & co"


@pytest.fixture(autouse=True)
def working_directory(case_directory, monkeypatch):
    monkeypatch.chdir(case_directory)


@pytest.fixture(scope="module")
def result(case_directory, bundled):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(case_directory)
        options = {"model": bundled, "population_description": MARKUP, "jobs": 1}
        return sf.evaluate_case(QUESTIONED, KNOWN, "population", output="report.html", **options)


def read_population(speaker_count=12):
    return sf.Manifest(
        [
            recording
            for recording in sf.read_manifest("population")
            if int(recording.labels["speaker"][1:]) < speaker_count
        ]
    )


def test_evaluate_case_supports_true_proposition_within_bounds(result, bundled):
    impostor = sf.evaluate_case(IMPOSTOR, KNOWN, "population", model=bundled)
    assert impostor.llr < 0 < result.llr
    assert result.support.endswith("the same speaker")
    # 12 speakers with two sessions give 12 pairs of sessions, and 66 pairs of speakers.
    assert -math.log(13) - 1e-9 <= impostor.llr and result.llr <= math.log(67) + 1e-9
    low, high = result.validation.cllr_interval
    assert low < result.validation.cllr < high
    assert result.validation.speaker_count == 12


def test_case_command_repeats_report_with_other_jobs(result, case_directory, capsys, tmp_path):
    from superfactor.cli import main

    arguments = shlex.split(result.command)[1:]
    assert main([*arguments, "--jobs", "3", "--json", "-o", str(tmp_path / "a.html")]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads(json.dumps(result.to_dict()))
    assert document["known"][0]["file"] == "./others/s12/day1/0.wav"
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["a.html"]
    assert (tmp_path / "a.html").read_bytes() == (case_directory / "report.html").read_bytes()


def test_report_is_offline_escaped_and_prints_on_a4(result, case_directory, page):  # noqa: F811
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := (case_directory / "report.html").as_uri())
    text = page.inner_text("body")
    files = ["others/s12/day0/0.wav", "others/s12/day1/0.wav", sf.load("bundled").path]
    checksums = [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files]
    for expected in *checksums, MARKUP, result.support, result.command, "This case:":
        assert expected in text
    assert f"{result.validation.cllr:.3f}" in text
    assert result.support.startswith(page.inner_text(".selected").split("\n")[0] + " support")
    assert requests == [url]
    boxes = re.findall(rb"/MediaBox \[0 0 (\d+)\S* (\d+)", page.pdf(prefer_css_page_size=True))
    assert 2 <= len(boxes) <= 4 and set(boxes) == {(b"594", b"841")}
    page.set_viewport_size({"width": 360, "height": 700})
    assert not has_horizontal_overflow(page)


def test_evaluate_case_simulates_telephone_and_fits_wccn_for_encoder(tmp_path):
    audio = resample_audio(sf.Audio(*soundfile.read("others/s12/day0/0.wav")), 8000)
    soundfile.write(call := tmp_path / "call.wav", audio.samples, 8000, "GSM610")
    known = [
        "others/s12/day1/0.wav@0-2",
        "others/s12/day1/1.wav@0-1.5",
        "others/s12/day1/0.wav@0-2",
    ]
    report = tmp_path / "report.html"
    result = sf.evaluate_case(f"{call}@all", known, "population", model=ENCODER, output=report)
    samples = result.questioned.samples
    assert result.model.wccn
    assert samples.simulated["bandwidth"] == samples.simulated["codec"] == samples.count
    assert ["codec" in file.samples.simulated for file in result.known] == [False, False]
    for file in result.questioned, *result.known:
        assert file.samples.seconds == pytest.approx(file.seconds, abs=0.6)
    assert "the codec gsm_ms at 13 kbit/s" in report.read_text()
    assert "repeats another known recording" in " ".join(result.warnings)


def test_evaluate_case_refuses_small_population_and_still_reports(bundled, tmp_path):
    report = tmp_path / "report.html"
    result = sf.evaluate_case(QUESTIONED, KNOWN, read_population(9), model=bundled, output=report)
    assert (result.llr, result.support, result.reason_code) == (None, None, "population_too_small")
    assert result.to_dict()["validation"]["speaker_count"] == 9
    assert "No likelihood ratio" in report.read_text() and "9 speakers" in report.read_text()


def test_evaluate_case_does_not_count_copy_as_second_session(bundled):
    first_days = [item for item in read_population(3) if "day0" in item.id]
    copies = [
        replace(item, id=f"x{item.id}", labels={**item.labels, "session": "x"})
        for item in first_days
    ]
    result = sf.evaluate_case(QUESTIONED, KNOWN, sf.Manifest(first_days + copies), model=bundled)
    assert result.validation.speaker_count == 0
    assert "xs0/day0/0.wav repeats another recording" in " ".join(result.warnings)


@pytest.mark.parametrize("max_llr", [0, math.inf])
def test_evaluate_case_names_member_with_known_voice(bundled, monkeypatch, max_llr):
    monkeypatch.setattr("superfactor.forensics.case.MAX_MEMBER_LLR", max_llr)
    recordings = [item for item in read_population() if item.id != "s3/day1/1.wav"]
    known = "population/s3/day1/1.wav@all"
    result = sf.evaluate_case(QUESTIONED, known, sf.Manifest(recordings), model=bundled)
    if max_llr:
        assert "'s3' sounds like the known speaker" in " ".join(result.warnings)
    else:
        assert (result.llr, result.reason_code) == (None, "population_holds_speaker")
        assert "'s3' has the same voice" in result.reason


def test_evaluate_case_refuses_population_with_case_audio(bundled, tmp_path):
    samples, rate = soundfile.read("population/s1/day1/0.wav")
    soundfile.write(known := tmp_path / "known.flac", samples[3000:] / 2, rate)
    result = sf.evaluate_case(QUESTIONED, f"{known}@all", read_population(2), model=bundled)
    assert (result.llr, result.reason_code) == (None, "population_holds_speaker")
    assert "same audio as s1/day1/0.wav" in result.reason


def test_evaluate_case_refuses_cllr_near_one(bundled):
    recordings = [
        replace(
            item, labels={**item.labels, "speaker": f"p{(index // 4 + index // 2 % 2 * 5) % 12}"}
        )
        for index, item in enumerate(read_population())
    ]
    result = sf.evaluate_case(QUESTIONED, KNOWN, sf.Manifest(recordings), model=bundled)
    assert (result.llr, result.reason_code) == (None, "validation_failed")
    assert result.validation.cllr > 0.8


def test_evaluate_case_excludes_shared_audio_and_refuses_copies(bundled, tmp_path):
    names = "s13/day0/0", "s12/day0/0", "s12/day1/0"
    greeting, *parts = (soundfile.read(f"others/{name}.wav")[0] for name in names)
    for index, samples in enumerate(parts):
        soundfile.write(tmp_path / f"{index}.wav", np.append(greeting, samples), 16000)
    first, second = (f"{tmp_path}/{index}.wav@all" for index in (0, 1))
    result = sf.evaluate_case(first, second, read_population(1), model=bundled)
    assert min(result.questioned.ranges[0][0], result.known[0].ranges[0][0]) > 2.7
    result = sf.evaluate_case(QUESTIONED, [KNOWN, first], read_population(1), model=bundled)
    assert (result.llr, result.reason_code) == (None, "same_audio")


def test_case_command_checks_arguments_and_output_first(run_cli, case_directory):
    shutil.copytree(case_directory / "others", "others")
    Path("notes.html").write_text("notes")
    arguments = "case", "--known", KNOWN, "--population", "others", "--questioned", QUESTIONED
    assert "--force" in run_cli(*arguments, "-o", "notes.html", status=1).err
    assert "ends in .html" in run_cli(*arguments, "-o", "notes.pdf", status=1).err
    assert "one recording" in run_cli(*arguments, IMPOSTOR, status=1).err
    assert Path("notes.html").read_text() == "notes"
    assert "No likelihood ratio" in run_cli(*arguments, "-o", "notes.html", "--force").out
