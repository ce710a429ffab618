"""Times are those of a player, whatever the container's timestamps and wherever reading starts."""

import threading

import numpy as np
import pytest
import soundfile
from muxing import write_container

from superfactor.cancellation import cancel_on
from superfactor.errors import CancelledError, LimitExceededError, UnreadableAudioError
from superfactor.io.audio import (
    blocks,
    ffmpeg,
    probe_recording,
    read_chunks,
    read_range,
    to_recording,
)
from superfactor.io.audio.timeline import TimedFrame, compute_offsets

RATE = 16000
CODECS = {
    "mkv": "aac",
    "webm": "libopus",
    "mp4": "aac",
    "ts": "mp2",
    "mpg": "mp2",
    "flv": "aac",
    "ogg": "libopus",
    "mp3": "mp3",
    "aac": "aac",
    "wma": "wmav2",
    "caf": "alac",
    "wv": "wavpack",
    "flac": "flac",
    "wav": "pcm_s16le",
}


def make_beeps(seconds, *times):
    """Return faint noise with 50 ms of a tone at each of `times`."""
    samples = np.random.default_rng(0).normal(0, 0.003, seconds * RATE)
    for time in times:
        samples[round(time * RATE) :][:800] = 0.5 * np.sin(np.arange(800) * 0.4)
    return samples


def find_beeps(audio, start=0):
    loud = np.flatnonzero(abs(audio.samples) > 0.2) / audio.rate
    return (start + loud[np.diff(loud, prepend=-1) > 0.3]).tolist()


def write_beeps(directory, extension, seconds, times, **options):
    track = CODECS[extension], make_beeps(seconds, *times)
    return write_container(directory / f"beeps.{extension}", [track], RATE, **options)


def read_all(path):
    (chunk,) = read_chunks(to_recording(path))
    return chunk


def assert_beeps_at(path, expected, tolerance=0.004):
    """Check the times in the whole file, and in a range around each beep."""
    assert find_beeps(read_all(path)) == pytest.approx(expected, abs=tolerance)
    for time in expected:
        actual = find_beeps(read_range(path, time - 0.4, time + 0.4), time - 0.4)
        assert actual == pytest.approx([time], abs=tolerance)


@pytest.mark.parametrize("extension", ["mkv", "mp4", "ts"])
def test_decoder_delays_audio_that_starts_after_video(tmp_path, extension):
    path = write_beeps(
        tmp_path, extension, 16, [1, 15], retime=lambda time: time + 60, video_start=0
    )
    assert_beeps_at(path, [61, 75])
    assert not read_range(path, 20, 21).samples.any()


@pytest.mark.parametrize("extension", ["mkv", "ts"])
def test_decoder_counts_from_first_timestamp(tmp_path, extension):
    path = write_beeps(
        tmp_path, extension, 16, [1, 15], retime=lambda time: time + 5002, video_start=5000
    )
    assert_beeps_at(path, [3, 17])


@pytest.mark.parametrize("extension", ["mkv", "webm", "mp4", "ts", "ogg"])
def test_decoder_fills_timestamp_gap_with_silence(tmp_path, extension, caplog, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2 * RATE)
    path = write_beeps(
        tmp_path, extension, 16, [1, 5, 15], retime=lambda time: time + 50 * (time > 3)
    )
    first = find_beeps(read_all(path))[0]
    assert first == pytest.approx(1, abs=0.031)
    assert_beeps_at(path, [first, first + 54, first + 64])
    assert "skip 50.00 s in all" in caplog.messages[0]
    assert not read_range(path, 30, 31).samples.any()


@pytest.mark.parametrize("gap", [0.2, 0.004, -0.004])
def test_decoder_accumulates_small_gaps_and_overlaps(tmp_path, gap):
    path = write_beeps(
        tmp_path, "webm", 30, [5.5, 29.5], retime=lambda time: time + gap * int(time)
    )
    assert_beeps_at(path, [5.5 + 5 * gap, 29.5 + 29 * gap], 0.02)


def test_decoder_ignores_timestamp_jitter(tmp_path, caplog):
    expected = read_all(write_beeps(tmp_path, "webm", 20, [1, 19])).samples
    # Packets arrive late, in bursts of five.
    path = write_beeps(
        tmp_path, "webm", 20, [1, 19], retime=lambda time: time - max(time, 0) % 0.1 * 0.9
    )
    np.testing.assert_array_equal(read_all(path).samples[: 19 * 48000], expected[: 19 * 48000])
    assert not caplog.messages


