"""Concatenated, truncated and damaged files: all decodable audio is read, and losses are logged."""

import io

import av
import numpy as np
import pytest
import soundfile

from superfactor.io.audio import blocks, read_chunks, readers, to_recording

#: Containers and codecs. libsndfile writes those in capitals.
FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "float wav": ("WAV", "FLOAT"),
    "adpcm wav": ("WAV", "IMA_ADPCM"),
    "rf64": ("RF64", "PCM_16"),
    "w64": ("W64", "PCM_16"),
    "aiff": ("AIFF", "PCM_16"),
    "au": ("AU", "PCM_16"),
    "sphere": ("NIST", "PCM_16"),
    "caf": ("CAF", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("mp3", "mp3"),
    "aac": ("adts", "aac"),
    "m4a": ("ipod", "aac"),
    "webm": ("webm", "libopus"),
}


def encode_tone(kind, seconds, hertz=440, rate=16000, channels=1):
    """Return an encoded tone in faint noise, with a channel for each frequency in `hertz`."""
    time = np.arange(seconds * rate)[:, None] / rate
    signal = 0.3 * np.sin(2 * np.pi * np.array(hertz) * time)
    signal = (signal + np.random.default_rng(0).normal(0, 0.01, time.shape)).repeat(channels, 1)
    (container, codec), file = FORMATS[kind], io.BytesIO()
    if container.isupper():
        soundfile.write(file, signal, rate, codec, format=container)
        return file.getvalue()
    layout = ["mono", "stereo"][signal.shape[1] - 1]
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(signal.reshape(1, -1).astype("f4"), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def decode_audio(value, **time_range):
    (chunk,) = read_chunks(to_recording(value, **time_range))
    return chunk


def get_duration(chunk):
    return len(chunk.samples) / chunk.rate


def measure_final_pitch(chunk):
    return np.abs(np.fft.rfft(chunk.samples[-chunk.rate :])).argmax()


@pytest.mark.parametrize(
    ("name", "seconds", "warning"),
    [
        ("chained.ogg", 12.0, None),
        ("stale-header.wav", 22.3, "has an unfinished header"),
        ("joined.mp3", 10.1, None),
        ("zeros-at-end.mp3", 22.3, None),
        ("rate-change.mp3", 10.2, None),
        ("layout-change.aac", 10.2, None),
        ("cut.aac", 3.4, "is damaged or cut short"),
        ("cut.ogg", 3.0, "is cut short"),
    ],
)
def test_decoder_reads_full_duration_of_irregular_files(
    shared_directory, caplog, name, seconds, warning
):
    assert get_duration(decode_audio(shared_directory / "cases/audio" / name)) == pytest.approx(
        seconds, abs=0.06
    )
    assert [f"{name} {warning}" in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize("kind", sorted(FORMATS.keys() - {"sphere", "w64"}))
@pytest.mark.parametrize("tail", [b"", bytes(4096), b"TAG" + b"a title".ljust(125)], ids=len)
def test_decoder_ignores_trailing_padding_and_tags(kind, tail, caplog):
    expected = decode_audio(encode_tone(kind, 2)).samples
    actual = decode_audio(encode_tone(kind, 2) + tail).samples
    np.testing.assert_array_equal(actual[: len(expected)], expected)
    assert len(actual) - len(expected) < 1200  # After zeros, an MP3 keeps its encoder's padding.
    assert not caplog.messages


@pytest.mark.parametrize("kind", sorted(FORMATS))
@pytest.mark.parametrize("overrides", [{}, {"rate": 48000, "channels": 2}], ids=["same", "changed"])
def test_decoder_reads_concatenated_files(kind, overrides, caplog, tmp_path):
    (tmp_path / "joined").write_bytes(
        encode_tone(kind, 2) + encode_tone(kind, 3, 1000, **overrides)
    )
    whole = decode_audio(tmp_path / "joined")
    assert (get_duration(whole), measure_final_pitch(whole)) == (pytest.approx(5, abs=0.25), 1000)
    part = decode_audio(tmp_path / "joined", start=1.5, end=3)
    # After a seek, Opus converges on the same samples.
    expected = whole.samples[3 * whole.rate // 2 : 3 * whole.rate]
    np.testing.assert_allclose(part.samples, expected, atol=1e-3 * (kind == "opus"), rtol=0)
    assert not caplog.messages


def test_decoder_handles_codec_change_and_corrupt_link_in_ogg_chain(caplog):
    chain = encode_tone("opus", 2) + b"OggS\0\2" + b"\1" * 900 + encode_tone("vorbis", 3, 1000)
    assert get_duration(decode_audio(chain)) == 5
    assert "do not decode, and are left out" in caplog.text


def test_decoder_warns_if_channel_change_mixes_signals(caplog):
    assert (
        get_duration(decode_audio(encode_tone("flac", 1) + encode_tone("flac", 1, [440, 1000])))
        == 2
    )
    assert "different signals are mixed" in caplog.text


@pytest.mark.parametrize("kind", sorted(FORMATS.keys() - {"m4a"}))
def test_decoder_reads_truncated_file_with_warning(kind, caplog):
    content = encode_tone(kind, 12)
    expected, actual = decode_audio(content), decode_audio(content[: len(content) * 3 // 4])
    assert 7 < get_duration(actual) < 9.1
    count = 7 * actual.rate
    np.testing.assert_array_equal(actual.samples[:count], expected.samples[:count])
    (message,) = caplog.messages
    assert "cut short" in message


@pytest.mark.parametrize("kind", ["flac", "vorbis", "opus", "mp3", "aac", "m4a", "webm"])
def test_decoder_resumes_after_corrupt_bytes(kind, caplog, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 64000)
    monkeypatch.setattr(readers, "MAX_BUFFERED_VALUES", 64000)
    content = bytearray(encode_tone(kind, 30, channels=2))
    content[len(content) // 2 : len(content) // 2 + 2000] = b"\x55" * 2000
    actual = decode_audio(content)
    assert 24 < get_duration(actual) < 30.1
    assert measure_final_pitch(actual) == 440
    (message,) = caplog.messages
    assert "is damaged" in message


@pytest.mark.parametrize("kind", ["wav", "float wav", "aiff"])
@pytest.mark.parametrize("stale_total", [False, True])
def test_decoder_reads_past_stale_header_length(kind, stale_total, caplog):
    content = bytearray(encode_tone(kind, 3, channels=2))
    expected = decode_audio(content).samples
    chunk_id, order = (b"SSND", "big") if kind == "aiff" else (b"data", "little")
    offset = content.index(chunk_id)
    content[offset + 4 : offset + 8] = (8000).to_bytes(4, order)
    if stale_total:
        content[4:8] = (offset + 8000).to_bytes(4, order)
    np.testing.assert_array_equal(decode_audio(content).samples, expected)
    (message,) = caplog.messages
    assert "unfinished header" in message


@pytest.mark.parametrize("kind", ["sphere", "w64"])
def test_decoder_warns_of_samples_past_declared_end(kind, caplog):
    assert get_duration(decode_audio(encode_tone(kind, 2) + encode_tone(kind, 2)[-32000:])) == 3
    assert "the 32,000 bytes past it are used too" in caplog.text


def test_decoder_ignores_trailing_riff_chunk(caplog):
    content = encode_tone("wav", 1) + b"LIST" + (4000).to_bytes(4, "little") + b"INFO" * 1000
    assert (get_duration(decode_audio(content)), caplog.messages) == (1, [])
