"""Source-filter synthesis: synthetic speakers, and changes of vocal effort or to singing."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.random import Generator

from superfactor.augmentation.filters import change_speed, compute_stft, invert_stft
from superfactor.data import Audio, Floats

SAMPLE_RATE, HOP = 16_000, 256
FREQUENCIES = np.linspace(0, SAMPLE_RATE / 2, HOP + 1)
#: The first four formants of five vowels in a man's voice, and their bandwidths, in hertz.
VOWELS = np.array(
    [
        [270, 2290, 3010, 3700],
        [530, 1840, 2480, 3500],
        [730, 1090, 2440, 3400],
        [570, 840, 2410, 3300],
        [300, 870, 2240, 3300],
    ]
)
BANDWIDTHS = np.array([90, 120, 160, 220])


def _generate_pulses(pitch: Floats, rate: int) -> Floats:
    """Return a pulse for each glottal period, given the `pitch` at each sample."""
    return np.diff(np.floor(np.cumsum(pitch / rate)), prepend=0)


@dataclass(frozen=True, eq=False)
class Voice:
    """The pitch of the vocal folds, and the formants of each vowel."""

    pitch: float
    formants: Floats

    @classmethod
    def from_rng(cls, rng: Generator, female: bool) -> Voice:
        """Sample a speaker. Vocal tract length scales all formants; articulation moves each."""
        scale = (1.16 if female else 1) * rng.lognormal(0, 0.03)
        articulation = rng.lognormal(0, 0.03, 4) * rng.lognormal(0, 0.02, VOWELS.shape)
        return cls((200 if female else 115) * rng.lognormal(0, 0.12), scale * articulation * VOWELS)

    def perturb_parameters(self, rng: Generator) -> Voice:
        drift = rng.lognormal(0, 0.012, 4)
        return Voice(self.pitch * rng.lognormal(0, 0.05), self.formants * drift)

    def synthesize_speech(self, rng: Generator, seconds: float, breath: float = 0.02) -> Audio:
        """Return `seconds` of glides between random vowels, 5 syllables a second, with pauses."""
        syllable_count = int(5 * seconds)
        knots = np.arange(syllable_count)
        times = np.linspace(0, syllable_count - 1, int(seconds * SAMPLE_RATE))
        pitch = self.pitch * np.interp(times, knots, rng.lognormal(0, 0.08, syllable_count))
        loudness = rng.uniform(0.5, 1, syllable_count) * (rng.random(syllable_count) > 0.2)
        source = _generate_pulses(pitch, SAMPLE_RATE) + rng.normal(0, breath, len(times))
        spectra = compute_stft(source * np.interp(times, knots, loudness), HOP)

        targets = self.formants[rng.integers(len(VOWELS), size=syllable_count)]
        targets *= rng.lognormal(0, 0.03, targets.shape)
        frame_positions = np.linspace(0, syllable_count - 1, len(spectra))
        formants = np.array([np.interp(frame_positions, knots, target) for target in targets.T])[
            ..., None
        ]
        resonances = np.hypot(formants**2 - FREQUENCIES**2, BANDWIDTHS[:, None, None] * FREQUENCIES)
        # Compensate for the higher formants, which are not modelled.
        tract = (formants**2 / resonances).prod(axis=0) * (1 + (FREQUENCIES / 3200) ** 6)
        samples = invert_stft(spectra * tract)[: len(times)]
        samples = 0.5 * samples / np.abs(samples).max() + rng.normal(0, 3e-4, len(samples))
        return Audio(samples.astype(np.float32), SAMPLE_RATE)


def change_effort(audio: Audio, rng: Generator) -> Audio:
    """Change the vocal effort of `audio`: pitch and spectral tilt move, but formants stay."""
    octaves = rng.uniform(-0.25, 0.7)
    factor, tilt = 2**octaves, octaves * rng.uniform(0, 1)
    resampled = change_speed(audio, factor).samples
    # The speed change moved the formants too. Move each frame's smooth envelope back.
    hop = 1 << (audio.rate // 100).bit_length()
    spectra = compute_stft(resampled, hop)
    frequencies, orders = np.linspace(0, 1, hop + 1), np.arange(audio.rate // 600)[:, None]
    # Slowing down empties the top of the band, so exclude it from the envelope fit.
    top = min(factor, 1) * 0.9
    bin_count = int(top * hop)
    cosines = np.cos(np.pi * orders * np.minimum(frequencies / top, 1))
    shifted_cosines = np.cos(np.pi * orders * np.minimum(frequencies * factor / top, 1))
    correction = (np.linalg.pinv(cosines[:, :bin_count]) @ (shifted_cosines - cosines)).astype(
        np.float32
    )
    levels = np.log(np.abs(spectra[:, :bin_count]) + 1e-9)
    slope = (tilt * np.log1p(np.minimum(frequencies * audio.rate / 2, 3000) / 500)).astype(
        np.float32
    )
    spectra *= np.exp(np.clip(levels @ correction, -4, 4) + slope)
    return Audio(invert_stft(spectra)[: len(resampled)], audio.rate)


def synthesize_singing(audio: Audio, melody_rng: Generator, rng: Generator) -> Audio:
    """Vocode `audio` with lengthened vowels, on the notes of a melody drawn from `melody_rng`."""
    hop = 1 << (audio.rate // 100).bit_length()
    power = np.square(np.abs(compute_stft(audio.samples, hop))) + 1e-12
    cepstra = scipy.fft.dct(np.log(power) / 2, 1)
    cepstra[:, audio.rate // 500 :] = 0
    envelopes, total = scipy.fft.idct(cepstra, 1), power.sum(axis=1)
    voiced = power[:, : hop * 3000 // audio.rate].sum(axis=1) / total > 0.6
    vowel = voiced * np.minimum(total / np.quantile(total, 0.8), 1) ** 0.5
    ends = np.cumsum(1 + melody_rng.uniform(0.5, 3) * vowel)
    frames = np.searchsorted(ends, np.arange(int(ends[-1])))
    times = np.arange((len(frames) - 2) * hop) / audio.rate
    starts = np.cumsum(melody_rng.uniform(0.25, 0.9, 4 * int(times[-1]) + 5))
    semitones = melody_rng.uniform(0, 22) + melody_rng.integers(
        melody_rng.integers(2, 10), size=len(starts)
    )
    glides = np.column_stack([starts - 0.08, starts]).ravel()
    semitones = np.interp(times, glides[:-1], semitones.repeat(2)[1:])
    vibrato = rng.uniform(0, 0.6) * np.sin(2 * np.pi * rng.uniform(4.5, 6.5) * times)
    drift = np.interp(times, times[::800], rng.normal(0, 0.1, len(times[::800])))
    pitch = 110 * 2 ** ((semitones + vibrato + drift) / 12)
    voiced_source = compute_stft(
        _generate_pulses(pitch, audio.rate) * np.sqrt(audio.rate / pitch), hop
    )[: len(frames)]
    noise_source = compute_stft(rng.standard_normal(len(times)), hop)[: len(frames)]
    voiced_source[:, :2] = 0
    source = np.where(
        voiced[frames, None], voiced_source + rng.uniform(0.03, 0.2) * noise_source, noise_source
    )
    samples = invert_stft(source * np.exp(envelopes[frames]))
    return Audio(samples * (audio.samples.std() / (samples.std() + 1e-20)), audio.rate)
