"""Baum-Welch statistics: all that the models keep of a recording."""

from dataclasses import dataclass

from superfactor.data.arrays import Floats, Integers, sum_by_group
from superfactor.data.batch import Batch


@dataclass(frozen=True, eq=False, repr=False)
class Stats(Batch):
    """Statistics of a batch of recordings under C Gaussians of F dimensions.

    `counts` (batch x C) are each Gaussian's summed posteriors. `sums` (batch x C x F) are its
    posterior-weighted frames, centred on its mean and divided by its standard deviation, so that
    neither appears in any later formula. An embedding has statistics too: its weight in seconds,
    and its weighted sum.
    """

    counts: Floats
    sums: Floats

    def __add__(self, other: Stats) -> Stats:
        return Stats(self.counts + other.counts, self.sums + other.sums)

    def apply_weight(self, weight: float) -> Stats:
        """Return the statistics with each frame weighted by `weight`."""
        return self if weight == 1 else Stats(self.counts * weight, self.sums * weight)

    @property
    def flat(self) -> Floats:
        """The sums as supervectors (batch x CF)."""
        return self.sums.reshape(len(self), self.sums.shape[1] * self.sums.shape[2])

    @property
    def frames(self) -> Floats:
        """Each recording's total count (batch x 1), to divide by: it is never quite zero."""
        totals: Floats = self.counts.sum(axis=1, keepdims=True).clip(1e-9)
        return totals

    def sum_by_group(self, group_indices: Integers) -> Stats:
        """Return one row for each group, as if its recordings were concatenated."""
        return Stats(
            sum_by_group(self.counts, group_indices), sum_by_group(self.sums, group_indices)
        )

    def subtract_offsets(self, offsets: Floats) -> Stats:
        """Return the statistics centred on means shifted by `offsets` (batch x C x F)."""
        return Stats(self.counts, self.sums - self.counts[:, :, None] * offsets)

    def select_gaussians(self, gaussian_indices: Integers) -> Stats:
        return Stats(
            self.counts.take(gaussian_indices, axis=1), self.sums.take(gaussian_indices, axis=1)
        )
