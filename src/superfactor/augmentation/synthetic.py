"""Random synthetic sounds that are not speech."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from superfactor.augmentation.filters import filter_spectrum, generate_response
from superfactor.data import Audio, Floats

SAMPLE_RATE, SECONDS = 16_000, 8
SAMPLE_COUNT = SAMPLE_RATE * SECONDS
TIMES = np.arange(SAMPLE_COUNT, dtype=np.float32) / SAMPLE_RATE


def _generate_colored_noise(rng: Generator, length: int) -> Floats:
    white = Audio(rng.standard_normal(length, np.float32), SAMPLE_RATE)
    response, slope = generate_response(rng, 6), rng.uniform(0, 1)
    return filter_spectrum(
        white, lambda frequencies: response(frequencies) * (1 + frequencies / 200) ** -slope
    ).samples


def _make_oscillator(rng: Generator, harmonics: int) -> Callable[[Floats], Floats]:
    """Return a function from the pitch at each sample to a waveform with a random timbre."""
    orders = np.arange(1, harmonics + 1)
    amplitudes = orders ** -rng.uniform(0, 2) * rng.lognormal(0, 0.8, harmonics)
    amplitudes[1::2] *= rng.choice([1, 1, 0.1])
    spectrum = amplitudes * np.exp(2j * np.pi * rng.random(harmonics))

    def render_waveform(pitch: Floats) -> Floats:
        period = np.fft.irfft(
            np.append(0, spectrum * (orders * pitch.max() < SAMPLE_RATE / 2)), 4096
        )
        indices = (np.cumsum(pitch) * (4096 / SAMPLE_RATE)).astype(int) % 4096
        return np.asarray((period / (period.std() + 1e-12))[indices], np.float32)

    return render_waveform


def _mix_events(starts: Floats, generate_event: Callable[[], Floats]) -> Floats:
    samples = np.zeros(SAMPLE_COUNT, np.float32)
    for start in (starts[starts < SECONDS] * SAMPLE_RATE).astype(int):
        event = generate_event()[: SAMPLE_COUNT - start]
        samples[start : start + len(event)] += event
    return samples


def generate_noise(rng: Generator) -> Floats:
    """Return hiss or rumble, steady or amplitude-modulated."""
    knots = rng.integers(2, 40)
    gains = rng.lognormal(0, rng.choice([0, 0, 0.3, 1]), knots)
    envelope = np.interp(TIMES, np.linspace(0, SECONDS, knots), gains).astype(np.float32)
    return _generate_colored_noise(rng, SAMPLE_COUNT) * envelope


def generate_hum(rng: Generator) -> Floats:
    """Return a steady low pitch with many harmonics, like mains, a motor or a transmitter."""
    pitch = rng.choice([50, 60, 100, 120, rng.uniform(40, 250)])
    return _make_oscillator(rng, int(rng.integers(5, 150)))(np.full(SAMPLE_COUNT, pitch))


def generate_tones(rng: Generator) -> Floats:
    """Return beeps, ring tones, dial tones or sirens."""
    length = int(SAMPLE_RATE * np.exp(rng.uniform(np.log(0.05), np.log(2.5))))
    timbre, times = _make_oscillator(rng, int(rng.choice([1, 1, 1, 8]))), TIMES[:length]
    pitches = np.exp(rng.uniform(np.log(300), np.log(3000), (12, rng.integers(1, 3))))
    modulation = np.sin(2 * np.pi * np.exp(rng.uniform(-1, 3.5)) * times)
    sweep, tremolo = rng.choice([0, 0, 0, 0.3], 2)
    key_count, decay = rng.choice([1, 2, 12]), np.exp(-rng.choice([0, 0, 5]) * times)

    def generate_beep() -> Floats:
        parts = [
            timbre(pitch * (1 + sweep * modulation)) for pitch in pitches[rng.integers(key_count)]
        ]
        return np.asarray(np.sum(parts, axis=0) * (1 + 3 * tremolo * modulation) * decay)

    gaps = rng.uniform(0.02, 0.6) * rng.lognormal(0, rng.choice([0, 0.5]), 160)
    return _mix_events(np.cumsum(gaps + length / SAMPLE_RATE) - length / SAMPLE_RATE, generate_beep)


def generate_chirps(rng: Generator) -> Floats:
    """Return a high pitch that glides or warbles, like birds, whistles and squeaks."""
    timbre = _make_oscillator(rng, int(rng.choice([1, 1, 2, 4])))
    center_pitch, median_seconds = np.exp(rng.uniform(np.log([700, 0.04]), np.log([4500, 1.2])))

    def generate_call() -> Floats:
        times = TIMES[: int(SAMPLE_RATE * min(median_seconds * rng.lognormal(0, 0.4), SECONDS))]
        knots = rng.normal(0, rng.uniform(0.1, 0.5), rng.integers(2, 6))
        glide = np.interp(times, np.linspace(0, times[-1], len(knots)), knots)
        warble = rng.choice([0, 0.03, 0.15]) * np.sin(2 * np.pi * rng.uniform(4, 30) * times)
        pitch = np.minimum(center_pitch * np.exp(glide + warble), 0.45 * SAMPLE_RATE)
        return np.asarray(timbre(pitch) * np.hanning(len(times)) ** 0.5)

    calls = [generate_call() for _ in range(rng.choice([1, 3, 12]))]
    gaps = median_seconds * rng.uniform(1, 3) * rng.lognormal(0, rng.choice([0.05, 0.8]), 200)
    return _mix_events(np.cumsum(gaps) - gaps[0], lambda: calls[rng.integers(len(calls))])


def generate_clicks(rng: Generator, starts: Floats | None = None) -> Floats:
    """Return decaying bursts at the times `starts`, like typing, footsteps or drums."""
    decays = np.exp(rng.uniform(np.log(0.002), np.log(0.08), 4))
    bursts = [
        _generate_colored_noise(rng, 4096) * np.exp(-TIMES[:4096] / decay) for decay in decays
    ]
    if starts is None:
        starts = np.cumsum(rng.uniform(0.06, 0.4) * rng.lognormal(0, 0.5, 150))
    return _mix_events(starts, lambda: bursts[rng.integers(4)] * rng.lognormal(0, 0.4))


def _generate_instrument(rng: Generator, beat: float, key: float) -> Floats:
    beat *= rng.choice([0.5, 1, 1, 2, 4])
    timbre = _make_oscillator(rng, int(rng.integers(1, 30)))
    times = TIMES[: int(2 * beat * SAMPLE_RATE)]
    attack, decay = np.exp(rng.uniform([-6, -2.5], [-1.5, 1.5]))
    release = np.clip((rng.uniform(0.7, 1.8) * beat - times) / 0.05, 0, 1)
    envelope = np.minimum(times / attack, 1) * np.exp(-times / decay) * release
    vibrato = 1 + rng.choice([0, 0, 0.01]) * np.sin(2 * np.pi * rng.uniform(4, 7) * times)
    vibrato *= 1 - rng.choice([0, 0, 0, 0.1]) * np.exp(-times / 0.1)  # A slide into the note.
    root_pitch, note_count = key * 2.0 ** rng.integers(4), rng.choice([1, 1, 2, 3])

    def generate_chord() -> Floats:
        steps = np.round((rng.integers(8) + 2 * np.arange(note_count)) * 12 / 7)
        notes = [timbre(root_pitch * 2 ** (step / 12) * vibrato) for step in steps]
        return np.asarray(np.sum(notes, axis=0) * envelope * rng.lognormal(0, 0.25))

    starts = np.arange(0, SECONDS, beat)
    return _mix_events(starts[(rng.random(len(starts)) > 0.15) | (starts == 0)], generate_chord)


def generate_music(rng: Generator) -> Floats:
    """Return one to three instruments in one key, sometimes with drums."""
    beat, key = rng.uniform(0.2, 0.6), rng.uniform(55, 110)
    parts = [_generate_instrument(rng, beat, key) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.4:
        parts.append(generate_clicks(rng, np.arange(0, SECONDS, beat)))
    levels = (part / part.std() * rng.uniform(0.3, 1) for part in parts)
    return np.asarray(np.sum(list(levels), axis=0), np.float32)


def generate_impulse_response(rng: Generator) -> Floats:
    """Return a room impulse response that decays in 0.1 to 0.8 seconds."""
    length = int(rng.uniform(0.1, 0.8) * SAMPLE_RATE)
    echoes = _generate_colored_noise(rng, length) * np.exp(-6.9 * np.arange(length) / length)
    echoes *= 10 ** (-rng.uniform(-3, 15) / 20) / np.linalg.norm(echoes)
    echoes[0] = 1
    return echoes
