"""The speech detector: a small convolutional network on the telephone band's spectrogram.

It uses only 50 to 3,900 Hz, relative to the loudest sound nearby, so neither the bandwidth nor the
gain changes its output. `tools/detector.py` trains it.
"""

from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

from superfactor.data import Floats
from superfactor.features.spectrum import build_triangular_filters, compute_bin_frequencies

type Weights = dict[str, Floats]

WEIGHTS_PATH = Path(__file__).with_name("detector.safetensors")
BAND_COUNT = 48
#: The network takes a step for every four frames: 25 steps a second.
FRAMES_PER_STEP = 4
#: Each layer's dilation in steps. The receptive field is three seconds.
DILATIONS = (1, 2, 4, 8, 16, 1)
#: Levels are relative to the loudest step within this many steps.
LEVEL_RADIUS = 12


@cache
def _build_filters() -> Floats:
    return build_triangular_filters(compute_bin_frequencies(16000, 0.025), BAND_COUNT, 50, 3900)[
        :128
    ]


@cache
def _load_weights() -> Weights:
    stored = safetensors.numpy.load_file(WEIGHTS_PATH)
    return {name: array.astype(np.float32) for name, array in stored.items()}


def compute_band_powers(power: Floats) -> Floats:
    """Return the power in each mel band (frames x BAND_COUNT), from a spectrogram at 16 kHz."""
    return np.asarray(power[:, :128] @ _build_filters())


def compute_inputs(band_powers: Floats) -> Floats:
    """Return relative log powers (... x steps x FRAMES_PER_STEP BAND_COUNT) of whole steps."""
    steps = band_powers.reshape(*band_powers.shape[:-2], -1, FRAMES_PER_STEP * BAND_COUNT)
    padding = [(0, 0)] * (steps.ndim - 2) + [(LEVEL_RADIUS, LEVEL_RADIUS)]
    totals = np.pad(
        steps @ np.full(FRAMES_PER_STEP * BAND_COUNT, 1 / FRAMES_PER_STEP, np.float32), padding
    )
    levels = sliding_window_view(totals, 2 * LEVEL_RADIUS + 1, axis=-1).max(axis=-1)
    relative: Floats = np.log(steps / (levels[..., None] + 1e-30) + 1e-6)
    return relative * np.float32(1 / 3) + np.float32(2.5)


def stack_context(hidden: Floats, dilation: int) -> Floats:
    """Concatenate each step with those `dilation` before and after it (... x steps x 3 width)."""
    width = hidden.shape[-1]
    joined = np.zeros((*hidden.shape[:-1], 3 * width), np.float32)
    joined[..., dilation:, :width] = hidden[..., :-dilation, :]
    joined[..., width:-width] = hidden
    joined[..., :-dilation, -width:] = hidden[..., dilation:, :]
    return joined


def run_network(weights: Weights, steps: Floats) -> tuple[Floats, list[tuple[Floats, Floats]]]:
    """Return the log odds of speech per step, and each layer's input and output for training."""
    layers: list[tuple[Floats, Floats]] = []

    def apply_layer(layer_input: Floats, rectify: bool = True) -> Floats:
        index = len(layers)
        output = layer_input.reshape(-1, layer_input.shape[-1]) @ weights[f"weight{index}"]
        output += weights[f"bias{index}"]
        layers.append((layer_input, np.maximum(output, 0, out=output) if rectify else output))
        return np.asarray(output.reshape(*layer_input.shape[:-1], -1))

    hidden = apply_layer(apply_layer(steps))
    for dilation in DILATIONS:
        hidden = hidden + apply_layer(stack_context(hidden, dilation))
    return apply_layer(hidden, rectify=False)[..., 0], layers


def compute_log_odds(power: Floats) -> Floats:
    """Return the log odds of speech at each step, from a spectrogram at 16 kHz."""
    band_powers = np.pad(compute_band_powers(power), [(0, -len(power) % FRAMES_PER_STEP), (0, 0)])
    return run_network(_load_weights(), compute_inputs(band_powers))[0]
