"""Acoustic fingerprints, which match the same audio after a codec, resampling or a gain change.

Each frame gets a few bits: whether the difference between two neighbouring bands is rising or
falling (Haitsma and Kalker, 2002). They identify neither the words nor the speaker.
"""

import numpy as np

from superfactor.data import Bools, Floats, Integers
from superfactor.data.arrays import label_runs
from superfactor.features.spectrum import build_triangular_filters, compute_bin_frequencies
from superfactor.features.speech import Speech

BIT_COUNT = 24
#: Bands are summed over this many frames, so that a shift of half a frame changes few bits.
SMOOTHING_FRAMES = 4
#: Unrelated speech differs in about half of its bits, and a copy in far fewer than this.
MAX_COPY_ERROR_RATE = 0.33
#: A match starts from SEED_FRAMES consecutive speech frames below MAX_SEED_ERROR_RATE. It extends
#: in both directions while windows of EDGE_FRAMES stay below MAX_COPY_ERROR_RATE.
SEED_FRAMES, MAX_SEED_ERROR_RATE, EDGE_FRAMES = 80, 0.27, 21
#: It also extends through noise, while windows of this many frames stay below this error rate.
NOISY_FRAMES, MAX_NOISY_ERROR_RATE = 161, 0.41


def compute_acoustic_fingerprint(speech: Speech) -> Integers:
    """Return a code for each frame, which is 0 outside the speech."""
    power = speech.spectra.get_power()
    bands = (
        power[:, :112]
        @ build_triangular_filters(compute_bin_frequencies(16000, 0.025), BIT_COUNT + 1, 250, 3300)[
            :112
        ]
    )
    padded = np.pad(bands, [(SMOOTHING_FRAMES, SMOOTHING_FRAMES), (0, 0)])
    smooth = sum(
        padded[shift:][: len(bands) + SMOOTHING_FRAMES] for shift in range(SMOOTHING_FRAMES)
    )
    slopes = np.diff(np.log(smooth + np.float32(1e-30)), axis=1)
    codes = (slopes[SMOOTHING_FRAMES:] > slopes[:-SMOOTHING_FRAMES]) @ (
        1 << np.arange(BIT_COUNT, dtype=np.uint32)
    )
    speech_codes: Integers = codes[: len(speech.frames)] * speech.frames[: len(codes)]
    return speech_codes


def find_shifts(query: Integers, reference: Integers, max_count: int = 8) -> Integers:
    """Return the likeliest shifts at which frame t of `query` is frame t + shift of `reference`.

    A copy preserves some codes exactly, and every such pair votes for its shift.
    """
    order = np.flatnonzero(reference)
    order = order[np.argsort(reference[order], kind="stable")]
    first = np.searchsorted(reference[order], query)
    match_counts = np.searchsorted(reference[order], query, "right") - first
    # Limit the votes per code: a frequent code is expensive and uninformative.
    votes = [
        order[first[rows] + offset] - rows
        for offset in range(4)
        for rows in [np.flatnonzero(match_counts > offset)]
    ]
    shifts, counts = np.unique(np.concatenate(votes), return_counts=True)
    likeliest: Integers = shifts[np.argsort(-counts, kind="stable")[:max_count]]
    return likeliest


def count_bit_errors(query: Integers, reference: Integers, shift: int) -> tuple[Integers, Integers]:
    """Return the indices in `query` where both have speech, and the differing bits at each."""
    rows = np.arange(max(-shift, 0), min(len(query), len(reference) - shift))
    rows = rows[(query[rows] > 0) & (reference[rows + shift] > 0)]
    return rows, np.bitwise_count(query[rows] ^ reference[rows + shift])


def is_copy(query: Integers, reference: Integers) -> bool:
    """Return whether most of the speech of `query` is also in `reference`."""
    error_counts = (
        count_bit_errors(query, reference, shift)[1]
        for shift in find_shifts(query, reference).tolist()
    )
    min_frames = 0.7 * np.count_nonzero(query)
    return any(
        len(bit_errors) > min_frames and bit_errors.mean() < MAX_COPY_ERROR_RATE * BIT_COUNT
        for bit_errors in error_counts
    )


def find_shared_frames(query: Integers, reference: Integers) -> Bools:
    """Return a mask of the frames of `query` that repeat audio of `reference`, at any shifts."""
    shared, tried = np.zeros(len(query), bool), set[int]()
    while True:
        # Each repetition has its own shift, so only unmatched frames vote.
        shifts, previous_count = (
            {*find_shifts(query * ~shared, reference).tolist()} - tried,
            shared.sum(),
        )
        for shift in shifts:
            shared[_find_copied_frames(query, reference, shift)] = True
        if shared.sum() == previous_count:
            return shared
        tried |= shifts


def _find_copied_frames(query: Integers, reference: Integers, shift: int) -> Integers:
    """Return the indices of the frames of `query` that `reference` repeats at `shift`."""
    rows, bit_errors = count_bit_errors(query, reference, shift)
    # Speech shorter than SEED_FRAMES must match entirely, with a lower error rate.
    length = min(SEED_FRAMES, int(np.count_nonzero(query)), int(np.count_nonzero(reference)))
    if len(rows) < max(length, EDGE_FRAMES):
        return rows[:0]
    error_rates = bit_errors / BIT_COUNT
    short_rates = _compute_moving_mean(error_rates, EDGE_FRAMES, MAX_COPY_ERROR_RATE)
    # Floor the error rates, so that an exact match cannot extend into unrelated neighbours.
    long_rates = _compute_moving_mean(
        short_rates.clip(MAX_COPY_ERROR_RATE), NOISY_FRAMES, MAX_NOISY_ERROR_RATE
    )
    run_indices = label_runs(
        matching := (short_rates < MAX_COPY_ERROR_RATE) | (long_rates < MAX_NOISY_ERROR_RATE)
    )
    means = np.convolve(error_rates, np.full(length, 1 / length), "valid")
    seed_runs = run_indices[
        np.flatnonzero(means < MAX_SEED_ERROR_RATE * length / SEED_FRAMES) + length // 2
    ]
    return rows[matching & (np.bincount(seed_runs, minlength=len(rows)) > 0)[run_indices]]


def _compute_moving_mean(values: Floats, length: int, pad_value: float) -> Floats:
    """Return the centred mean of an odd `length` of values, with `pad_value` past the ends."""
    padded = np.pad(values, length // 2, constant_values=pad_value)
    return np.convolve(padded, np.full(length, 1 / length), "valid")
