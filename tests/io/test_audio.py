import csv
import io
import pickle
import shutil
import struct
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from signals import RATE, find_peak_frequency, generate_noise, read_samples, write_audio

from superfactor.data import Audio, Features, Manifest, Recording
from superfactor.errors import SuperfactorError
from superfactor.io.audio import (
    blocks,
    compute_content_hash,
    hashing,
    read_chunks,
    readers,
    require_files,
    to_recording,
)
from superfactor.io.audio.sources import BytesSource
from superfactor.io.audio.time_ranges import max_duration_seconds


def encode_audio(path, codec, signal, rate, **tags):
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(signal[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def decode_with_ffmpeg(path):
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("fltp")
        frames = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
    return np.hstack([frame.to_ndarray() for frame in frames])


def decode_mu_law(codes):
    codes = ~codes.astype(int) & 0xFF
    magnitude = (((codes & 15) << 3) + 132 << (codes >> 4 & 7)) - 132
    return np.where(codes & 128, -magnitude, magnitude) / 32768


def test_read_chunks_matches_reference_for_all_formats(formats):
    mu_law_samples = decode_mu_law(
        np.fromfile(formats / "public/desphere/ulaw_bitshift.ulaw", np.uint8)
    )[None]
    references = {
        "ulaw_shorten.sph": mu_law_samples,
        "ulaw_bitshift.ulaw": mu_law_samples,
        "qlpc_ar2_shorten.sph": decode_with_ffmpeg(formats / "public/desphere/qlpc_ar2.wav"),
        "qlpc_ar2_stereo_shorten.sph": decode_with_ffmpeg(
            formats / "public/desphere/qlpc_ar2_stereo.wav"
        ),
        "waveformatextensible-24bit-4byte-48kHz-stereo.wav": (
            np.array([[-96, 8_388_607], [23_052, -8_360_672]]) / 2**23
        ),
    }
    with (formats / "SOURCES.tsv").open() as stream:
        paths = [formats / row["file"] for row in csv.DictReader(stream, delimiter="\t")]
    paths = [path for path in paths if "htk" not in path.name and "no_audio" not in path.name]
    assert len(paths) >= 30
    for path in paths:
        expected = references[path.name] if path.name in references else decode_with_ffmpeg(path)
        for channel, expected_samples in enumerate(expected):
            actual = read_samples(path, str(channel))
            # Block codecs pad their last block, and decoders of IMA ADPCM round differently.
            assert 0 <= len(actual) - len(expected_samples) <= 320, path
            tolerance = 5e-3 if "adpcm" in path.name else 1e-6
            np.testing.assert_allclose(
                actual[: len(expected_samples)], expected_samples, atol=tolerance, err_msg=path
            )


@pytest.mark.parametrize("name", ["pipe_ffmpeg", "pipe_zero_sizes", "pipe_zero_data_size"])
def test_read_chunks_reads_piped_wav_from_stdin(formats, name, monkeypatch, caplog):
    content = io.BytesIO((formats / f"made/{name}.wav").read_bytes())
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=content, isatty=lambda: False))
    signal = read_samples(pickle.loads(pickle.dumps(to_recording("-"))))
    assert (len(signal), find_peak_frequency(signal)) == (8000, 440)
    assert not caplog.records


def test_read_chunks_rejects_empty_file(formats, tmp_path):
    (tmp_path / "nothing.wav").touch()
    header_only = formats / "public/tinytag/no_audio_data_uncompressed.wav"
    for path in (header_only, tmp_path / "nothing.wav"):
        with pytest.raises(SuperfactorError, match=f"{path.name} is empty"):
            read_samples(path)


def test_read_chunks_reads_htk_features(formats):
    path = formats / "public/kaldi/test.wav.fea_htk.1"
    expected = np.fromfile(path, ">f4", offset=12).reshape(142, 39)
    (whole,) = read_chunks(to_recording(path))
    (part,) = read_chunks(Recording("part", path, start=0.5, end=1.0))
    np.testing.assert_array_equal(whole.frames, expected)
    np.testing.assert_array_equal(part.frames, expected[50:100])


def test_read_chunks_reads_compressed_htk_features(tmp_path):
    scaling = np.array([[100, 10], [50, -20]], ">f4").tobytes()
    codes = np.array([[50, 40], [250, 0]], ">i2").tobytes()
    (tmp_path / "a.mfc").write_bytes(struct.pack(">IIHH", 6, 10**5, 4, 0o2006) + scaling + codes)
    (chunk,) = read_chunks(to_recording(tmp_path / "a.mfc"))
    np.testing.assert_allclose(chunk.frames, [[1, 2], [3, -2]])


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.m4a", "aac"), ("a.MP3", "mp3"), ("a.webm", "libopus"), ("a.opus", "libopus")],
)
def test_read_chunks_preserves_level_and_timing_of_lossy_formats(tmp_path, name, codec):
    time = np.arange(2 * 16000) / 16000
    tones = 0.3 * np.sin(2 * np.pi * np.where(time < 1, 440, 1000) * time)
    path = encode_audio(tmp_path / name, codec, tones, 16000)
    for start, hertz in [(0.2, 440), (1.2, 1000)]:
        (chunk,) = read_chunks(Recording("a", path, start=start, end=start + 0.5))
        assert len(chunk.samples) == chunk.rate // 2
        assert find_peak_frequency(chunk.samples, chunk.rate) == hertz
        assert chunk.samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


