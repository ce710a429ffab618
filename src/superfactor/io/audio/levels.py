"""Comparison of the waveforms of a track's channels, which settles most stereo cheaply."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from superfactor.data import Audio, Floats
from superfactor.io.audio.channels import MAX_ECHO_SECONDS

#: A channel below this fraction of the loudest channel's power (-30 dB) is inactive, unless it has
#: a speech turn.
MIN_POWER_RATIO = 1e-3
#: So is one that stays under the last bit of 16-bit audio, as dithered silence does.
SILENCE_POWER = 2.0**-30
#: The power ratio at which one signal dominates another.
DOMINANCE_RATIO = 10
#: The frame length for short-time power.
FRAME_SECONDS = 0.02
#: Longer than a click, the minimum speech turn, and longer than a syllable.
BURST_FRAMES, TURN_FRAMES, STEADY_FRAMES = 4, 20, 51
#: Channels that correlate this well are one signal. Crosstalk in a call stays far below it.
MIN_CORRELATION = 0.8


def compare_channels(
    blocks: Iterable[Audio], channel_count: int
) -> tuple[list[int], Floats | None]:
    """Return the channels that may differ, loudest first, and the weights that mix them if none do.

    With weights (channels,), only the loudest channel is listed. Mono `blocks` are not read.
    """
    identity = np.eye(channel_count, dtype=np.float32)
    if channel_count == 1:
        return [0], identity[0]
    scatters, block_levels, lengths = zip(*map(_measure_block, blocks), strict=True)
    covariance, levels = np.sum(scatters, axis=0), np.concatenate(block_levels, axis=1)
    power = covariance.diagonal()
    # Total power hides a channel with little speech under silence or crosstalk.
    is_brief = np.zeros(len(power), bool)
    for channel in np.flatnonzero(DOMINANCE_RATIO * power < power.max()):
        is_brief[channel] = _has_speech_turn(levels[channel], levels[power.argmax()])
    active = np.flatnonzero(
        is_brief | (power > max(MIN_POWER_RATIO * power.max(), SILENCE_POWER * sum(lengths)))
    )
    loudest = int(power.argmax())
    if not len(active):
        return [loudest], identity[loudest]
    thresholds = MIN_CORRELATION * np.sqrt(power[active] * power[loudest])
    if is_brief.any() or (abs(covariance[loudest, active]) < thresholds).any():
        return active[np.argsort(-power[active], kind="stable")].tolist(), None
    # The signs keep a channel with inverted polarity from cancelling the others.
    weights = np.sign(covariance[active[0], active]) @ identity[active] / len(active)
    return [loudest], weights.astype(np.float32)


def mix_channels(samples: Floats, weights: Floats) -> Floats:
    """Return `samples @ weights`, computed by columns: BLAS is slow on a matrix this narrow."""
    if len(weights) == 1:
        return np.ascontiguousarray(samples[:, 0])
    mixed: Floats = reduce(
        np.add, (samples[:, index] * weights[index] for index in weights.nonzero()[0])
    )
    return mixed


def _center_channels(samples: Floats) -> Floats:
    """Return the channels as rows (channels x time), without their DC offsets."""
    rows = np.array(samples.T, np.float32, order="C")
    rows -= rows.mean(axis=1, keepdims=True)
    return rows


def _measure_block(block: Audio) -> tuple[Floats, Floats, int]:
    """Return the scatter matrix, the short-time power (channels x frames) and the sample count."""
    rows, frame_size = _center_channels(block.samples), round(FRAME_SECONDS * block.rate)
    frame_count = len(block.samples) // frame_size
    levels = (
        rows[:, : frame_count * frame_size].reshape(len(rows), frame_count, frame_size).var(axis=2)
    )
    return np.array([rows @ row for row in rows], np.float64), levels, len(block.samples)


def _has_speech_turn(levels: Floats, loudest_levels: Floats) -> bool:
    """Return whether `levels` dominate for `TURN_FRAMES`, excluding hiss, clicks and echo."""
    if len(levels) < TURN_FRAMES:
        return False
    steady = _get_windows(
        _get_windows(levels, STEADY_FRAMES // 2, STEADY_FRAMES // 2).min(axis=1),
        STEADY_FRAMES // 2,
        STEADY_FRAMES // 2,
    )
    floor = np.maximum(steady.max(axis=1), SILENCE_POWER)
    echo = MIN_POWER_RATIO * _get_windows(
        loudest_levels, round(MAX_ECHO_SECONDS / FRAME_SECONDS), 0
    ).max(axis=1)
    is_dominant = levels > DOMINANCE_RATIO * np.maximum.reduce([loudest_levels, floor, echo])
    bursts = _get_windows(
        _get_windows(is_dominant, 0, BURST_FRAMES - 1).min(axis=1), BURST_FRAMES - 1, 0
    ).max(axis=1)
    return bool(bursts.sum() >= TURN_FRAMES)


def _get_windows(values: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Return the window around each of `values` (values x window length)."""
    return sliding_window_view(np.pad(values, (before, after), "edge"), before + 1 + after)
