"""Which channels carry speech of their own, and not music, a copy or another's crosstalk."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from superfactor.cancellation import check_cancelled
from superfactor.data import Audio, Bools, Floats, Integers
from superfactor.features.acoustic_fingerprint import (
    BIT_COUNT,
    compute_acoustic_fingerprint,
    count_bit_errors,
    find_shifts,
)
from superfactor.features.spectrum import FRAME_RATE
from superfactor.features.speech import Speech, detect_speech

#: Channels are analysed in chunks of this length. The first usually proves that a call is one.
ANALYSIS_SECONDS = 20
#: The shortest speech that makes a channel distinct.
MIN_TURN_FRAMES = 40
#: A channel is not heard through another in which its speech has less than 1/4 of the power.
MAX_POWER_RATIO = 4
#: Speech at a similar level is distinct if this share of it differs from every other channel.
MIN_DIFFERENT_SHARE = 0.2
#: Speech has more than this share of its power above 1 kHz. Its rumble in a subwoofer has less.
MIN_TREBLE_SHARE = 1e-3
#: The largest delay of a copy or an echo.
MAX_SHIFT_FRAMES = 100
#: The number of speech frames over which power and bit errors are averaged.
POWER_FRAMES, ERROR_FRAMES = 21, 101
#: The fingerprints of unrelated speech differ in half of their bits, and a noisy copy's in fewer.
MAX_ERROR_RATE = 0.43


class ChannelFrames(NamedTuple):
    """One value for each 10 ms of a channel, with zeros after its end."""

    is_speech: Bools
    power: Floats
    #: The acoustic fingerprint, of every frame: the detector can miss a noisy copy.
    codes: Integers


def find_speech_channels(
    chunks: Iterable[Sequence[Audio | None]], priorities: Sequence[int]
) -> list[int]:
    """Return the indices of the channels that hold all the speech, without copies.

    Args:
        chunks: Each channel's next `ANALYSIS_SECONDS` of samples, or None after its end.
        priorities: Of two copies, the channel with the higher priority is kept, then the louder.

    Returns:
        Ascending indices. There are none if no channel has speech.
    """
    analyzed: list[list[ChannelFrames]] = []
    unproven = set(range(len(priorities)))
    for chunk in chunks:
        analyzed.append(latest := _analyze_channels(chunk, priorities))
        unproven = {
            index
            for index in unproven
            if _compare_speech(latest[index], latest[:index] + latest[index + 1 :])[0]
            < MIN_TURN_FRAMES
        }
        if not unproven:
            return list(range(len(priorities)))
    channels = {
        index: ChannelFrames(*map(np.concatenate, zip(*frames, strict=True)))
        for index, frames in enumerate(zip(*analyzed, strict=True))
    }
    ranks = {
        index: (priorities[index], frames.power[frames.is_speech].sum())
        for index, frames in channels.items()
    }
    for index in sorted(unproven, key=ranks.__getitem__):
        frames = channels.pop(index)
        dominant_count, different_count = _compare_speech(frames, list(channels.values()))
        min_different = max(MIN_TURN_FRAMES, MIN_DIFFERENT_SHARE * frames.is_speech.sum())
        if dominant_count >= MIN_TURN_FRAMES or different_count >= min_different:
            channels[index] = frames
    return sorted(channels)


def _analyze_channels(
    chunk: Sequence[Audio | None], priorities: Sequence[int]
) -> list[ChannelFrames]:
    """Return the frames of each channel. Channels with one source of speech get the same ones."""
    speeches = [None if audio is None else detect_speech(audio) for audio in chunk]
    channels = [_measure_frames(speech) for speech in speeches]
    # The channels of a stereo pair are adjacent.
    for (first, first_speech), (second, second_speech) in itertools.pairwise(
        (index, speech) for index, speech in enumerate(speeches) if speech and speech.seconds
    ):
        check_cancelled()
        source, copy = channels[first], channels[second]
        common = source.is_speech & copy.is_speech
        if priorities[first] != priorities[second] or common.sum() < MIN_TURN_FRAMES:
            continue
        power_ratio = float(copy.power[common].sum() / source.power[common].sum())
        # Music biases the measured gain, and most speech is in the centre.
        for gain in dict.fromkeys((1, round(power_ratio**0.5, 2))):
            if _cancels_speech(first_speech, second_speech, gain):
                channels[first] = source._replace(is_speech=source.is_speech | copy.is_speech)
                channels[second] = channels[first]._replace(power=gain**2 * source.power)
                break
    return channels


def _measure_frames(speech: Speech | None) -> ChannelFrames:
    check_cancelled()
    length = ANALYSIS_SECONDS * FRAME_RATE
    frames = ChannelFrames(*(np.zeros(length, dtype) for dtype in (bool, np.float32, np.uint32)))
    if speech and (count := len(speech.frames)):
        # A bin is 31.25 Hz wide. Every codec keeps 250 to 3,300 Hz.
        power = speech.spectra.get_power()
        frames.power[:count] = power[:, 8:106].sum(axis=1)
        spectrum = speech.frames.astype(np.float32) @ power
        if spectrum[32:].sum() > MIN_TREBLE_SHARE * spectrum.sum():
            frames.is_speech[:count] = speech.frames
        all_frames = Speech(speech.spectra, np.ones(count, bool))
        frames.codes[:count] = compute_acoustic_fingerprint(all_frames)
    return frames


def _cancels_speech(first: Speech, second: Speech, gain: float) -> bool:
    """Return whether `second - gain * first` has no speech, as with one voice over stereo music."""
    left, right = (speech.spectra.get_resampled(16000).samples for speech in (first, second))
    if len(left) != len(right):
        return False
    residual = detect_speech(Audio(right - np.float32(gain) * left, 16000))
    return bool(residual.frames.sum() < MIN_TURN_FRAMES)


def _compare_speech(channel: ChannelFrames, others: Sequence[ChannelFrames]) -> tuple[int, int]:
    """Return how many speech frames of `channel` dominate all `others`, and differ from them."""
    rows = np.flatnonzero(channel.is_speech)
    is_dominant, is_different = np.ones((2, len(rows)), bool)
    for other in others:
        if not (is_dominant | is_different).any():
            break
        check_cancelled()
        other_rows = (rows + _find_delay(channel, other)).clip(0, len(other.power) - 1)
        power, other_power = (
            _smooth(values, POWER_FRAMES)
            for values in (channel.power[rows], other.power[other_rows])
        )
        is_dominant &= power > MAX_POWER_RATIO * other_power
        bit_errors = np.bitwise_count(channel.codes[rows] ^ other.codes[other_rows])
        is_different &= _smooth(bit_errors / BIT_COUNT, ERROR_FRAMES) > MAX_ERROR_RATE
    return int(is_dominant.sum()), int(is_different.sum())


def _find_delay(channel: ChannelFrames, other: ChannelFrames) -> int:
    """Return the shift of `other` that best matches the speech of `channel`."""
    query = channel.codes * channel.is_speech
    shifts = find_shifts(query, other.codes)

    def count_matches(shift: int) -> float:
        return float((BIT_COUNT / 2 - count_bit_errors(query, other.codes, shift)[1]).sum())

    return max(
        itertools.chain([0], shifts[abs(shifts) <= MAX_SHIFT_FRAMES].tolist()), key=count_matches
    )


def _smooth(values: Floats, length: int) -> Floats:
    """Return the moving mean of an odd `length` of `values`, mirrored at the ends."""
    return np.convolve(
        np.pad(values, length // 2, "symmetric"), np.full(length, 1 / length), "valid"
    )
