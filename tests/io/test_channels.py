"""Channel selection, and detection of channels that carry the same speech."""

import numpy as np
import pytest
from signals import RATE, find_peak_frequency, generate_noise, read_samples, write_audio

from superfactor.data import Features
from superfactor.errors import InvalidArgumentError, MultipleChannelsError
from superfactor.features.speech import detect_speech
from superfactor.io.audio import blocks, open_channels, read_chunks, readers, to_recording
from superfactor.io.audio.channels import format_channel, parse_channel, split_channel_suffix


def find_channels(*signals):
    recording = to_recording((np.column_stack(signals), RATE))
    return [channel.recording.channel for channel in open_channels(recording, split=True)]


def pad_signal(signal, start, seconds=30):
    """Return `seconds` of silence with `signal` from `start` on."""
    return np.pad(signal, (int(start * RATE), seconds * RATE))[: seconds * RATE]


def test_read_chunks_selects_channel(formats):
    call = formats / "made/two_channel_ulaw.sph"
    assert find_peak_frequency(read_samples(f"{call}:A")) == 440
    assert find_peak_frequency(read_samples(f"{call}:b", "A")) == 1000
    assert find_peak_frequency(read_samples(call, "B")) == 1000
    with pytest.raises(InvalidArgumentError, match="no channel C"):
        read_samples(call, "C")


@pytest.mark.parametrize("name", ["A", "H", "8", "12", "track1", "track12"])
def test_channel_name_round_trips(name):
    assert format_channel(parse_channel(name)) == name
    assert split_channel_suffix(f"film.mkv:{name}") == ("film.mkv", parse_channel(name))


@pytest.mark.parametrize("name", ["call:12", "call.sph:1", "feats.ark:17", "a.mkv:track0"])
def test_split_channel_suffix_keeps_other_suffixes(name):
    assert split_channel_suffix(name) == (name, None)


def test_read_chunks_needs_no_channel_for_dithered_silence(formats):
    assert abs(read_samples(formats / "public/tinytag/alac_silence.m4a")).max() < 1e-4


@pytest.mark.parametrize(
    ("second_channel", "scale"),
    [
        (generate_noise(), 1),
        (0.5 * generate_noise(), 0.75),
        (-generate_noise(), 1),
        (np.zeros(RATE), 1),
        (np.full(RATE, 0.2), 1),
        (0.005 * generate_noise(seed=1), 1),
    ],
    ids=["copy", "quieter", "inverted", "dead", "offset", "hiss"],
)
def test_read_chunks_downmixes_channels_with_same_signal(second_channel, scale):
    actual = read_samples((np.column_stack([generate_noise(), second_channel]), RATE))
    np.testing.assert_allclose(actual, scale * generate_noise(), atol=1e-6)


@pytest.mark.parametrize("leak", [0, 0.1, 0.3])
@pytest.mark.parametrize("second_start", [0, 12])
def test_open_channels_splits_call_despite_crosstalk(speech, leak, second_start):
    first, second = pad_signal(speech[0], 0), pad_signal(speech[1], second_start)
    assert find_channels(first + leak * second, 0 * first, second + leak * first) == [0, 2]


@pytest.mark.parametrize("leak", [0, 0.01, 0.1])
@pytest.mark.parametrize("gain", [0.2, 0.01])
def test_open_channels_finds_brief_or_quiet_speech(speech, gain, leak):
    first = pad_signal(speech[0], 0)
    assert find_channels(first, gain * pad_signal(speech[1][: 2 * RATE], 24) + leak * first) == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    "make_second",
    [
        lambda first: 0.001 * generate_noise(30),
        lambda first: generate_noise(30),
        lambda first: 0.005 * np.sin(np.arange(30 * RATE) * 2 * np.pi * 50 / RATE),
        lambda first: 0.5 * (np.arange(30 * RATE) % 2400 < 16) * generate_noise(30),
        lambda first: 0.9 * np.roll(first, 7),
        lambda first: 0.1 * np.roll(first, 3800),
    ],
    ids=["hiss", "loud noise", "hum", "clicks", "spaced microphone", "echo"],
)
def test_read_chunks_ignores_channel_without_own_speech(speech, make_second):
    first = pad_signal(speech[0], 0)
    actual = read_samples((np.column_stack([make_second(first), first]), RATE))
    np.testing.assert_array_equal(actual, first)


@pytest.mark.parametrize("speech_start", [0, 15])
@pytest.mark.parametrize("right_gain", [1, 0.4])
def test_open_channels_counts_speech_with_stereo_music_once(
    speech, music, speech_start, right_gain
):
    voice = pad_signal(speech[0], speech_start)
    left, right = (pad_signal(signal, 0) for signal in music)
    assert find_channels(voice + left, right_gain * voice + right) == [None]


def test_open_channels_returns_one_channel_without_speech(music):
    assert find_channels(*music) == find_channels(*np.zeros((2, RATE))) == [None]
    (channel,) = open_channels(to_recording(Features(np.ones((3, 2)))), split=True)
    assert next(channel.read_chunks()).frames.shape == (3, 2)


@pytest.mark.parametrize("name", ["surround.ac3", "stereo-intro.opus"])
def test_read_chunks_reads_speech_of_film(shared_directory, name):
    recording = to_recording(shared_directory / "cases/containers" / name)
    assert sum(detect_speech(chunk).seconds for chunk in read_chunks(recording)) > 5


def test_read_chunks_averages_channels_for_mix():
    actual = read_samples(
        (np.column_stack([generate_noise(), generate_noise(seed=1)]), RATE), "mix"
    )
    np.testing.assert_allclose(actual, (generate_noise() + generate_noise(seed=1)) / 2, atol=1e-7)


@pytest.mark.parametrize(("max_values", "is_decoded_once"), [(60 * RATE, True), (RATE, False)])
def test_open_channels_decodes_call_once_if_it_fits(
    speech, tmp_path, monkeypatch, max_values, is_decoded_once
):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", RATE)
    monkeypatch.setattr(readers, "MAX_BUFFERED_VALUES", max_values)
    calls, decode_file = [], readers.decode_file
    monkeypatch.setattr(
        readers, "decode_file", lambda *arguments: calls.append(1) or decode_file(*arguments)
    )
    sides = np.column_stack([pad_signal(speech[0], 0), pad_signal(speech[1], 22)])
    recording = to_recording(write_audio(tmp_path / "call.wav", sides, subtype="FLOAT"))
    channels = open_channels(recording, split=True)
    for channel, expected in zip(channels * 2, [*sides.T] * 2, strict=True):
        np.testing.assert_array_equal(next(channel.read_chunks()).samples, expected)
    assert (len(calls) == 1) == is_decoded_once
    with pytest.raises(MultipleChannelsError, match=r"write \S*call\.wav:A or \S*call\.wav:B"):
        open_channels(recording, split=False)
