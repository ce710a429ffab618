"""Enrolment mistakes, on real speech."""

import json
from dataclasses import replace

import pytest
import soundfile
import soxr

from superfactor import Gallery, SuperfactorError, load
from superfactor.errors import ModelMismatchError


@pytest.fixture
def ann_gallery(workspace):
    new_gallery = Gallery("people.db", "bundled")
    new_gallery.enroll("Ann", ["ann1.wav", "ann2.wav"])
    return new_gallery


def test_enroll_rejects_impostor_unless_forced_and_remove_undoes_it(run_cli, ann_gallery):
    before = ann_gallery.identify("bob.wav").candidates[0].llr
    stderr = run_cli("enroll", "people.db", "Ann", "unknown.wav", "bob.wav", status=1).err
    assert "bob.wav does not sound like the other recordings of 'Ann'" in stderr
    assert ann_gallery.list_speakers()[0].recordings == 2
    run_cli("enroll", "people.db", "Ann", "bob.wav", "--force")
    rows = json.loads(run_cli("gallery", "list", "people.db", "Ann", "--json").out)
    assert min(rows, key=lambda row: row["llr"])["number"] == 3
    run_cli("gallery", "remove", "people.db", "Ann", "--recording", 3)
    assert ann_gallery.identify("bob.wav").candidates[0].llr == pytest.approx(before, abs=1e-4)
    with pytest.raises(SuperfactorError, match="Give 1 to 2"):
        ann_gallery.remove("Ann", 3)
    for _ in range(2):
        ann_gallery.remove("Ann", 1)
    assert ann_gallery.list_speakers() == []


def test_rejected_first_enrollment_creates_no_file(workspace):
    with pytest.raises(SuperfactorError, match="does not sound like"):
        Gallery("new.db", "bundled").enroll("Ann", ["ann1.wav", "ann2.wav", "bob.wav"])
    assert not (workspace / "new.db").exists()


@pytest.fixture
def two_speakers(workspace):
    return [
        sorted(directory.rglob("*.*"))
        for directory in sorted((workspace / "speakers").iterdir())[:2]
    ]


def test_enroll_rejects_multiple_files_of_one_impostor(two_speakers):
    (targets, impostors), gallery = two_speakers, Gallery(":memory:", "bundled")
    for files in targets[:2] + impostors[:2], [targets[0], impostors[0], targets[1], impostors[1]]:
        with pytest.raises(SuperfactorError, match=f"does not sound like .*{targets[0].name}"):
            gallery.enroll("Ann", files)
    gallery.enroll("Ann", targets[:2])
    with pytest.raises(SuperfactorError, match="does not sound like the other recordings"):
        gallery.enroll("Ann", impostors[:2])
    assert gallery.enroll("Ann", targets[2:]).recordings == len(targets)


def test_enroll_warns_once_without_calibration(workspace, caplog):
    gallery = Gallery("raw.db", replace(load("bundled"), calibration=None))
    assert gallery.enroll("Ann", ["ann1.wav", "bob.wav"]).recordings == 2
    assert caplog.text.count("were not checked") == 1


@pytest.mark.parametrize("name", ["ann1.wav", "calls/ANN.MP3", "call.sph:B"])
def test_enroll_rejects_audio_path_as_name(run_cli, speaker_directory, tmp_path, name):
    stderr = run_cli("enroll", "g.db", name, speaker_directory / "s0/day0/0.wav", status=1).err
    assert "looks like a recording, not a name" in stderr
    assert not (tmp_path / "g.db").exists()


def test_enroll_checks_content_of_name_without_extension(
    speaker_directory, calibrated_system, tmp_path
):
    gallery, audio_path = (
        Gallery(":memory:", calibrated_system),
        speaker_directory / "s0/day0/0.wav",
    )
    (name := tmp_path / "rec1").write_bytes(audio_path.read_bytes())
    with pytest.raises(SuperfactorError, match="looks like a recording"):
        gallery.enroll(str(name), audio_path)
    name.write_text("Notes")
    assert gallery.enroll(str(name), audio_path).recordings == 1


def test_enroll_command_rejects_in_memory_gallery(run_cli, speaker_directory, tmp_path):
    assert (
        "Name a file"
        in run_cli("enroll", ":memory:", "Ann", speaker_directory / "s0/day0/0.wav", status=1).err
    )
    assert [path.name for path in tmp_path.iterdir()] == ["trials.txt"]


