"""Two-channel calls, and what `diarize` and `find` write, on real speech."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from neural_install import neural_home, with_neural  # noqa: F401
from test_diarize import RATE, compute_overlap_fraction, speaker_samples, turn_ends  # noqa: F401

import superfactor as sf

# ruff: noqa: F811


def build_call(*turns):
    """Return a call (time x 2) from consecutive `(channel, samples)` turns."""
    return np.concatenate(
        [np.outer(samples, np.arange(2) == channel) for channel, samples in turns]
    )


def delay_samples(samples, seconds):
    return np.pad(samples, (round(seconds * RATE), 0))[: len(samples)]


def test_diarize_detects_short_quiet_channel(speaker_samples):
    ann, bob, _ = speaker_samples
    conversation = (
        build_call(*((0, samples) for samples in ann), (1, 0.02 * bob[0][: 3 * RATE])),
        RATE,
    )
    assert {turn.channel for turn in sf.diarize(conversation, model="bundled").turns} == {0, 1}
    with pytest.raises(sf.SuperfactorError, match="different signals"):
        sf.verify((bob[1], RATE), conversation, model="bundled")


def test_exclusive_turns_do_not_overlap_across_channels(speaker_samples):
    ann, bob = (clips[0][: 6 * RATE] for clips in speaker_samples[:2])
    call = np.column_stack([np.pad(ann, (0, 3 * RATE)), np.pad(bob, (3 * RATE, 0))]), RATE
    for exclusive in False, True:
        turns = sf.diarize(call, model="bundled", exclusive=exclusive).turns
        assert {turn.channel for turn in turns} == {0, 1}
        assert all(first.end <= second.start for first, second in pairwise(turns)) == exclusive


@pytest.mark.parametrize("delay", [0.03, 0.15, 0.45])
def test_diarize_ignores_echo(delay, speaker_samples):
    ann, bob, _ = speaker_samples
    conversation = build_call((0, ann[0]), (0, ann[1]), (1, bob[0]), (1, bob[1]))
    conversation[:, 1] += 0.1 * delay_samples(conversation[:, 0], delay)
    turns = [
        turn
        for turn in sf.diarize((conversation, RATE), model="bundled").turns
        if turn.channel == 1
    ]
    assert (
        compute_overlap_fraction(
            turns, ((len(ann[0]) + len(ann[1])) / RATE, len(conversation) / RATE)
        )
        > 0.85
    )


@pytest.mark.parametrize("echo", [0, 0.03])
def test_diarize_keeps_double_talk(echo, speaker_samples):
    ann, bob = (np.concatenate(recordings) for recordings in speaker_samples[:2])
    bob = 0.4 * ann.std() / bob.std() * bob[: len(ann) // 2]
    conversation = np.column_stack(
        [ann, np.pad(bob, (0, len(ann) - len(bob))) + echo * delay_samples(ann, 0.2)]
    )
    expected = sf.diarize((bob, RATE), model="bundled").turns
    turns = [
        turn
        for turn in sf.diarize((conversation, RATE), model="bundled").turns
        if turn.channel == 1
    ]
    assert compute_overlap_fraction(expected, *((turn.start, turn.end) for turn in turns)) > 0.9
    assert turns[-1].end < len(bob) / RATE + 0.5


def test_speaker_option_uses_diarize_numbering(speaker_samples, run_cli, with_neural):
    ann, bob, cy = speaker_samples
    turns = [(1, bob[0]), (1, bob[1]), (0, ann[0]), (0, ann[1]), (1, cy[0]), (1, cy[1])]
    soundfile.write("call.wav", build_call(*turns), RATE)
    model = sf.load()
    enrolled = [model.embed((recordings[2], RATE)) for recordings in speaker_samples]
    for file, expected in ("call.wav", [1, 0, 2]), ("call.wav:B", [1, 2]):
        assert len(sf.diarize(file).speakers) == len(expected)
        selected = [model.embed(file, speaker=index + 1) for index in range(len(expected))]
        assert model.match(enrolled, selected).argmax(axis=0).tolist() == expected
    run_cli("enroll", "people.db", "Ann", "call.wav", "--speaker", 2)
    assert sf.Gallery("people.db").identify((ann[2], RATE)).speaker == "Ann"
    assert (
        "it has 3 voices" in run_cli("find", "call.wav", "call.wav", "--speaker", 4, status=1).err
    )


@pytest.mark.parametrize("command", ["verify", "find"])
def test_multichannel_error_suggests_working_syntax(command, turn_ends, speaker_samples, run_cli):
    soundfile.write(
        "call.wav", build_call((0, speaker_samples[0][0]), (1, speaker_samples[1][0])), RATE
    )
    stderr = run_cli(command, "call.wav", "bob.wav", status=1).err
    assert "call.wav:B" in stderr
    assert "--channel" not in stderr
    run_cli(command, "call.wav:B", "bob.wav")
    assert "FILE:B" in run_cli(command, "bob.wav", "bob.wav", "--channel", "B", status=1).err


def test_rttm_distinguishes_speakers_of_separate_channels(speaker_samples, run_cli):
    soundfile.write(
        "call.wav", build_call((0, speaker_samples[0][0]), (1, speaker_samples[1][0])), RATE
    )
    run_cli("diarize", "call.wav:A", "call.wav:B", "--speakers", 1, "-o", "turns.rttm")
    actual = {(turn.speaker, turn.channel) for turn in sf.read_rttm("turns.rttm")["call"]}
    assert actual == {("speaker_1_A", 0), ("speaker_1_B", 1)}


@pytest.mark.parametrize("name", ["speaker 2", "speaker_2"])
def test_unknown_speaker_name_avoids_enrolled_names(name, turn_ends, run_cli, with_neural):
    run_cli("enroll", "people.db", name, "ann.wav")
    run_cli("diarize", "talk.wav", "--gallery", "people.db", "--speakers", 2, "-o", "turns.rttm")
    actual = dict.fromkeys(turn.speaker for turn in sf.read_rttm("turns.rttm")["talk"])
    assert [*actual] == ["speaker_2", "unknown_speaker_2"]


@pytest.mark.parametrize(
    "command", ["diarize --gallery people.db", "find people.db Ann", "identify people.db"]
)
def test_missing_network_is_reported_once(command, turn_ends, run_cli, with_neural, monkeypatch):
    run_cli("enroll", "people.db", "Ann", "ann.wav")
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("nothing").absolute()))
    stderr = run_cli(*command.split(), "ann.wav", "bob.wav", status=1).err
    assert stderr.count("superfactor download") == 1
    assert "Left out" not in stderr
