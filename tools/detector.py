"""Train the speech detector:

    python -m tools.detector SPEECH/train/recordings.tsv SOUNDS MORE

Its labels are model-labelled: the energy rule marks the speech of each recording before any other
sound is added. Powers add, so every batch mixes stored spectrograms anew at almost no cost.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
import scipy.fft
from scipy.ndimage import binary_closing, binary_dilation, binary_opening
from scipy.special import expit

from superfactor import Audio
from superfactor.augmentation import synthetic, vocoder
from superfactor.augmentation.effects import augment_audio
from superfactor.augmentation.filters import change_speed
from superfactor.augmentation.sounds import Sounds
from superfactor.features import detector
from superfactor.features.detector import BAND_COUNT, DILATIONS, FRAMES_PER_STEP
from superfactor.features.energy import build_voice_filter, detect_loud_frames
from superfactor.features.spectrum import Spectra
from superfactor.io.audio import read_chunks
from superfactor.parallel import ThreadExecutor
from tools.bundle import build_corpus
from tools.sounds import select_sounds

WIDTH, UPDATE_COUNT, BATCH_SIZE, EXAMPLE_FRAMES = 96, 16_000, 32, 640
CHANNEL_EFFECTS = ((), (), (), ("telephone",), ("telephone",), ("codec",), ("clipping",))


def compute_augmented_bands(audio, sounds, rng, effects=()):
    """Return the bands of `audio` after a random room and channel, with loud frames scaled to 1."""
    effects = (*effects, *["reverb"] * (rng.random() < 0.35))
    effects += CHANNEL_EFFECTS[rng.integers(len(CHANNEL_EFFECTS))]
    seed = [rng.integers(1 << 31)]
    bands = detector.compute_band_powers(
        Spectra(augment_audio(audio, effects, seed, seed, sounds)).get_power()
    )
    return bands / np.float32(np.quantile(bands.sum(axis=1), 0.9) + 1e-3 * bands.max() + 1e-30)


def label_speech_frames(audio):
    """Return the mask of the loud frames near a vowel in clean `audio`: no breaths or clicks."""
    spectra = Spectra(audio)
    loud = detect_loud_frames(spectra.get_power() @ build_voice_filter(16000))
    # The autocorrelation of 60 to 1,000 Hz, at the periods of pitches from 70 to 500 Hz.
    low = spectra.get_power(16000, 0.06)[:, :64] ** 0.75 * (np.arange(64) >= 4)
    lags = np.pad(scipy.fft.irfft(low, 256), [(2, 3), (0, 0)])[: len(loud)]
    voiced = binary_opening(loud & (lags[:, 8:58].max(axis=1) > 0.4 * lags[:, 0]), np.ones(3))
    speech = loud & binary_dilation(voiced, np.ones(41))
    return binary_closing(np.pad(speech, 25), np.ones(25))[25:-25]


def compute_labeled_bands(audio, sounds, rng):
    """Return the bands of `audio`, with the speech label as an extra column."""
    speech = label_speech_frames(audio)
    bands = compute_augmented_bands(audio, sounds, rng)[: len(speech)]
    return np.column_stack([bands, speech[: len(bands)]]).astype(np.float32)


def extract_pauses(recording):
    """Return the bands of the breaths, rustling and room tone of `recording`."""
    audio = Spectra(next(read_chunks(recording)))
    speech = label_speech_frames(audio.audio)
    bands = detector.compute_band_powers(audio.get_power())[~binary_dilation(speech, np.ones(21))]
    if len(bands) < 40 or speech.mean() < 0.4:
        return bands[:0]
    return bands / np.float32(np.quantile(bands.sum(axis=1), 0.9) + 1e-2 * bands.max() + 1e-30)


def augment_real_speech(sounds, indexed_recording):
    index, recording = indexed_recording
    rng, audio = np.random.default_rng([1, index]), next(read_chunks(recording))
    audio = change_speed(audio, rng.uniform(0.85, 1.2))
    style = rng.choice(3, p=[0.65, 0.2, 0.15])
    audio = augment_audio(audio, [(), ("effort",), ("song",)][style], [index], [index], sounds)
    return compute_labeled_bands(audio, sounds, rng)


def generate_speech(sounds, index):
    rng = np.random.default_rng([2, index])
    voice = vocoder.Voice.from_rng(rng, female=index % 2 == 0)
    return compute_labeled_bands(
        voice.synthesize_speech(rng, 4, breath=rng.uniform(0.01, 0.1)), sounds, rng
    )


def generate_nonspeech(sounds, index):
    rng = np.random.default_rng([3, index])
    generators = [
        synthetic.generate_music,
        synthetic.generate_music,
        synthetic.generate_tones,
        synthetic.generate_tones,
        synthetic.generate_clicks,
    ]
    generators += [
        synthetic.generate_noise,
        synthetic.generate_hum,
        synthetic.generate_chirps,
        synthetic.generate_chirps,
    ]
    if rng.random() < 0.45:
        audio = Audio(
            np.float32(generators[rng.integers(len(generators))](rng)), synthetic.SAMPLE_RATE
        )
    else:
        samples = sounds.sample_sound("music" if rng.random() < 0.7 else "noise", rng).samples
        start = rng.integers(len(samples))
        excerpt = samples.take(start + np.arange(synthetic.SAMPLE_COUNT), mode="wrap")
        audio = change_speed(Audio(excerpt, synthetic.SAMPLE_RATE), 2 ** rng.uniform(-0.6, 0.9))
    if rng.random() < 0.15:  # As through a guitar's amplifier.
        audio = Audio(np.tanh(5 * audio.samples / (audio.samples.std() + 1e-20)), audio.rate)
    bands = compute_augmented_bands(audio, sounds, rng, ["filter"])
    if rng.random() < 0.1:  # As through a wah pedal, whose one resonance moves like a formant.
        knots = rng.uniform(8, BAND_COUNT, rng.integers(4, 40))
        centers = np.interp(np.linspace(0, len(knots) - 1, len(bands)), range(len(knots)), knots)
        distances = (np.arange(BAND_COUNT) - centers[:, None]) / rng.uniform(1.5, 5)
        bands *= np.float32(0.1 + 3 / (1 + distances**2))
    return bands


def sample_excerpt(frames, rng, length=EXAMPLE_FRAMES):
    start = rng.integers(len(frames) - length)
    return frames[start : start + length]


def mix_example(speech, nonspeech, rng):
    """Mix speech with gaps, non-speech in the gaps, and non-speech as background."""
    turns = np.cumsum(rng.random(EXAMPLE_FRAMES) < 1 / 300) + rng.integers(2)
    is_speech = (turns % 2 == 0)[:, None] if rng.random() < 0.6 else rng.random() < 0.6
    mixed = sample_excerpt(speech, rng) * is_speech
    if rng.random() < 0.15:
        mixed = mixed + sample_excerpt(speech, rng) * 10 ** rng.uniform(-1.5, 0)
    bands, labels = mixed[:, :BAND_COUNT], mixed[:, BAND_COUNT] > 0
    for _ in range(rng.choice(3, p=[0.15, 0.55, 0.3])):
        bands += (
            sample_excerpt(nonspeech, rng) * np.logical_not(is_speech) * 10 ** rng.uniform(-2, 1.5)
        )
    for _ in range(rng.choice(3, p=[0.3, 0.55, 0.15])):
        bands += sample_excerpt(nonspeech, rng) * 10 ** rng.uniform(-3.5, 0)
    response = np.interp(
        np.arange(BAND_COUNT), np.linspace(0, BAND_COUNT, 7), rng.normal(0, 1.1, 7)
    )
    return bands * np.exp(response, dtype=np.float32), labels[
        FRAMES_PER_STEP // 2 :: FRAMES_PER_STEP
    ]


def compute_gradients(weights, steps, labels):
    """Return the mean cross-entropy and its gradient for each weight, by backpropagation."""
    logits, layers = detector.run_network(weights, steps)
    weight_gradients = {}

    def backpropagate_layer(error, rectified=True):
        inputs, outputs = layers.pop()
        error = error.reshape(outputs.shape) * (outputs > 0 if rectified else 1)
        weight_gradients[f"weight{len(layers)}"] = inputs.reshape(len(outputs), -1).T @ error
        weight_gradients[f"bias{len(layers)}"] = error.sum(axis=0)
        return (error @ weights[f"weight{len(layers)}"].T).reshape(inputs.shape)

    error = backpropagate_layer(
        ((expit(logits) - labels) / labels.size).astype(np.float32), rectified=False
    )
    for dilation in reversed(DILATIONS):
        left, center, right = np.split(backpropagate_layer(error), 3, axis=-1)
        error += center
        error[:, :-dilation] += left[:, dilation:]
        error[:, dilation:] += right[:, :-dilation]
    backpropagate_layer(backpropagate_layer(error))
    return np.logaddexp(0, np.where(labels, -logits, logits)).mean(), weight_gradients


def initialize_weights(rng, width=WIDTH):
    sizes = [(FRAMES_PER_STEP * BAND_COUNT, 2 * width), (2 * width, width)]
    sizes += [(3 * width, width)] * len(DILATIONS) + [(width, 1)]
    weights = {}
    for index, (rows, columns) in enumerate(sizes):
        scale = (2 if index < 2 else 0.3) / rows
        weights[f"weight{index}"] = np.float32(rng.normal(0, scale**0.5, (rows, columns)))
        weights[f"bias{index}"] = np.zeros(columns, np.float32)
    return weights


def train_network(speech, nonspeech, executor):
    """Train by Adam with weight decay. Each update adds the gradients of two half batches."""
    weights = initialize_weights(np.random.default_rng(0))
    first_moments, second_moments = (
        {name: 0 * weight for name, weight in weights.items()} for _ in range(2)
    )

    def compute_half_batch(seed):
        rng = np.random.default_rng([4, seed])
        examples = [mix_example(speech, nonspeech, rng) for _ in range(BATCH_SIZE // 2)]
        bands, labels = map(np.array, zip(*examples, strict=True))
        return compute_gradients(weights, detector.compute_inputs(np.float32(bands)), labels)

    losses = []
    for update in range(UPDATE_COUNT):
        (loss, first_half), (_, second_half) = executor.map(
            compute_half_batch, [2 * update, 2 * update + 1]
        )
        learning_rate = 2e-3 * min((update + 1) / 300, 1 - update / UPDATE_COUNT)
        for name, weight in weights.items():
            gradient = first_half[name] + second_half[name]
            first_moments[name] += 0.1 * (gradient - first_moments[name])
            second_moments[name] += max(0.01, 1 / (update + 1)) * (
                gradient**2 - second_moments[name]
            )
            weight -= learning_rate * (
                first_moments[name] / (np.sqrt(second_moments[name]) + 1e-8) + 0.05 * weight
            )
        losses.append(loss)
        if update % 1000 == 999:
            print(f"Update {update + 1}: cross-entropy {np.mean(losses[-1000:]):.4f}", flush=True)
    return weights


def build_training_data(recordings, sounds, executor):
    # Oversample single words, or they would be classified as barks and coughs.
    words = [
        recording
        for recording in recordings
        if recording.labels["source"] in ("commands", "arabic")
    ]
    real = executor.map(
        partial(augment_real_speech, sounds), list(enumerate([*recordings, *words]))
    )
    synthesized = executor.map(partial(generate_speech, sounds), range(300))
    nonspeech = executor.map(partial(generate_nonspeech, sounds), range(9000))
    silences = executor.map(extract_pauses, recordings.recordings)
    return np.concatenate([*real, *synthesized]), np.concatenate([*nonspeech, *silences])


if __name__ == "__main__":
    data, sounds_directory, extra_directory = map(Path, sys.argv[1:])
    sounds = select_sounds(sounds_directory, held_out=False)
    sounds = replace(sounds, music=sounds.music + Sounds.from_directory(extra_directory).music)
    trained = train_network(
        *build_training_data(build_corpus(data, extra_directory), sounds, ThreadExecutor()),
        ThreadExecutor(),
    )
    half_precision = {name: weight.astype(np.float16) for name, weight in trained.items()}
    safetensors.numpy.save_file(half_precision, detector.WEIGHTS_PATH)
