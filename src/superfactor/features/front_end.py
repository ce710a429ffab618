"""Cepstra, their derivatives and their normalisation."""

from functools import cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from superfactor.data import Bools, Floats, Integers
from superfactor.features.energy import build_voice_filter
from superfactor.features.spectrum import (
    FRAME_RATE,
    build_triangular_filters,
    compute_bin_frequencies,
)
from superfactor.features.speech import Speech
from superfactor.settings import Settings

SLIDING_FRAMES = 3 * FRAME_RATE
ALIGNMENT_FILTERS = 32


class FrontEnd(Settings):
    """Settings for converting audio of any rate to feature frames."""

    rate: int = Field(default=16000, ge=4000, le=48000, multiple_of=100)
    window: float = Field(default=0.025, ge=0.01, le=0.1)
    scale: Literal["mel", "linear"] = "mel"
    filters: int = Field(default=40, ge=2, le=256)
    low: float = Field(default=20, ge=0)
    #: The top of the last filter; by default 95% of half the rate.
    high: float | None = None
    #: How many cepstra after c0, and whether to keep c0, which is the frame's log energy.
    cepstra: int = Field(default=24, ge=1)
    energy: bool = True
    derivatives: int = Field(default=1, ge=0, le=3)
    normalisation: Literal["gain", "mean", "variance", "sliding"] = "gain"
    #: Append the absolute deltas of this many cepstra, which a mean of deltas cannot represent.
    magnitudes: int = Field(default=0, ge=0)
    #: Align each frame on this many mean-normalised mel cepstra and their deltas, which depend more
    #: on the phone than on the speaker. With 0, the frames themselves are aligned.
    alignment: int = Field(default=0, ge=0, lt=ALIGNMENT_FILTERS)
    #: Band powers are floored this many decibels below the speech, before their logarithm.
    floor: float = Field(default=70, gt=0, le=200)
    #: Of the speech, keep only frames within `depth` decibels of its loud ones, and `margin`
    #: above its quietest, where noise is. With a depth of 0, all are kept.
    depth: float = Field(default=0, ge=0)
    margin: float = Field(default=0, ge=0, le=100)
    #: The weight of a frame. Adjacent frames are correlated, so each is less than one observation.
    frame_weight: float = Field(default=1, gt=0, le=1)

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if not self.magnitudes <= self.cepstra < self.filters:
            raise ValueError("it must hold that magnitudes <= cepstra < filters")
        if not self.low < self.max_frequency <= self.rate / 2:
            raise ValueError("low must be below high, and high at most half the rate")
        return self

    @property
    def max_frequency(self) -> float:
        return 0.475 * self.rate if self.high is None else self.high

    @property
    def alignment_width(self) -> int:
        """The number of leading columns of a frame that are used only for alignment."""
        return 2 * (self.alignment + 1) if self.alignment else 0

    @property
    def width(self) -> int:
        """The number of columns after the alignment columns: F."""
        return (self.cepstra + self.energy) * (1 + self.derivatives) + self.magnitudes

    def extract_frames(self, speech: Speech) -> Floats:
        """Return the frames of `speech` (time x alignment_width + width), possibly none."""
        return self.extract_indexed_frames(speech)[0]

    def extract_indexed_frames(self, speech: Speech) -> tuple[Floats, Integers]:
        """Return the frames of `speech`, and each one's index among all frames of the audio."""
        key = tuple(value for name, value in vars(self).items() if name != "normalisation")
        if key not in speech.cepstra_cache:
            speech.cepstra_cache[key] = self._compute_cepstra(speech)
        orders, indices = speech.cepstra_cache[key]
        if not len(indices):
            return np.empty((0, self.alignment_width + self.width), np.float32), indices
        alignment_count = self.alignment_width // 2
        features = [order[:, alignment_count:] for order in orders]
        columns = [*features[: 1 + self.derivatives], np.abs(features[1][:, : self.magnitudes])]
        frames = self.normalize_frames(np.concatenate(columns, axis=1))
        if not alignment_count:
            return frames, indices
        statics, deltas = orders[0][:, :alignment_count], orders[1][:, :alignment_count]
        return np.concatenate(
            [statics - compute_column_means(statics), deltas, frames], axis=1
        ), indices

    def _compute_cepstra(self, speech: Speech) -> tuple[list[Floats], Integers]:
        """Return the selected frames' cepstra and each order of derivatives, and their indices."""
        filters, dct = _build_matrices(self)
        powers = speech.spectra.get_power(self.rate, self.window)[:, : len(filters)] @ filters
        indices = np.flatnonzero(speech.frames[: len(powers)])
        if len(indices) and self.depth:
            indices = indices[self._select_loud_frames(powers[indices, -1])]
        if not len(indices) or not (level := powers[indices, -1].mean()):
            return [], indices[:0]
        powers *= 1 / level
        powers += np.float32(10 ** (-self.floor / 10))
        cepstra = np.log(powers, out=powers) @ dct
        orders = [cepstra, compute_deltas(cepstra)]
        while len(orders) <= self.derivatives:
            orders.append(compute_deltas(orders[-1]))
        return [order.take(indices, axis=0) for order in orders], indices

    def _select_loud_frames(self, power: Floats) -> Bools:
        noise, loud = np.sort(power)[[len(power) * 3 // 100, len(power) * 4 // 5]]
        # Without pauses the noise estimate is only quiet speech, so cap it 10 dB below `loud`.
        min_power = min(noise * 10 ** (self.margin / 10), loud / 10)
        mask: Bools = power >= max(min_power, loud * 10 ** (-self.depth / 10))
        return mask

    def normalize_frames(self, frames: Floats) -> Floats:
        """Remove the recording's bias from `frames`, whose gain is already normalised."""
        if self.normalisation == "sliding":
            return frames - compute_sliding_mean(frames, SLIDING_FRAMES)
        if self.normalisation != "gain":
            frames = frames - compute_column_means(frames)
        if self.normalisation == "variance":
            frames /= np.sqrt(compute_column_means(frames * frames)) + 1e-6
        return frames


@cache
def _build_matrices(front_end: FrontEnd) -> tuple[Floats, Floats]:
    """Return the filters (bins x bands) up to the last used bin, voice band last, and their DCT."""
    hertz = compute_bin_frequencies(front_end.rate, front_end.window)
    alignment_bands = ALIGNMENT_FILTERS if front_end.alignment else 0
    filters = [
        build_triangular_filters(hertz, alignment_bands, front_end.low, front_end.max_frequency),
        build_triangular_filters(
            hertz, front_end.filters, front_end.low, front_end.max_frequency, front_end.scale
        ),
        build_voice_filter(front_end.rate, front_end.window)[:, None],
    ]
    alignment_dct = _build_dct(alignment_bands, np.arange(front_end.alignment_width // 2))
    feature_dct = _build_dct(
        front_end.filters, np.arange(0 if front_end.energy else 1, front_end.cepstra + 1)
    )
    dct = np.zeros(
        (alignment_bands + front_end.filters + 1, alignment_dct.shape[1] + feature_dct.shape[1]),
        np.float32,
    )
    dct[:alignment_bands, : alignment_dct.shape[1]] = alignment_dct
    dct[alignment_bands:-1, alignment_dct.shape[1] :] = feature_dct
    bank = np.hstack(filters)
    return bank[: np.flatnonzero(bank.any(axis=1))[-1] + 1], dct


def _build_dct(bands: int, orders: Integers) -> Floats:
    """Return the columns `orders` of the orthonormal discrete cosine transform."""
    angles = np.outer(np.arange(bands) + 0.5, orders) * np.pi / bands
    columns: Floats = np.cos(angles) * np.sqrt(np.where(orders, 2, 1) / bands)
    return columns


def compute_column_means(frames: Floats) -> Floats:
    """Return `frames.mean(axis=0)`, several times faster on narrow frames."""
    return np.asarray(np.full(len(frames), 1 / len(frames), frames.dtype) @ frames)


def compute_deltas(frames: Floats) -> Floats:
    """Return the regression slope over each five frames, with the end frames repeated."""
    padded = np.concatenate([frames[:1], frames[:1], frames, frames[-1:], frames[-1:]])
    deltas: Floats = padded[4:] - padded[:-4]
    deltas *= 2
    deltas += padded[3:-1]
    deltas -= padded[1:-3]
    deltas *= 0.1
    return deltas


def compute_sliding_mean(frames: Floats, length: int) -> Floats:
    """Return the mean of the `length` frames around each frame, shifted inwards at the ends."""
    length = min(length, len(frames))
    totals = np.cumsum(np.vstack([np.zeros_like(frames[:1]), frames]), axis=0, dtype=np.float64)
    starts = np.clip(np.arange(len(frames)) - length // 2, 0, len(frames) - length)
    return ((totals[starts + length] - totals[starts]) / length).astype(np.float32)
