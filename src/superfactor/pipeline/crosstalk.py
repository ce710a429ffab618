"""Removal of the speech that leaks from one channel of a call into another, directly or as echo."""

from collections.abc import Sequence

import numpy as np

from superfactor.data import Bools, Floats
from superfactor.data.arrays import normalize_length
from superfactor.features import FRAME_RATE
from superfactor.io.audio.channels import MAX_ECHO_SECONDS
from superfactor.pipeline.analysis import AnalyzedChannel

#: Two channels carry the same sound while their envelopes have at least this correlation.
MIN_CORRELATION = 0.8
#: If most speech is within this power ratio in two channels, they are microphones in one room.
MAX_MICROPHONE_RATIO = 4
MAX_DELAY_FRAMES = round(MAX_ECHO_SECONDS * FRAME_RATE)
#: A delay is the line's echo if it fits this many frames, and this share of the candidate frames.
MIN_ECHO_FRAMES, MIN_ECHO_SHARE = 150, 0.25
#: A frame is echo unless it has this many times the expected power of the echo.
ECHO_MARGIN = 2
#: While another channel has speech, a window is crosstalk if it is this many decibels below the
#: loud windows of its own channel.
FAINT_DB = 25


def remove_crosstalk(channels: Sequence[AnalyzedChannel]) -> list[AnalyzedChannel]:
    """Return `channels` without the windows that are louder in another channel.

    Of several microphones in one room, only the loudest is returned.
    """
    ratios = [_compute_crosstalk_ratios(channel, channels) for channel in channels]
    pooled = np.concatenate(ratios)
    pooled = pooled[np.concatenate([channel.windows.sampled for channel in channels])]
    similar = (pooled > 1 / MAX_MICROPHONE_RATIO) & (pooled < MAX_MICROPHONE_RATIO)
    if 2 * similar.sum() > len(similar):
        return [max(channels, key=lambda channel: channel.power[channel.speech_mask].sum())]
    return [
        channel.exclude_windows((ratio > 1) | _find_faint_windows(channel, channels), "crosstalk")
        for channel, ratio in zip(channels, ratios, strict=True)
    ]


def _find_faint_windows(channel: AnalyzedChannel, channels: Sequence[AnalyzedChannel]) -> Bools:
    """Return which windows of `channel` are faint, and coincide with speech of other `channels`."""
    others = [other.speech_mask for other in channels if other is not channel]
    if not (others and (bounds := channel.windows.bounds.tolist())):
        return np.zeros(len(channel.windows), bool)
    levels = np.array([channel.power[start:end].mean() for start, end in bounds])
    coincides = [any(mask[start:end].any() for mask in others) for start, end in bounds]
    is_faint: Bools = levels < np.quantile(levels, 0.75) * 10 ** (-FAINT_DB / 10)
    return is_faint & np.array(coincides, bool)


def _compute_crosstalk_ratios(
    channel: AnalyzedChannel, channels: Sequence[AnalyzedChannel]
) -> Floats:
    """Return the crosstalk power ratio of each window of `channel`, or 0 if no other of `channels`
    correlates with it above `MIN_CORRELATION`."""
    lengths = np.diff(channel.windows.bounds)[:, 0]
    ratios = np.zeros(len(lengths))
    for other in channels:
        if other is channel or not len(lengths):
            continue
        correlations, power_ratios = np.stack(
            [_compare_envelopes(channel, other, *bounds) for bounds in channel.windows.bounds], 1
        )
        correlated = correlations > MIN_CORRELATION
        audible = power_ratios > 1 / MAX_MICROPHONE_RATIO
        ratios = np.maximum(ratios, (power_ratios * correlated)[:, MAX_DELAY_FRAMES])
        # Double talk often correlates at some delay by chance, but a line has only one delay.
        delay_index = int((lengths @ (correlations * correlated * audible)).argmax())
        echoes = correlated[:, delay_index] & audible[:, delay_index]
        candidate_frames = lengths @ audible[:, delay_index]
        if lengths @ echoes >= max(MIN_ECHO_FRAMES, MIN_ECHO_SHARE * candidate_frames):
            loss = float(np.median(power_ratios[echoes, delay_index]))
            ratios = np.maximum(ratios, (power_ratios * correlated)[:, delay_index])
            is_echo = _find_echo_windows(channel, other, delay_index - MAX_DELAY_FRAMES, loss)
            ratios[is_echo & (ratios == 0)] = loss
    return ratios


def _find_echo_windows(
    channel: AnalyzedChannel, other: AnalyzedChannel, shift: int, loss: float
) -> Bools:
    """Return which windows of `channel` are mostly no louder than the echo of `other`."""
    echo_power = other.power.take(np.arange(len(channel.power)) + shift, mode="clip") / loss
    is_quiet = channel.power < ECHO_MARGIN * echo_power
    return np.array([is_quiet[start:end].mean() > 0.5 for start, end in channel.windows.bounds])


def _compare_envelopes(
    channel: AnalyzedChannel, other: AnalyzedChannel, start: int, end: int
) -> Floats:
    """Return the correlation and the power ratio of `other` to frames `start` to `end` of
    `channel`, for each delay of up to `MAX_DELAY_FRAMES` in either direction (2 x delays)."""
    frames = np.arange(start, end) + np.arange(-MAX_DELAY_FRAMES, MAX_DELAY_FRAMES + 1)[:, None]
    powers = np.vstack([channel.power[start:end], other.power.take(frames, mode="clip")])
    levels = np.sqrt(powers, dtype=float)
    envelopes = normalize_length(levels - levels.mean(axis=1, keepdims=True))
    return np.array(
        [envelopes[1:] @ envelopes[0], powers[1:].sum(axis=1) / (powers[0].sum() + 1e-30)]
    )
