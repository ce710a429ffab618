"""Synthetic speakers: a pulse train through per-speaker formants, in syllable-like bursts."""

import numpy as np
import soundfile
from scipy.signal import lfilter

RATE = 16000


def synthesize_speech(speaker, utterance=0, seconds=3):
    speaker_rng, rng = np.random.default_rng(speaker), np.random.default_rng([speaker, utterance])
    pitch, formants = (
        speaker_rng.uniform(90, 240),
        speaker_rng.uniform([400, 1200, 2400], [800, 2000, 3400]),
    )
    syllables = []
    for _ in range(4 * seconds):
        sound = 0.05 * rng.standard_normal(RATE // 4)
        sound[:: int(RATE / pitch * rng.uniform(0.9, 1.1))] += 1
        for hertz in formants * rng.uniform(0.85, 1.15, 3):
            sound += 0.3 * lfilter([1], [1, -1.94 * np.cos(2 * np.pi * hertz / RATE), 0.94], sound)
        syllables.append(sound / sound.std() * np.hanning(len(sound)))
    samples = 0.05 * np.concatenate(syllables)
    return (samples + 1e-4 * rng.standard_normal(len(samples))).astype(np.float32)


def write_corpus(directory, speakers, utterance_count):
    """Write `utterance_count` files for each speaker, in one subdirectory per speaker."""
    for speaker in speakers:
        (directory / f"s{speaker}").mkdir(parents=True)
        for utterance in range(utterance_count):
            soundfile.write(
                directory / f"s{speaker}" / f"{utterance}.wav",
                synthesize_speech(speaker, utterance),
                RATE,
            )
    return directory
