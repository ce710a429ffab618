"""The archive on real speech."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from neural_install import neural_home, with_encoder_only  # noqa: F401

import superfactor as sf
from superfactor.pipeline import Pipeline

pytestmark = pytest.mark.usefixtures("with_encoder_only")


@pytest.fixture
def conversation(shared_directory, tmp_path, monkeypatch):
    """An archive of talk.wav, in which two people take four turns, and its samples and rate."""
    monkeypatch.chdir(tmp_path)
    samples, rate = soundfile.read(
        shared_directory / "cases/conversations/cross-file-labels-a.opus"
    )
    soundfile.write("talk.wav", samples, rate)
    (archive := sf.Archive("archive.db", "neural")).index("talk.wav")
    return archive, samples, rate


def test_each_person_has_one_name_across_files(conversation, shared_directory):
    archive, directory = conversation[0], shared_directory / "cases/conversations"
    archive.index(directory / "cross-file-labels-b.opus")
    pairs = set()
    for recording_id, suffix in enumerate("ab", 1):
        for line in (directory / f"cross-file-labels-{suffix}.rttm").read_text().splitlines():
            fields = line.split()
            middle, turns = (
                float(fields[3]) + float(fields[4]) / 2,
                archive.list_turns(recording=recording_id),
            )
            pairs |= {(fields[7], turn.speaker) for turn in turns if turn.start < middle < turn.end}
    assert len(pairs) == len({name for _, name in pairs}) == len(dict(pairs)) == 2


def test_other_encodings_count_once_and_partial_replacement_does_not(
    conversation, shared_directory
):
    archive, samples, rate = conversation
    soundfile.write("quiet.mp3", samples / 4, rate)
    soundfile.write("phone.wav", soxr.resample(samples, rate, 8000), 8000, "ULAW")
    other = soundfile.read(shared_directory / "cases/conversations/cross-file-labels-b.opus")[0]
    samples[12 * rate : 17 * rate] = other[6 * rate : 11 * rate]
    soundfile.write("edited.wav", samples, rate)
    result = archive.index(["quiet.mp3", "phone.wav", "edited.wav"], jobs=1)
    assert (result.copies, result.added) == (("quiet.mp3", "phone.wav"), ("edited.wav",))


def test_corrections_outlive_edit_of_file(conversation):
    archive, samples, rate = conversation
    first, second, *_, last = archive.list_turns()
    archive.rename(first.speaker_id, "Ann")
    archive.rename(second.speaker_id, "Bob")
    archive.rename(archive.reassign(last.id, None).speaker_id, "Cy")
    soundfile.write("talk.wav", np.concatenate([np.zeros(7 * rate + 57), samples]), rate)
    assert archive.index("talk.wav").updated == ("talk.wav",)
    turns = archive.list_turns()
    assert [turns[index].speaker for index in (0, 1, -1)] == ["Ann", "Bob", "Cy"]
    assert turns[-1].start == pytest.approx(last.start + 7, abs=0.5)
    assert archive.find_turn(turns[-1].id).hits[0].speaker == "Bob"


@pytest.mark.parametrize("speaker_counts", [(None,) * 4, (1,) * 4, (1, None, None, 1)])
def test_greeting_does_not_link_callers(shared_directory, monkeypatch, speaker_counts):
    """With a speaker count of 1, the greeting and its caller are one appearance."""
    analyze_audio, counts = Pipeline.analyze_audio, iter(speaker_counts)
    directory = shared_directory / "cases/greeting"
    archive = sf.Archive(":memory:", "neural")
    with monkeypatch.context() as patch:
        patch.setattr(
            Pipeline,
            "analyze_audio",
            lambda *items: analyze_audio(*items, speaker_count=next(counts)),
        )
        archive.index([directory / f"calls/{name}.opus" for name in (121, 237, 1221, 4970)], jobs=1)
    callers = [archive.list_turns(recording=index)[-1].speaker_id for index in range(1, 5)]
    assert [archive.get_speaker(caller).recording_count for caller in callers] == [1] * 4
    hits = archive.find(directory / "known.opus", force=True).hits
    assert {hit.speaker_id for hit in hits} == {callers[0]}
    known = analyze_audio(
        archive.system.pipeline, sf.Recording("", directory / "known.opus"), speaker_count=1
    )
    blended = archive.system.pool_speakers(known.speakers)
    assert {hit.speaker_id for hit in archive.find(blended).hits} <= {callers[0]}


def test_clips_hold_exact_turns_of_their_channel(conversation, run_cli):
    archive, samples, rate = conversation
    first, second = (
        samples[round(turn.start * rate) : round(turn.end * rate)]
        for turn in archive.list_turns()[:2]
    )
    call = np.zeros((len(first) + len(second) + rate, 2))
    call[: len(first), 0], call[-len(second) :, 1] = first, second
    soundfile.write("call.flac", call, rate)
    archive.index("call.flac")
    (turn,) = archive.list_turns(recording="call.flac", speaker="unknown 2")
    shutil.move("talk.wav", "moved.wav")
    run_cli("clips", "archive.db", "unknown 2", "-o", "clips", status=3)
    *missing, row = csv.DictReader(Path("clips/clips.csv").read_text().splitlines())
    assert all("talk.wav is missing" in item["problem"] for item in missing)
    assert (row["file"], row["channel"], float(row["start"])) == ("call.flac", "B", turn.start)
    expected = call[round(turn.start * rate) : round(turn.end * rate), 1]
    np.testing.assert_allclose(soundfile.read(f"clips/{row['clip']}")[0], expected, atol=1e-4)
    archive.index("moved.wav")
    run_cli("clips", "archive.db", "unknown 2", "-o", "clips")
    assert len([*Path("clips").glob("*.wav")]) == len(missing) + 1 > 1


def test_index_accepts_silent_file_and_reports_broken_one(conversation):
    soundfile.write("silent.wav", np.zeros(16000), 16000)
    Path("broken.mp3").write_bytes(b"\0" * 5000)
    result = conversation[0].index(["silent.wav", "broken.mp3"])
    assert (result.added, [*result.problems]) == (("silent.wav",), ["broken.mp3"])
    assert conversation[0].get_recording("silent.wav").speaker_count == 0


def test_index_on_cluster_matches_local_result(conversation):
    from distributed import LocalCluster

    from superfactor.cluster import Cluster

    Path("broken.wav").write_text("not audio")
    remote = sf.Archive("remote.db", "neural")
    with (
        LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as workers,
        Cluster(workers.scheduler_address, timeout=30) as cluster,
    ):
        assert [*remote.index(["broken.wav", "talk.wav"], jobs=cluster).problems] == ["broken.wav"]
    assert remote.list_turns() == conversation[0].list_turns()


def test_neural_gallery_follows_current_calibration(conversation):
    current = sf.load("neural")
    stale = replace(current, calibration=current.calibration.model_copy(update={"offset": -50}))
    sf.Gallery("people.db", stale).enroll("Ann", "talk.wav", speaker=1)
    assert sf.Gallery("people.db").system.calibration == current.calibration