@pytest.mark.parametrize("extension", ["ts", "webm", "ogg"])
def test_decoder_continues_after_timestamps_restart(tmp_path, extension):
    first = write_beeps(tmp_path, extension, 20, [15])
    seconds, (time,) = len((audio := read_all(first)).samples) / audio.rate, find_beeps(audio)
    first.write_bytes(first.read_bytes() * 3)
    assert_beeps_at(first, [time, seconds + time, 2 * seconds + time])


def test_decoder_rejects_absurd_gap(tmp_path):
    path = write_beeps(tmp_path, "webm", 4, [1], retime=lambda time: time + 1e7 * (time > 2))
    with pytest.raises(LimitExceededError, match="24 hours"):
        read_all(path)


@pytest.mark.parametrize(
    "timestamps",
    [[0.0] * 200, [None] * 200, [9e9 if index == 70 else index / 50 for index in range(200)]],
    ids=["stalled", "missing", "outlier"],
)
def test_compute_offsets_ignores_meaningless_timestamps(timestamps):
    offsets = [offset for offset, _ in compute_offsets(TimedFrame(t, 0.02, 0) for t in timestamps)]
    assert np.ptp(offsets[:150]) < 1e-9


@pytest.mark.parametrize("extension", sorted(CODECS))
def test_read_range_equals_slice_of_whole_file(tmp_path, extension, monkeypatch, caplog):
    samples = 0.3 * np.sin(np.arange(40 * RATE) ** 1.3 / 300)
    path = tmp_path / f"chirp.{extension}"
    write_container(path, [(CODECS[extension], samples)], RATE)
    whole, packets = read_all(path), []
    monkeypatch.setattr(ffmpeg, "TimedFrame", lambda *values: packets.append(values[1]) or values)
    part = read_range(path, 35.25, 36.5)
    expected = whole.samples[round(35.25 * whole.rate) : round(36.5 * whole.rate)]
    np.testing.assert_allclose(part.samples, expected, atol=0.01)
    assert sum(packets) < 20
    with pytest.raises(UnreadableAudioError, match="no audio from 500 s"):
        read_range(path, 500, 501)
    assert not caplog.messages


def test_read_range_is_exact_in_variable_rate_mp3(tmp_path):
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 0.1, 120 * RATE) * (np.arange(120 * RATE) > 80 * RATE)
    soundfile.write(
        path := tmp_path / "a.mp3", samples, RATE, bitrate_mode="VARIABLE", compression_level=0.2
    )
    expected = read_all(path).samples[100 * RATE : 101 * RATE]
    np.testing.assert_allclose(read_range(path, 100, 101).samples, expected, atol=1e-6)
    assert np.corrcoef(expected, samples[100 * RATE : 101 * RATE])[0, 1] > 0.8


@pytest.mark.parametrize("name", ["delayed-audio.mkv", "timestamp-gap.webm"])
def test_decoder_keeps_pauses_of_reference_turns(shared_directory, name):
    path = shared_directory / "cases/containers" / name
    rows = [line.split() for line in path.with_suffix(".rttm").read_text().splitlines()]
    for onset in (float(row[3]) for row in rows):
        before, after = (read_range(path, onset + s, onset + s + 0.3).samples for s in (-0.35, 0.5))
        assert before.std() < 0.1 * after.std()


@pytest.mark.parametrize("extension", ["flac", "mp3"])
def test_read_chunks_stops_when_cancelled(tmp_path, extension):
    chunks = read_chunks(to_recording(write_beeps(tmp_path, extension, 10, [1])), 1)
    with cancel_on(stop := threading.Event()):
        next(chunks)
        stop.set()
        with pytest.raises(CancelledError):
            next(chunks)


def test_probe_recording_rejects_only_unreadable_files(tmp_path, caplog):
    path = write_beeps(tmp_path, "mp3", 10, [1])
    path.write_bytes(path.read_bytes()[:9000])
    probe_recording(to_recording(path))
    with pytest.raises(UnreadableAudioError, match="no audio from 30 s"):
        probe_recording(to_recording(path, start=30))
    path.write_text("not audio" * 100)
    with pytest.raises(UnreadableAudioError, match="not audio in a known format"):
        probe_recording(to_recording(path))
    assert not caplog.messages