@pytest.mark.parametrize("name", ["talk.m4a", "talk.avi"])
def test_read_chunks_ignores_non_utf8_tag(tmp_path, name):
    path = encode_audio(tmp_path / name, "aac", generate_noise(), RATE, title="Jose")
    expected, (before, after) = read_samples(path), path.read_bytes().split(b"Jose")
    path.write_bytes(before + "José".encode("latin-1") + after)
    assert np.array_equal(read_samples(path), expected)


def test_read_chunks_seeks_to_late_segment(tmp_path):
    path = encode_audio(tmp_path / "a.m4a", "alac", generate_noise(70), RATE)
    np.testing.assert_allclose(
        read_samples(path, start=65, end=66), generate_noise(70)[520000:528000], atol=1e-4
    )


def test_read_chunks_reads_segment_of_unseekable_codec(tmp_path):
    path = write_audio(tmp_path / "a.wav", generate_noise(), subtype="GSM610")
    np.testing.assert_array_equal(
        read_samples(path, start=0.5, end=0.75), read_samples(path)[4000:6000]
    )


def test_read_chunks_detects_format_from_content(tmp_path):
    path = write_audio(tmp_path / "a.mp3", generate_noise(), format="FLAC")
    np.testing.assert_allclose(read_samples(path), generate_noise(), atol=1e-4)


def test_read_chunks_rejects_playlist(tmp_path):
    write_audio(tmp_path / "a.wav", generate_noise())
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.raises(SuperfactorError, match=r"list\.wav is not audio"):
        read_samples(tmp_path / "list.wav")


@given(st.integers(1, 20000), st.floats(0.05, 3))
def test_read_chunks_covers_recording_with_bounded_chunk_sizes(length, seconds):
    signal = generate_noise(3)[:length]
    arrays = [chunk.samples for chunk in read_chunks(to_recording((signal, RATE)), seconds)]
    size = round(seconds * RATE)
    np.testing.assert_array_equal(np.concatenate(arrays), signal)
    assert all(min(size / 2, length) <= len(array) <= 1.5 * size for array in arrays)


def test_read_chunks_uses_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", RATE)
    monkeypatch.setattr(readers, "MAX_BUFFERED_VALUES", 2 * RATE)
    recording = to_recording(write_audio(tmp_path / "long.wav", generate_noise(200)))
    tracemalloc.start()
    total = sum(len(chunk.samples) for chunk in read_chunks(recording, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 200 * RATE
    assert peak < 4 * total / 5


@pytest.mark.parametrize(
    "input_samples",
    [
        np.array([0, 16384, -32768], np.int16),
        np.array([0, 2**30, -(2**31)], np.int32),
        np.array([128, 192, 0], np.uint8),
        np.array([[0, 0.5, -1]] * 2),
        [0, 16384, -32768],
    ],
)
def test_read_chunks_normalizes_any_dtype(input_samples):
    actual = read_samples((input_samples, RATE))
    assert (actual.dtype, actual.tolist()) == (np.float32, [0, 0.5, -1])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((np.array([0, np.nan]), RATE), "NaN"),
        ((np.zeros((2, 2, 2)), RATE), "shape"),
        ((np.zeros(0), RATE), "empty"),
        ((generate_noise(), 0), "sample rate"),
        (Features(np.full((3, 2), np.inf)), "NaN"),
        ((generate_noise(), float("nan")), "sample rate"),
        (b"", "empty"),
        (b"not audio" * 99, "not audio in a known format"),
        ("absent.wav", "absent.wav does not exist"),
        (Recording("a", Audio(generate_noise(), RATE), start=2), "no audio from 2 s"),
        (Recording("a", Audio(generate_noise(), RATE), start=0.5, end=0.2), "an end after it"),
        (Recording("a"), "has no audio"),
    ],
)
def test_read_chunks_rejects_invalid_input(value, message):
    with pytest.raises(SuperfactorError, match=message):
        read_samples(value)


@pytest.mark.parametrize(
    "value",
    [
        None,
        3,
        generate_noise(),
        [generate_noise(), RATE],
        (generate_noise(), "8k"),
        (generate_noise(), None),
        (RATE, generate_noise()),
        {},
    ],
)
def test_to_recording_rejects_wrong_type(value):
    with pytest.raises(TypeError, match=r"Give a path, .*with their rate"):
        to_recording(value)


