"""The recording condition of an excerpt: its measurement, and its simulation on other speech."""

import io
import zlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import soundfile
from numpy.random import Generator

from superfactor.augmentation.codecs import apply_random_codec, transcode_audio
from superfactor.augmentation.filters import compute_stft, filter_spectrum
from superfactor.data import NARROWBAND_HZ, Audio, Floats
from superfactor.features.energy import build_voice_filter
from superfactor.features.spectrum import compute_power_spectra, resample_audio
from superfactor.forensics.speech import MAX_RATE, TELEPHONE_RATE
from superfactor.io.audio.codecs import Codec

type Effect = Literal["noise", "bandwidth", "high_pass", "codec", "telephone_codecs"]

#: The noise floor is this percentile of the frames' power.
NOISE_PERCENTILE = 5
#: The signal-to-noise ratio in decibels: the limit of its measurement, the value from which noise
#: is not simulated, and the step to which it is rounded for simulation.
MAX_SNR_DB, CLEAN_SNR_DB, SNR_STEP_DB = 60, 25, 5
#: Rounded bandwidths that differ by no more than this count as one condition.
BANDWIDTH_TOLERANCE_HZ = 500
#: A spectrum starts where it comes within this many decibels of its mean from 300 to 1,000 Hz.
LOW_CUTOFF_DB = 12
#: The cutoff of the high-pass filter that is simulated for a spectrum that starts from each
#: frequency, in hertz. A spectrum that starts under TELEPHONE_START_HZ may be only a high voice.
TELEPHONE_START_HZ = 235
FILTER_CUTOFFS = {0: 0, 165: 225, TELEPHONE_START_HZ: 300, 370: 400}
#: FFmpeg's encoder for each codec. It has none for AMR, so Opus at the same bit rate replaces it.
ENCODERS = {"mp3": "libmp3lame", "opus": "libopus", "aac": "aac", "amr_nb": "libopus"}
GSM_CODECS = ("gsm", "gsm_ms")
#: The bit rates in kbit/s that the encoders accept, and at which a codec is not transparent.
MIN_KILOBITS, MAX_KILOBITS = 6, 32


@dataclass(frozen=True)
class Condition:
    """The frequency band in hertz, the signal-to-noise ratio in decibels, and the file's codec."""

    low_cutoff: float
    bandwidth: float
    snr: float
    codec: Codec | None

    @classmethod
    def from_audio(cls, audio: Audio, bandwidth: float, codec: Codec | None) -> Condition:
        """Measure the excerpt `audio` of a recording that has `bandwidth` and `codec`."""
        power = _compute_frame_power(audio)
        floor = max(np.percentile(power, NOISE_PERCENTILE), power.mean() / 10 ** (MAX_SNR_DB / 10))
        snr = round(float(10 * np.log10(power.mean() / floor)), 1)
        return cls(_estimate_low_cutoff(audio), bandwidth, snr, codec)

    @property
    def narrowband(self) -> bool:
        return self.bandwidth < NARROWBAND_HZ

    @property
    def filter_cutoff(self) -> float:
        """The cutoff of the high-pass filter that the speech seems to have passed, or 0."""
        start = self.low_cutoff if self.narrowband else 0
        return max(cutoff for frequency, cutoff in FILTER_CUTOFFS.items() if frequency <= start)

    def round_values(self) -> Condition:
        """Return the condition to simulate: rounded, and without what has no measurable effect."""
        is_noisy, codec = self.snr < CLEAN_SNR_DB, self.codec
        if codec and not (
            codec.name in (*ENCODERS, *GSM_CODECS) and codec.kilobits <= MAX_KILOBITS
        ):
            codec = None
        return Condition(
            self.filter_cutoff,
            round_bandwidth(self.bandwidth),
            SNR_STEP_DB * round(self.snr / SNR_STEP_DB) if is_noisy else MAX_SNR_DB,
            codec,
        )

    def limit_to_telephone_band(self) -> Condition:
        """Return the condition after resampling to TELEPHONE_RATE."""
        return replace(self, bandwidth=min(self.bandwidth, TELEPHONE_RATE / 2))


