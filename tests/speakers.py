"""Synthetic voices that the speech detector accepts, and that fill the whole band."""

from dataclasses import replace

import numpy as np

from superfactor import Audio, Manifest
from superfactor.augmentation.filters import filter_spectrum
from superfactor.experiments.demo import synthesize_corpus


def synthesize_wideband(speaker_count, session_count=2, utterance_count=2, seconds=2, seed=0):
    """Return the demo's speakers, with modulated noise above their roll-off at 6 kHz."""
    rng, recordings = np.random.default_rng(seed), []
    for recording in synthesize_corpus(
        speaker_count, session_count, utterance_count, seconds, seed
    ):
        samples, rate = recording.source.samples, recording.source.rate
        noise = Audio(samples * rng.standard_normal(len(samples), np.float32), rate)
        upper = filter_spectrum(noise, lambda hertz: 0.05 * (hertz > 5000)).samples
        recordings.append(replace(recording, source=Audio(samples + upper, rate)))
    return Manifest(recordings)


def list_speaker_files(directory, speaker):
    """Return the four files of `speaker` in the corpus fixture's `directory`."""
    return sorted(directory.glob(f"s{speaker}/*/*.wav"))
