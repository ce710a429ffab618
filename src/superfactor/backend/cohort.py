"""The impostors that scores are normalised against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.data import Bools, Floats, Integers, Stats, Vectors
from superfactor.data.subsystem_statistics import SubsystemStatistics


@dataclass(frozen=True, eq=False)
class QuantizedArray:
    """An array quantised to int8, with a scale for each row along its last axis."""

    levels: Integers
    scales: Floats

    @classmethod
    def from_floats(cls, values: Floats) -> QuantizedArray:
        scales = (np.abs(values).max(axis=-1, keepdims=True) / 127).astype(np.float32)
        return cls(np.rint(values / np.maximum(scales, 1e-30)).astype(np.int8), scales)

    def to_floats(self) -> Floats:
        return np.asarray((self.levels * self.scales).astype(np.float32, copy=False))


@dataclass(frozen=True, eq=False)
class Cohort:
    """Anonymous recordings, each with a class index and a speaker index.

    `vectors` are the default scorer's, precomputed for fast loading. The first few recordings, or
    all, also store their statistics, from which any other scorer computes its vectors.
    """

    groups: Integers
    speakers: Integers
    counts: Floats
    sums: QuantizedArray
    vectors: QuantizedArray | None = None
    #: Adaptive S-norm uses this many of the highest scores.
    top_count: int = 300
    #: Before that, cosine scorers subtract this fraction of the mean of the nearest neighbours.
    centering: float = 0.0
    neighbor_count: int = 50

    @classmethod
    def create_empty(cls) -> Cohort:
        no_indices, no_sums = np.zeros(0, np.int32), np.zeros((0, 1, 1), np.float32)
        return cls(no_indices, no_indices, no_sums[:, 0], QuantizedArray.from_floats(no_sums))

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def statistics(self) -> SubsystemStatistics:
        """The statistics of the recordings that store them."""
        count = len(self.counts)
        stats = Stats(self.counts, self.sums.to_floats())
        return SubsystemStatistics(stats, self.groups[:count], self.speakers[:count])

    def compute_eligibility_mask(self, batch: SubsystemStatistics | Vectors, size: int) -> Bools:
        """Return which of the first `size` members may normalise each recording (batch x size):
        those of the same class and a different speaker.
        """
        other_speaker: Bools = batch.speakers[:, None] != self.speakers[:size]
        same_class: Bools = other_speaker & (batch.groups[:, None] == self.groups[:size])
        # A class too small to estimate a deviation uses the whole cohort.
        return np.where(same_class.sum(axis=1, keepdims=True) >= 3, same_class, other_speaker)
