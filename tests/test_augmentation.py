"""Tests of each augmentation effect on a synthetic signal."""

from typing import get_args

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, welch
from speakers import synthesize_wideband

from superfactor import Audio, SuperfactorError
from superfactor.augmentation import codecs, effects, filters, synthetic, vocoder
from superfactor.augmentation.sounds import Sounds
from superfactor.features import resample_audio

RATE = 16000
NOISE = Audio(0.1 * np.random.default_rng(0).standard_normal(2 * RATE, np.float32), RATE)
TIMES = np.arange(2 * RATE) / RATE
TONE = Audio(np.float32(0.1 * np.sin(2 * np.pi * 1000 * TIMES)), RATE)
SEEDS = range(4)


def generate_vowel(pitch=125):
    hertz = pitch * np.arange(1, 60)
    amplitudes = 0.02 + np.exp(-(((hertz - 1000) / 400) ** 2))
    return Audio(np.float32(0.05 * amplitudes @ np.cos(2 * np.pi * np.outer(hertz, TIMES))), RATE)


def apply_effect(audio, effect, shared_seed=0, recording_seed=0, sounds=None):
    return effects.augment_audio(
        audio, [effect], [shared_seed], [recording_seed], sounds or Sounds()
    )


def compute_power_spectrum(audio):
    """Return the power in each frequency bin."""
    return np.abs(np.fft.rfft(audio.samples * np.hanning(len(audio.samples)))) ** 2


def get_frequencies(audio):
    return np.fft.rfftfreq(len(audio.samples), 1 / audio.rate)


def compute_band_fraction(audio, low, high):
    power, hertz = compute_power_spectrum(audio), get_frequencies(audio)
    return power[(low <= hertz) & (hertz < high)].sum() / power.sum()


def compute_band_levels(audio):
    """Return the decibels in bands of 250 Hz, minus their mean."""
    levels = 10 * np.log10(welch(audio.samples, nperseg=64)[1][1:-1])
    return levels - levels.mean()


def estimate_pitch(samples):
    return RATE / (30 + correlate(samples, samples)[len(samples) + 29 :][:200].argmax())


def compute_max_correlation(first, second):
    """Return the maximum normalised correlation over all lags."""
    first, second = first.samples, resample_audio(second, first.rate).samples
    return np.abs(correlate(first, second)).max() / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("rate", [8000, 44100])
@pytest.mark.parametrize("effect", get_args(effects.EffectName.__value__))
def test_every_effect_is_finite_and_deterministic(effect, rate):
    audio = resample_audio(synthesize_wideband(1, 1, 1, seconds=1).recordings[0].source, rate)
    original, first, repeated = (
        audio.samples.copy(),
        apply_effect(audio, effect),
        apply_effect(audio, effect),
    )
    np.testing.assert_array_equal(audio.samples, original)
    np.testing.assert_array_equal(first.samples, repeated.samples)
    assert first.samples.dtype == np.float32
    assert 1e-3 < first.samples.std() < 10
    for unusable in np.zeros(rate, np.float32), original[:100]:
        np.testing.assert_array_equal(apply_effect(Audio(unusable, rate), effect).samples, unusable)


def test_add_sound_matches_requested_snr():
    mixed = effects.add_sound(NOISE, resample_audio(TONE, 8000), 12, np.random.default_rng(0))
    added = Audio(mixed.samples - NOISE.samples, RATE)
    assert 20 * np.log10(NOISE.samples.std() / added.samples.std()) == pytest.approx(12, abs=0.05)
    assert compute_band_fraction(added, 990, 1010) > 0.99


@pytest.mark.parametrize(("effect", "min_snr_db"), [("noise", 5), ("music", 7), ("hum", 10)])
def test_background_respects_snr_range_and_shared_seed(effect, min_snr_db):
    silence = np.zeros(6 * RATE, np.float32)
    audio = Audio(np.append(NOISE.samples, silence), RATE)

    def get_background(*seeds):
        return Audio(apply_effect(audio, effect, *seeds).samples - audio.samples, RATE)

    for seed in SEEDS:
        snr_db = 20 * np.log10(audio.samples.std() / get_background(seed).samples.std())
        assert min_snr_db - 0.1 < snr_db < 25.1
    assert (
        compute_max_correlation(get_background(0, 0), get_background(0, 1))
        > 0.45
        > compute_max_correlation(get_background(0, 0), get_background(1, 0))
    )
    assert not np.allclose(get_background(0, 0).samples, get_background(0, 1).samples)


