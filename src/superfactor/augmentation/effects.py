"""Augmentation effects that simulate another recording session."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from superfactor.augmentation import synthetic, vocoder
from superfactor.augmentation.codecs import apply_random_codec
from superfactor.augmentation.filters import (
    change_speed,
    compute_stft,
    convolve_audio,
    filter_spectrum,
    generate_response,
)
from superfactor.augmentation.sounds import Sounds
from superfactor.data import Audio
from superfactor.features.spectrum import resample_audio

type EffectName = Literal[
    "effort",
    "shout",
    "song",
    "size",
    "reverb",
    "noise",
    "music",
    "hum",
    "filter",
    "microphone",
    "clipping",
    "telephone",
    "band",
    "codec",
    "resampling",
    "any",
]


@dataclass(frozen=True)
class EffectContext:
    """The random generators and sounds of an effect.

    Recordings with the same `shared_rng` seed share a room, a noise or a codec. `recording_rng`
    decides what still differs between them, such as the offset into the noise.
    """

    shared_rng: Generator
    recording_rng: Generator
    sounds: Sounds


def augment_audio(
    audio: Audio,
    effects: Sequence[EffectName],
    shared_seed: Sequence[int],
    recording_seed: Sequence[int],
    sounds: Sounds,
) -> Audio:
    """Apply `effects` to `audio` in order. The two seeds initialise an `EffectContext`."""
    context = EffectContext(
        np.random.default_rng([0, *shared_seed]),
        np.random.default_rng([1, *recording_seed]),
        sounds,
    )
    # Skip very short chunks: they hold no speech, and some codecs reject them.
    for name in effects if len(audio.samples) > audio.rate // 4 and np.ptp(audio.samples) else ():
        audio = EFFECTS[name](audio, context)
    return audio


def add_sound(audio: Audio, sound: Audio, snr_db: float, rng: Generator) -> Audio:
    """Mix `sound` into `audio` from a random offset, `snr_db` below the level of `audio`."""
    sample_count = len(audio.samples) * sound.rate // audio.rate + 1
    excerpt = sound.samples.take(
        rng.integers(len(sound.samples)) + np.arange(sample_count), mode="wrap"
    )
    added = np.resize(
        resample_audio(Audio(excerpt, sound.rate), audio.rate).samples, len(audio.samples)
    )
    gain = 10 ** (-snr_db / 20) * audio.samples.std() / (sound.samples.std() + 1e-20)
    return Audio(audio.samples + np.float32(gain) * added, audio.rate)


def add_reverb(audio: Audio, room: Audio) -> Audio:
    response = resample_audio(room, audio.rate).samples
    return convolve_audio(audio, response[np.abs(response).argmax() :] / np.linalg.norm(response))


def upsample_audio(audio: Audio, rate: int, *, linear: bool = True) -> Audio:
    """Upsample `audio` to `rate` without filtering, which leaves spectral images."""
    positions = np.arange(len(audio.samples) * rate // audio.rate) * (audio.rate / rate)
    if not linear:
        return Audio(audio.samples[positions.astype(int)], rate)
    samples = np.interp(positions, np.arange(len(audio.samples)), audio.samples)
    return Audio(samples.astype(np.float32), rate)


def _make_background_effect(
    get_sound: Callable[[EffectContext], Audio], min_snr_db: float
) -> Callable[[Audio, EffectContext], Audio]:
    return lambda audio, context: add_sound(
        audio, get_sound(context), context.shared_rng.uniform(min_snr_db, 25), context.recording_rng
    )


def _change_speaker_size(audio: Audio, context: EffectContext) -> Audio:
    """Simulate a smaller or larger speaker than any in training, such as a child."""
    return change_speed(
        audio, 2 ** (context.shared_rng.choice([-1, 1]) * context.shared_rng.uniform(0.25, 0.5))
    )


def _apply_microphone(audio: Audio, context: EffectContext) -> Audio:
    """Replace most of the mean spectrum of `audio` with a response drawn from `shared_rng`."""
    power = np.square(np.abs(compute_stft(audio.samples, 256)))
    loud_frames = power[power.sum(axis=1) >= np.median(power.sum(axis=1))]
    frequencies = np.linspace(0, audio.rate / 2, 257)
    tilt = context.shared_rng.uniform(0.8, 1.6) * np.log1p(frequencies / 500)
    target = np.log(generate_response(context.shared_rng, 4)(frequencies)) - tilt
    log_gains = gaussian_filter1d(target - np.log(loud_frames + 1e-12).mean(axis=0) / 2, 3)
    gains = np.exp(np.clip(0.8 * (log_gains - log_gains[:128].mean()), -3, 2.5))
    return filter_spectrum(audio, lambda query: np.interp(query, frequencies, gains))


def _apply_clipping(audio: Audio, context: EffectContext) -> Audio:
    limit = np.float32(context.shared_rng.uniform(1, 4) * audio.samples.std() + 1e-20)
    return Audio(limit * np.tanh(audio.samples / limit), audio.rate)


def _apply_telephone(audio: Audio, context: EffectContext) -> Audio:
    low, high = context.shared_rng.uniform([20, 3200], [350, 4400])
    filtered = filter_spectrum(
        resample_audio(audio, 8000),
        lambda frequencies: (
            (1 - 1 / (1 + (frequencies / low) ** 4)) / (1 + (frequencies / high) ** 24)
        ),
    )
    return apply_random_codec(filtered, context.shared_rng, telephone=True)


def _limit_bandwidth(audio: Audio, context: EffectContext) -> Audio:
    return resample_audio(audio, min(audio.rate, 500 * int(context.shared_rng.integers(16, 29))))


def _apply_resampling(audio: Audio, context: EffectContext) -> Audio:
    downsampled = resample_audio(
        audio, min(audio.rate, int(context.shared_rng.choice([8000, 8000, 11025])))
    )
    output_rate = int(context.shared_rng.choice([16000, 44100]))
    return upsample_audio(downsampled, output_rate, linear=context.shared_rng.random() < 0.6)


#: The stages from speaker to file, with the probability of each effect at each stage.
SIGNAL_CHAIN: tuple[dict[EffectName, float], ...] = (
    {"effort": 0.15},
    {"reverb": 0.4},
    {"noise": 0.3, "music": 0.15, "hum": 0.1},
    {"filter": 0.5},
    {"clipping": 0.05},
    {"telephone": 0.25, "band": 0.12, "codec": 0.15},
    {"resampling": 0.05},
)


def _apply_random_effects(audio: Audio, context: EffectContext) -> Audio:
    for stage in SIGNAL_CHAIN:
        index = np.searchsorted(np.cumsum([*stage.values()]), context.shared_rng.random())
        for name in [*stage][index : index + 1]:
            audio = EFFECTS[name](audio, context)
    return audio


EFFECTS: dict[EffectName, Callable[[Audio, EffectContext], Audio]] = {
    "effort": lambda audio, context: vocoder.change_effort(audio, context.recording_rng),
    "shout": lambda audio, context: vocoder.change_effort(audio, context.shared_rng),
    "size": _change_speaker_size,
    "song": lambda audio, context: vocoder.synthesize_singing(
        audio, context.shared_rng.spawn(1)[0], context.recording_rng
    ),
    "reverb": lambda audio, context: add_reverb(
        audio, context.sounds.sample_sound("rooms", context.shared_rng)
    ),
    "noise": _make_background_effect(
        lambda context: context.sounds.sample_sound("noise", context.shared_rng), 5
    ),
    "music": _make_background_effect(
        lambda context: context.sounds.sample_sound("music", context.shared_rng), 7
    ),
    "hum": _make_background_effect(
        lambda context: Audio(synthetic.generate_hum(context.shared_rng), synthetic.SAMPLE_RATE), 10
    ),
    "filter": lambda audio, context: filter_spectrum(
        audio, generate_response(context.shared_rng, 4)
    ),
    "microphone": _apply_microphone,
    "clipping": _apply_clipping,
    "telephone": _apply_telephone,
    "band": _limit_bandwidth,
    "codec": lambda audio, context: apply_random_codec(audio, context.shared_rng, telephone=False),
    "resampling": _apply_resampling,
    "any": _apply_random_effects,
}