def round_bandwidth(bandwidth: float) -> float:
    """Return `bandwidth` in steps of 500 Hz between a telephone's and wideband speech."""
    if bandwidth >= NARROWBAND_HZ:
        return MAX_RATE / 2
    return max(bandwidth // 500 * 500, TELEPHONE_RATE / 2)


def list_effects(actual: Condition, required: Condition) -> tuple[Effect, ...]:
    """Return the effects that bring speech in condition `actual` to the rounded `required`."""
    reduces_band = round_bandwidth(actual.bandwidth) > required.bandwidth + BANDWIDTH_TOLERANCE_HZ
    has_same_codec = actual.codec and required.codec and actual.codec.name == required.codec.name
    is_telephone = required.bandwidth <= TELEPHONE_RATE / 2
    rules: dict[Effect, bool] = {
        "noise": actual.snr > required.snr + SNR_STEP_DB,
        "bandwidth": reduces_band,
        "high_pass": required.low_cutoff
        > (0 if reduces_band else max(actual.filter_cutoff, TELEPHONE_START_HZ)),
        "codec": bool(required.codec) and (reduces_band or not has_same_codec),
        "telephone_codecs": reduces_band and is_telephone and not required.codec,
    }
    return tuple(effect for effect, applies in rules.items() if applies)


def simulate_condition(audio: Audio, effects: tuple[Effect, ...], required: Condition) -> Audio:
    """Return `audio` after `effects`. What `required` leaves open is drawn from its samples."""
    rng = np.random.default_rng(zlib.crc32(audio.samples.tobytes()))
    if "bandwidth" in effects:
        audio = resample_audio(audio, round(2 * required.bandwidth))
    if "high_pass" in effects:
        audio = _filter_band(audio, required.low_cutoff, np.inf)
    if "noise" in effects:
        audio = _add_noise(audio, required, rng)
    if "telephone_codecs" in effects:
        audio = _filter_band(audio, *rng.uniform([20, 3400], [150, 4000]))
        audio = apply_random_codec(audio, rng, telephone=True)
    if "codec" in effects and required.codec:
        audio = _apply_codec(audio, required.codec)
    return audio


def _compute_frame_power(audio: Audio) -> Floats:
    spectra = compute_power_spectra(resample_audio(audio, TELEPHONE_RATE))
    power: Floats = spectra @ build_voice_filter(TELEPHONE_RATE) + 1e-30
    return power


def _estimate_low_cutoff(audio: Audio) -> float:
    spectra = compute_stft(resample_audio(audio, TELEPHONE_RATE).samples, 256)
    power = np.square(np.abs(spectra)).mean(axis=0)
    hertz = np.linspace(0, TELEPHONE_RATE / 2, len(power))
    threshold = power[(hertz >= 300) & (hertz <= 1000)].mean() / 10 ** (LOW_CUTOFF_DB / 10)
    # Lower frequencies than a man's pitch are rumble or mains hum.
    return float(round(hertz[np.argmax((power >= threshold) & (hertz > 75))]))


def _filter_band(audio: Audio, low: float, high: float) -> Audio:
    def compute_gains(hertz: Floats) -> Floats:
        gains: Floats = (1 - 1 / (1 + (hertz / low) ** 8)) / (1 + (hertz / high) ** 24)
        return gains

    return filter_spectrum(audio, compute_gains)


def _add_noise(audio: Audio, required: Condition, rng: Generator) -> Audio:
    """Return `audio` with as much pink noise, in its band, as lowers its SNR to `required`."""
    white = Audio(rng.standard_normal(len(audio.samples), np.float32), audio.rate)
    pink = filter_spectrum(white, lambda hertz: (1 + hertz / 100) ** -0.5)
    noise = _filter_band(pink, max(required.low_cutoff, 50), np.inf)
    power, noise_power = _compute_frame_power(audio), _compute_frame_power(noise)
    # Pauses are a minority of the frames, so their low percentile is near the noise's median.
    floor = np.percentile(power, NOISE_PERCENTILE)
    missing_power = max(float(power.mean() / (10 ** (max(required.snr, 3) / 10) - 1) - floor), 0)
    gain = np.float32(np.sqrt(missing_power / np.percentile(noise_power, 25)))
    return Audio(audio.samples + gain * noise.samples, audio.rate)


def _apply_codec(audio: Audio, codec: Codec) -> Audio:
    if codec.name in ENCODERS:
        rate = TELEPHONE_RATE if audio.rate <= TELEPHONE_RATE else MAX_RATE
        return transcode_audio(audio, ENCODERS[codec.name], rate, max(codec.kilobits, MIN_KILOBITS))
    samples, buffer = resample_audio(audio, TELEPHONE_RATE).samples, io.BytesIO()
    samples = samples * (0.5 / np.abs(samples).max())
    soundfile.write(buffer, samples, TELEPHONE_RATE, "GSM610", format="WAV")
    return Audio(soundfile.read(io.BytesIO(buffer.getvalue()), dtype="float32")[0], TELEPHONE_RATE)