def test_add_reverb_convolves_from_response_peak():
    room = np.float32([0, 0, 1, 0, -0.5, 0.25])
    expected = np.convolve(NOISE.samples, room[2:])[: len(TIMES)] / np.linalg.norm(room)
    actual = effects.add_reverb(NOISE, Audio(room, RATE))
    np.testing.assert_allclose(actual.samples, expected, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_reverb_is_causal_and_decays_within_one_second(seed):
    energy = apply_effect(Audio(np.float32(TIMES == 0.5), RATE), "reverb", seed).samples ** 2
    assert energy.argmax() == RATE // 2
    assert 0.02 < energy[RATE // 2 + 1 :].sum() < 0.7
    assert energy[: RATE // 2].sum() + energy[3 * RATE // 2 :].sum() < 1e-9


def test_filter_is_smooth_and_determined_by_shared_seed():
    gains, same, other = (
        10
        * np.log10(
            compute_power_spectrum(apply_effect(NOISE, "filter", *seeds))
            / compute_power_spectrum(NOISE)
        )
        for seeds in [(0, 0), (0, 1), (1, 0)]
    )
    np.testing.assert_array_equal(gains, same)
    assert np.median(np.abs(np.diff(gains))) < 0.02
    assert 1 < gains.std() < 8
    assert np.std(gains - other) > 1


def test_microphone_replaces_mean_spectrum():
    lowpassed = filters.filter_spectrum(NOISE, lambda hertz: 1 / (1 + hertz / 3000))
    before = np.std(compute_band_levels(NOISE) - compute_band_levels(lowpassed))
    levels, same_seed, other_seed = (
        compute_band_levels(apply_effect(*arguments))
        for arguments in [
            (NOISE, "microphone"),
            (lowpassed, "microphone"),
            (NOISE, "microphone", 1),
        ]
    )
    assert np.std(levels - same_seed) < before / 3
    assert np.std(levels - other_seed) > 1


@pytest.mark.parametrize("seed", SEEDS)
def test_clipping_lowers_peaks_and_adds_odd_harmonics(seed):
    clipped = apply_effect(TONE, "clipping", seed)
    assert clipped.samples.max() < 0.97 * TONE.samples.max()
    assert (
        compute_band_fraction(clipped, 2990, 3010)
        > 1e-5
        > 1e4 * compute_band_fraction(clipped, 1990, 2010)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_channel_effects_limit_bandwidth(seed):
    assert apply_effect(NOISE, "telephone", seed).rate == 8000
    assert compute_band_fraction(apply_effect(TONE, "telephone", seed), 900, 1100) > 0.9
    narrow = apply_effect(NOISE, "band", seed)
    assert 8000 <= narrow.rate <= 14000
    assert compute_max_correlation(narrow, NOISE) > 0.99
    assert apply_effect(resample_audio(NOISE, 8000), "band", seed).rate == 8000


@pytest.mark.parametrize(
    ("codec", "rate", "kilobits"),
    [(*codec[:2], min(codec[2])) for codec in codecs.TELEPHONE_CODECS + codecs.WIDEBAND_CODECS],
)
def test_every_codec_distorts_but_preserves_signal(codec, rate, kilobits):
    coded = codecs.transcode_audio(generate_vowel(), codec, rate, kilobits)
    assert coded.rate == rate
    assert len(coded.samples) / rate == pytest.approx(2, abs=0.25)
    assert 0.5 < compute_max_correlation(coded, generate_vowel()) < 0.99999


def test_lower_bit_rate_increases_distortion():
    low_rate, high_rate = (
        compute_max_correlation(codecs.transcode_audio(NOISE, "aac", RATE, kilobits), NOISE)
        for kilobits in (12, 48)
    )
    assert low_rate < high_rate - 0.05
    assert compute_max_correlation(apply_effect(NOISE, "codec"), NOISE) < 0.999


@pytest.mark.parametrize("seed", SEEDS)
def test_resampling_leaves_spectral_images(seed):
    raised = apply_effect(TONE, "resampling", seed)
    images = [
        compute_band_fraction(raised, frequency - 10, frequency + 10)
        for frequency in (7000, 10025, 16000 - 10025)
    ]
    assert compute_band_fraction(raised, 990, 1010) > 0.9
    assert max(images) > 1e-5


@pytest.mark.parametrize("seed", SEEDS)
def test_size_shifts_frequencies_by_quarter_to_half_octave(seed):
    changed = apply_effect(TONE, "size", seed)
    factor = get_frequencies(changed)[compute_power_spectrum(changed).argmax()] / 1000
    assert 0.25 <= abs(np.log2(factor)) <= 0.5
    assert len(changed.samples) * factor == pytest.approx(len(TIMES), rel=0.01)


def test_effort_shifts_pitch_but_not_formant():
    class FixedRng:
        """Half an octave up, with no tilt."""

        def uniform(self, low, high):
            return 0.5 if low < 0 else 0

    raised = vocoder.change_effort(generate_vowel(), FixedRng())
    power, hertz = compute_power_spectrum(raised), get_frequencies(raised)
    assert power @ hertz / power.sum() == pytest.approx(1000, abs=100)
    harmonic = hertz[power.argmax()] / (125 * 2**0.5)
    assert harmonic == pytest.approx(round(harmonic), abs=0.02)


def test_effort_uses_recording_seed_and_shout_uses_shared_seed():
    def get_lengths(effect):
        return [
            len(apply_effect(generate_vowel(), effect, *seeds).samples)
            for seeds in [(0, 0), (0, 1), (1, 0)]
        ]

    first, other_recording_seed, other_shared_seed = get_lengths("effort")
    assert first == other_shared_seed != other_recording_seed
    first, other_recording_seed, other_shared_seed = get_lengths("shout")
    assert first == other_recording_seed != other_shared_seed


@pytest.mark.parametrize("seed", SEEDS)
def test_song_lengthens_vowel_varies_pitch_and_keeps_formant(seed):
    sung = apply_effect(generate_vowel(), "song", seed)
    assert 1.4 < len(sung.samples) / len(TIMES) < 4.1
    assert compute_band_fraction(sung, 400, 1600) > 0.8
    notes = [estimate_pitch(sung.samples[start:][:1600]) for start in range(0, 2 * RATE, 1600)]
    assert max(notes) > 1.05 * min(notes)


def test_any_applies_each_effect_at_its_probability(monkeypatch):
    applied = []
    for name in effects.EFFECTS.keys() - {"any"}:
        monkeypatch.setitem(
            effects.EFFECTS, name, lambda audio, _, n=name: applied.append(n) or audio
        )
    for seed in range(1000):
        apply_effect(TONE, "any", seed)
    for name, probability in (pair for stage in effects.SIGNAL_CHAIN for pair in stage.items()):
        assert applied.count(name) / 1000 == pytest.approx(probability, abs=0.05), name


def test_stft_round_trips():
    restored = filters.invert_stft(filters.compute_stft(NOISE.samples[:5001], 128))
    np.testing.assert_allclose(restored[:5001], NOISE.samples[:5001], atol=1e-6)


@pytest.mark.parametrize(
    "generate",
    [
        synthetic.generate_noise,
        synthetic.generate_hum,
        synthetic.generate_tones,
        synthetic.generate_clicks,
        synthetic.generate_music,
        synthetic.generate_impulse_response,
    ],
)
def test_synthetic_sounds_are_never_silent(generate):
    for seed in range(10):
        assert 0 < generate(np.random.default_rng(seed)).std() < np.inf


def test_sounds_directory_is_sampled_and_validated(tmp_path):
    with pytest.raises(SuperfactorError, match="no subdirectory of sounds"):
        Sounds.from_directory(tmp_path)
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/tone.wav", TONE.samples, RATE)
    sounds = Sounds.from_directory(tmp_path)
    mixes = (apply_effect(NOISE, "noise", seed, sounds=sounds).samples for seed in range(40))
    tones = [
        compute_band_fraction(Audio(samples - NOISE.samples, RATE), 990, 1010) > 0.9
        for samples in mixes
    ]
    assert 0.5 < np.mean(tones) < 0.95
    soundfile.write(tmp_path / "noise/hush.wav", np.zeros(RATE), RATE)
    with pytest.raises(SuperfactorError, match=r"hush\.wav holds no sound"):
        Sounds.from_directory(tmp_path)


def test_replaced_sound_file_is_reloaded(tmp_path):
    (tmp_path / "noise").mkdir()
    sampled = []
    for sound in TONE, generate_vowel():
        soundfile.write(tmp_path / "noise/one.wav", sound.samples, RATE)
        sampled.append(
            Sounds.from_directory(tmp_path).sample_sound("noise", np.random.default_rng(0))
        )
        assert compute_max_correlation(sampled[-1], sound) > 0.99