def test_names_ignore_case_and_spacing(speaker_directory, calibrated_system):
    gallery, audio_path = (
        Gallery(":memory:", calibrated_system),
        speaker_directory / "s0/day0/0.wav",
    )
    for name in "Dr. Ann Strauß", "dr. ann  strauß ", "DR. ANN STRAUSS":
        assert gallery.enroll(name, audio_path).name == "Dr. Ann Strauß"
    gallery.remove("dr. ann strauss")
    assert gallery.list_speakers() == []


def test_enroll_skips_copies_and_adds_new_recordings(ann_gallery, caplog):
    samples, rate = soundfile.read("ann1.wav")
    soundfile.write("copy.mp3", samples, rate)
    soundfile.write("quiet.wav", samples / 20, rate)
    for target_rate in 8000, 44100:
        soundfile.write(
            f"{target_rate}.wav", soxr.resample(samples, rate, target_rate), target_rate
        )
    for copy in "copy.mp3", "quiet.wav", "8000.wav", "44100.wav":
        assert ann_gallery.enroll("Ann", copy).recordings == 2, copy
        assert f"{copy} is already enrolled" in caplog.text
    assert ann_gallery.enroll("Ann", "unknown.wav").recordings == 3


@pytest.mark.parametrize("name", [[], ["Ann"]])
def test_gallery_list_prints_model_name(run_cli, ann_gallery, name):
    assert run_cli("gallery", "list", "people.db", *name).out.endswith("Model: bundled.\n")
    rows = json.loads(run_cli("gallery", "list", "people.db", *name, "--json").out)
    assert {row["model"] for row in rows} == {"bundled"}


def test_identification_is_true_only_with_speaker(ann_gallery):
    assert ann_gallery.identify("unknown.wav")
    assert not ann_gallery.identify("bob.wav")


def test_identify_names_speaker_enrolled_from_part_of_file(ann_gallery):
    ann_gallery.enroll("Bob", "interview.wav", speaker=2)
    result = ann_gallery.identify("interview.wav")
    assert (result.enrolled_audio_of, result.copies) == (("Bob",), False)


def test_enroll_voiceprint_scores_like_its_audio(ann_gallery):
    system, gallery = ann_gallery.system, Gallery("stored.db", "bundled")
    first, second, probe, impostor = map(
        system.embed, ("ann1.wav", "ann2.wav", "unknown.wav", "bob.wav")
    )
    assert gallery.enroll("Ann", [first, first]).recordings == 1
    assert gallery.identify(probe).candidates[0].llr == pytest.approx(
        system.match([first], [probe]).item()
    )
    with pytest.raises(SuperfactorError, match=r"The voiceprint of .* does not sound like"):
        gallery.enroll("Ann", impostor)
    with pytest.raises(SuperfactorError, match="no channels, times or speakers"):
        gallery.enroll("Ann", second, start=1)
    with pytest.raises(ModelMismatchError):
        gallery.enroll("Ann", replace(second, model_id="other"))
    assert gallery.enroll("Ann", ["ann1.wav", "ann2.wav"]) == ann_gallery.list_speakers()[0]
    for test in probe, impostor:
        expected = ann_gallery.identify(test).candidates[0].llr
        assert gallery.identify(test).candidates[0].llr == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("data", ["speakers", "speakers.tsv"])
def test_bulk_enrollment_reports_bad_speaker_and_keeps_others(run_cli, workspace, data):
    bad, *good = sorted(path.name for path in (workspace / "speakers").iterdir())
    (workspace / "speakers" / bad / "day1/1.wav").write_text("not audio")
    output = run_cli("enroll", "all.db", data, "--model", "bundled", "--force", status=3)
    assert f"{bad} was not enrolled" in output.err
    enrolled = Gallery("all.db").list_speakers()
    assert [(speaker.name, speaker.recordings) for speaker in enrolled] == [
        (name, 3) for name in good
    ]


def test_bulk_enrollment_without_speakers_creates_no_file(run_cli, workspace):
    assert "has no speaker" in run_cli("enroll", "all.db", "archive", status=1).err
    assert "for one person" in run_cli("enroll", "all.db", "speakers", "--end", 2, status=1).err
    assert not (workspace / "all.db").exists()


def test_gallery_commands_rename_merge_and_undo(run_cli, ann_gallery):
    ann_gallery.enroll("A. Smith", "unknown.wav")
    before = ann_gallery.list_speakers()
    run_cli("gallery", "rename", "people.db", "ann", "Ann Smith")
    run_cli("gallery", "merge", "people.db", "A. Smith", "Ann Smith")
    assert [(item.name, item.recordings) for item in ann_gallery.list_speakers()] == [
        ("Ann Smith", 3)
    ]
    for _ in range(2):
        run_cli("gallery", "undo", "people.db")
    assert ann_gallery.list_speakers() == before