def test_to_recording_accepts_bytes_and_file_objects(tmp_path):
    path = write_audio(tmp_path / "a.flac", generate_noise())
    content = path.read_bytes()
    with path.open("rb") as file:
        for value in (content, bytearray(content), memoryview(content), io.BytesIO(content), file):
            recording = to_recording(value)
            assert compute_content_hash(recording) == compute_content_hash(to_recording(path))
            np.testing.assert_array_equal(read_samples(recording), read_samples(path))
        assert (recording.id, file.closed) == (str(path), False)
    with path.open() as text:
        for unreadable in (text, file, io.StringIO("a")):
            with pytest.raises(TypeError, match="mode 'rb'"):
                to_recording(unreadable)


def test_to_recording_offsets_times_by_segment_start():
    segment = to_recording((generate_noise(4), RATE), start=1, end=3)
    np.testing.assert_array_equal(read_samples(segment), generate_noise(4)[8000:24000])
    np.testing.assert_array_equal(
        read_samples(to_recording(segment, end=0.5)), generate_noise(4)[8000:12000]
    )
    inner = to_recording(segment, start=1.5, end=9)
    np.testing.assert_array_equal(read_samples(inner), generate_noise(4)[20000:24000])
    for times, message in [({"start": 2}, "no audio from 2 s"), ({"start": -1}, "0 or more")]:
        with pytest.raises(SuperfactorError, match=message):
            to_recording(segment, **times)
    with pytest.raises(TypeError, match="numbers of seconds"):
        to_recording(segment, end="1:00")


def test_read_chunks_rejects_excessive_declared_duration(tmp_path):
    content = bytearray(write_audio(tmp_path / "a.flac", generate_noise()).read_bytes())
    content[22:26] = b"\xff" * 4
    with pytest.raises(SuperfactorError, match="24 hours"):
        read_samples(Recording("a", BytesSource(bytes(content))))


def test_read_chunks_warns_if_end_exceeds_duration(caplog):
    assert len(read_samples((generate_noise(), RATE), end=2)) == RATE
    assert "its audio ends at 1.00 s" in caplog.text


@pytest.mark.parametrize("format", ["WAV", "FLAC", "NIST", "OGG"])
@given(offset=st.integers(0, 120), byte=st.integers(0, 255), length=st.integers(1, 4000))
def test_read_chunks_decodes_or_rejects_corrupt_file(format, offset, byte, length):
    content = bytearray(write_audio(io.BytesIO(), generate_noise(0.1), format=format).getvalue())
    content[offset] = byte
    try:
        assert np.isfinite(
            read_samples(Recording("damaged", BytesSource(bytes(content[:length]))))
        ).all()
    except SuperfactorError as error:
        assert "damaged" in str(error)


def test_content_hash_depends_on_content_channel_and_time_range(tmp_path):
    original = to_recording(write_audio(tmp_path / "one.wav", generate_noise()))
    copy = to_recording(shutil.copy(original.source, tmp_path / "copy.wav"))
    piped = Recording("piped", BytesSource(original.source.read_bytes()), start=0)
    assert (
        compute_content_hash(original) == compute_content_hash(copy) == compute_content_hash(piped)
    )
    variants = [
        original,
        replace(original, channel=1),
        replace(original, start=0.5),
        replace(original, end=0.5),
    ]
    before = {compute_content_hash(variant) for variant in variants}
    write_audio(original.source, generate_noise(2))
    assert len(before | {compute_content_hash(variant) for variant in variants}) == 8


def test_content_hash_reads_file_once_for_all_segments(tmp_path, monkeypatch):
    path, hashed = write_audio(tmp_path / "a.wav", generate_noise()), []
    monkeypatch.setattr(hashing, "_hash_file", lambda file: hashed.append(file) or "")
    assert (
        len({compute_content_hash(Recording("a", path, end=end)) for end in (0.1, 0.2, 0.3)}) == 3
    )
    assert hashed == [path]


def test_require_files_lists_all_missing_files(tmp_path):
    files = [
        tmp_path / "one.wav",
        write_audio(tmp_path / "here.wav", generate_noise()),
        tmp_path / "two.wav",
    ]
    with pytest.raises(SuperfactorError, match=r"one\.wav', '\S*two\.wav'\."):
        require_files(Manifest([Recording(file.name, file) for file in files]))


def test_read_chunks_avoids_slow_imports_for_wav(tmp_path):
    program = (
        "import sys; from superfactor.io.audio import to_recording, read_chunks;"
        "list(read_chunks(to_recording(sys.argv[1])));"
        "print(sorted({'av', 'desphere', 'polars', 'scipy'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", program, write_audio(tmp_path / "a.wav", generate_noise())]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_read_chunks_reads_headerless_bytes_by_name(formats):
    path = formats / "public/desphere/ulaw_bitshift.ulaw"
    upload = Recording("call.ULAW", BytesSource(path.read_bytes()))
    np.testing.assert_array_equal(read_samples(upload), read_samples(path))


def test_read_chunks_applies_duration_limit_of_context(tmp_path):
    path = encode_audio(tmp_path / "a.mp3", "mp3", generate_noise(40), RATE)
    with max_duration_seconds.set(36), pytest.raises(SuperfactorError, match=r"of 0\.01 hours"):
        read_samples(path)
