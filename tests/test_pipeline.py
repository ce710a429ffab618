"""`analyze_recording`, and what every task inherits from it."""

import json
import math
import threading
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import superfactor as sf
from superfactor import errors
from superfactor.cancellation import check_cancelled
from superfactor.diagnostics import collect_warnings, warn
from superfactor.parallel import ThreadExecutor, get_executor, use_executor
from superfactor.report.support import describe_support


def test_analysis_has_voiceprint_for_each_speaker(workspace):
    model = sf.load("bundled")
    analysis = sf.analyze_recording("interview.wav", model=model)
    assert analysis.turns == sf.diarize("interview.wav", model=model).turns
    (channel,) = analysis.channels
    assert sum(segment.seconds for segment in channel.speech_segments) > analysis.seconds / 2
    for speaker in analysis.speakers:
        assert speaker.voiceprint == model.embed("interview.wav", speaker=speaker.number)


def test_pipeline_stage_is_replaceable(workspace):
    def cluster_as_one(channels, *_):
        return [np.zeros(len(channel.windows), int) for channel in channels]

    pipeline = replace(sf.load("bundled").pipeline, cluster_channels=cluster_as_one)
    assert len(sf.analyze_recording("interview.wav", pipeline=pipeline).speakers) == 1


@pytest.mark.parametrize("task", ["find", "verify", "group"])
def test_task_decodes_stereo_call_once(task, workspace, monkeypatch):
    (ann, rate), (bob, _) = soundfile.read("ann2.wav"), soundfile.read("bob.wav")
    call = np.concatenate([np.outer(ann, [1, 0]), np.outer(bob, [0, 1])])
    soundfile.write("call.wav", call, rate)
    frame_counts, read = [], soundfile.SoundFile.read

    def count_frames(file, *arguments, **options):
        block = read(file, *arguments, **options)
        frame_counts.append(len(block) * (file.channels == 2))
        return block

    monkeypatch.setattr(soundfile.SoundFile, "read", count_frames)
    if task == "group":
        assert len(sf.group("call.wav").groups) == 2
    else:
        getattr(sf, task)("ann1.wav", "call.wav:A" if task == "verify" else "call.wav")
    assert sum(frame_counts) == len(call)


def test_pooled_recordings_must_be_of_one_speaker(workspace):
    model, mixed = sf.load("bundled"), ["ann1.wav", "ann2.wav", "bob.wav"]
    for pool in (
        lambda **options: model.embed(mixed, **options),
        (lambda **options: sf.verify("unknown.wav", mixed, model=model, **options)),
    ):
        with pytest.raises(sf.MultipleSpeakersError, match=r"bob\.wav does not sound like"):
            pool()
        assert pool(force=True).seconds


def test_voiceprints_compare_by_value(workspace):
    model = sf.load("bundled")
    ann, bob = model.embed("ann1.wav"), model.embed("bob.wav")
    copy = sf.Voiceprint.from_bytes(bytes(ann))
    assert (ann == copy, ann == bob, len({ann, copy, bob})) == (True, False, 2)
    assert (ann.vector.dtype, ann.vector.ndim) == (np.float32, 1)
    assert ann.vector @ ann.vector == pytest.approx(1)
    assert ann.vector @ model.embed("ann2.wav").vector > ann.vector @ bob.vector


def test_error_codes_are_stable():
    codes = {error.code for error in errors.SuperfactorError.__subclasses__()}
    assert codes >= {
        *("invalid_argument", "invalid_input", "unreadable_audio", "no_speech"),
        *("multiple_speakers", "multiple_channels", "insufficient_data", "not_found"),
        *("model_not_found", "model_mismatch", "unsupported_model", "corrupt_data"),
        *("limit_exceeded", "output_error", "storage_error", "download_failed"),
        *("missing_dependency", "worker_failed", "cancelled"),
    }


@pytest.mark.parametrize(
    "command, code, status",
    [
        ("verify ann1.wav absent.wav", "unreadable_audio", 1),
        ("verify ann1.wav silence.wav", "no_speech", 1),
        ("find interview.wav ann1.wav", "multiple_speakers", 1),
        ("identify absent.db ann1.wav", "not_found", 1),
        ("diarize ann1.wav --speakers 0", "invalid_argument", 1),
        ("diarize ann1.wav --colour", "usage", 2),
    ],
)
def test_error_is_json_with_json_flag(command, code, status, run_cli, workspace):
    soundfile.write("silence.wav", np.zeros(16000), 16000)
    error = json.loads(run_cli(*command.split(), "--json", status=status).out)
    assert error["code"] == code
    assert "=`" not in error["message"]


def test_library_message_names_parameter(workspace):
    with pytest.raises(sf.InvalidArgumentError, match="speakers=") as caught:
        sf.diarize("ann1.wav", speakers=0)
    assert "--" not in str(caught.value)


def test_warnings_reach_results(shared_directory, workspace):
    damaged = shared_directory / "cases/audio/cut.ogg"
    for result in sf.verify("ann1.wav", damaged), sf.diarize(damaged), sf.group([damaged]):
        assert ["cut short" in warning for warning in result.warnings] == [True]
    assert sf.verify("ann1.wav", "bob.wav").warnings == ()


def test_warning_from_worker_is_collected_once():
    with collect_warnings() as warnings:
        list(ThreadExecutor(2).map(warn, ["first", "first", "second"]))
    assert sorted(warnings) == ["first", "second"]


@pytest.mark.parametrize("jobs, item_count, expected", [(1, 1, 1), (4, 1, 4), (4, 2, 2), (2, 9, 1)])
def test_nested_work_shares_thread_limit(jobs, item_count, expected):
    with use_executor(jobs) as executor:
        counts = executor.map(lambda _: get_executor().thread_count, range(item_count))
        assert set(counts) == {expected}


def test_failure_cancels_running_items():
    started = threading.Event()

    def run_item(index):
        if index == 0:
            assert started.wait(60)
            raise KeyboardInterrupt
        started.set()
        while True:
            check_cancelled()

    with pytest.raises(KeyboardInterrupt):
        list(ThreadExecutor(2).map(run_item, [0, 1]))


def test_cancellation_is_not_reported_as_failed_recording(workspace):
    stop, model = threading.Event(), sf.load("bundled")
    stop.set()
    for task in sf.group, sf.diarize_recordings:
        with sf.cancel_on(stop), pytest.raises(sf.CancelledError):
            task("archive", model=model)


@pytest.mark.parametrize(
    "ratio, term",
    [
        (2.1, "weak"),
        (99, "moderate"),
        (101, "moderately strong"),
        (4300, "strong"),
        (10_001, "very strong"),
        (2e6, "extremely strong"),
    ],
)
def test_verbal_scale_has_enfsi_bands(ratio, term):
    assert describe_support(math.log(ratio)) == f"{term} support for the same speaker"
    assert describe_support(-math.log(ratio)) == f"{term} support for different speakers"
