"""Helpers that generate, write and read short signals."""

from dataclasses import replace

import numpy as np
import soundfile

from superfactor.io.audio import read_chunks, to_recording

RATE = 8000


def generate_noise(seconds=1.0, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, int(seconds * RATE)).astype(np.float32)


def read_samples(source, channel=None, **time_range):
    recording = replace(to_recording(source, channel), **time_range)
    return np.concatenate([chunk.samples for chunk in read_chunks(recording)])


def find_peak_frequency(signal, rate=RATE):
    return np.abs(np.fft.rfft(signal)).argmax() * rate / len(signal)


def write_audio(path, signal, rate=RATE, **options):
    soundfile.write(path, signal, rate, **options)
    return path
