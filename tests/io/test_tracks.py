"""Files with several audio tracks: all speech is read once, and any track can be selected."""

import numpy as np
import pytest
from muxing import write_container
from signals import RATE, read_samples

from superfactor.errors import InvalidArgumentError
from superfactor.io.audio import open_channels, read_range, to_recording


def find_channels(path, channel=None, **time_range):
    channels = open_channels(to_recording(path, channel, **time_range), split=True)
    return [channel.recording.channel for channel in channels]


@pytest.fixture(scope="module")
def three_tracks(speech, tmp_path_factory):
    """A silent stereo track, the first speaker for 5 s, and the second as the default."""
    signals = [np.zeros((RATE, 2)), speech[0][: 5 * RATE], speech[1]]
    path = tmp_path_factory.mktemp("tracks") / "film.mkv"
    return write_container(path, [("flac", signal) for signal in signals], RATE, default=2)


def test_open_channels_numbers_channels_through_tracks(three_tracks, speech, caplog):
    channels = open_channels(to_recording(three_tracks), split=True)
    assert [channel.recording.channel for channel in channels] == [2, 3]
    for channel, expected in zip(channels, (speech[0][: 5 * RATE], speech[1]), strict=True):
        np.testing.assert_allclose(next(channel.read_chunks()).samples, expected, atol=1e-4)
        np.testing.assert_allclose(read_samples(channel.recording), expected, atol=1e-4)
    assert find_channels(three_tracks, start=6) == [None]
    assert not caplog.messages


def test_read_chunks_uses_default_track_and_names_others(three_tracks, speech, caplog):
    np.testing.assert_allclose(read_samples(three_tracks), speech[1], atol=1e-4)
    (message,) = caplog.messages
    assert "The default, track3, is used, and not track1 or track2" in message


def test_read_chunks_selects_track(three_tracks, speech, caplog):
    expected = speech[0][: 5 * RATE]
    np.testing.assert_allclose(read_samples(f"{three_tracks}:track2"), expected, atol=1e-4)
    part = read_range(three_tracks, 1, 2, channel="track2")
    np.testing.assert_allclose(part.samples, expected[RATE : 2 * RATE], atol=1e-4)
    assert find_channels(three_tracks, "Track 2") == [2]
    assert not caplog.messages
    for channel, message in ("track4", "no track4: it has 3"), ("E", "no channel E: it has 4"):
        with pytest.raises(InvalidArgumentError, match=message):
            read_samples(three_tracks, channel)


@pytest.mark.parametrize("default", [0, 1])
@pytest.mark.parametrize("gain", [1, 0.2])
def test_open_channels_counts_downmix_once(speech, music, tmp_path, default, gain):
    voice = speech[0]
    left, right = (0.3 * signal[: len(voice)] for signal in music)
    surround = np.column_stack([left, right, voice, 0 * voice, 0.3 * left, 0.3 * right])
    downmix = gain * np.column_stack([left + voice, right + voice])
    tracks = [("flac", surround), ("libopus", downmix)]
    path = write_container(tmp_path / "film.mkv", tracks, RATE, default=default)
    assert len(find_channels(path)) == 1


@pytest.mark.parametrize(
    ("extension", "codec"), [("ogg", "libopus"), ("ts", "aac"), ("mov", "aac")]
)
def test_open_channels_finds_tracks_of_container(speech, tmp_path, extension, codec):
    tracks = [
        (codec, speech[0]),
        (codec, speech[1]),
        ("libopus" if codec == "libopus" else "mp3", speech[0]),
    ]
    assert find_channels(write_container(tmp_path / f"a.{extension}", tracks, RATE)) == [0, 1]


@pytest.mark.parametrize("name", ["two-tracks.mkv", "default-second-track.mp4"])
def test_open_channels_finds_both_speakers(shared_directory, name):
    assert find_channels(shared_directory / "cases/containers" / name) == [0, 1]
