"""Acoustic fingerprints of copies, and of recordings that are only similar."""

from itertools import permutations

import numpy as np
import pytest
from speakers import synthesize_wideband

from superfactor import Audio, read_manifest
from superfactor.augmentation.codecs import transcode_audio
from superfactor.features import detect_speech, resample_audio
from superfactor.features.acoustic_fingerprint import (
    compute_acoustic_fingerprint,
    count_bit_errors,
    find_shifts,
    is_copy,
)
from superfactor.io.audio import read_chunks

TRANSFORMS = {
    "quieter": lambda audio: Audio(np.round(audio.samples * 2000) / 32768, audio.rate),
    "44.1 kHz": lambda audio: resample_audio(audio, 44100),
    "8 kHz": lambda audio: resample_audio(audio, 8000),
    "MP3": lambda audio: transcode_audio(audio, "libmp3lame", 22050, 32),
    "AAC": lambda audio: transcode_audio(audio, "aac", 16000, 32),
    "half a frame late": lambda audio: Audio(np.pad(audio.samples, (8080, 0)), audio.rate),
}


def fingerprint_audio(audio):
    return compute_acoustic_fingerprint(detect_speech(audio))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_is_copy_matches_transformed_audio_symmetrically(read_speech, transform):
    for audio in read_speech[::2]:
        original, copy = fingerprint_audio(audio), fingerprint_audio(TRANSFORMS[transform](audio))
        assert is_copy(original, copy)
        assert is_copy(copy, original)


def test_is_copy_matches_excerpt_in_one_direction_only(read_speech):
    audio = max(read_speech, key=lambda recording: len(recording.samples))
    whole, excerpt = (
        fingerprint_audio(audio),
        fingerprint_audio(Audio(audio.samples[32000:80000], audio.rate)),
    )
    assert find_shifts(excerpt, whole)[0] == 200
    assert is_copy(excerpt, whole)
    assert not is_copy(whole, excerpt)


@pytest.mark.parametrize("corpus_name", ["read", "emotion", "effort"])
def test_is_copy_rejects_same_speaker_and_text(shared_directory, corpus_name):
    recordings = read_manifest(
        shared_directory / "speech" / corpus_name / "recordings.tsv"
    ).recordings[:16]
    codes = [fingerprint_audio(next(read_chunks(recording))) for recording in recordings]
    assert not any(is_copy(*pair) for pair in permutations(codes, 2))


def test_is_copy_rejects_short_utterances_of_one_speaker():
    codes = [
        fingerprint_audio(recording.source)
        for recording in synthesize_wideband(1, 1, 20, seconds=1)
    ]
    assert not any(is_copy(*pair) for pair in permutations(codes, 2))
    assert all(is_copy(code, code) for code in codes)


@pytest.mark.parametrize("shift", [-40, -3, 0, 7, 60])
def test_count_bit_errors_compares_only_speech_frames(shift):
    rng = np.random.default_rng(0)
    query, reference = (rng.integers(1 << 24, size=n) * (rng.random(n) < 0.7) for n in (30, 50))
    expected = {
        row: f"{code ^ reference[row + shift]:b}".count("1")
        for row, code in enumerate(query)
        if 0 <= row + shift < len(reference) and code and reference[row + shift]
    }
    assert dict(zip(*count_bit_errors(query, reference, shift), strict=True)) == expected
