"""A mixture of diagonal Gaussians: the universal background model (UBM), and its EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.data import Floats, Stats

#: Posteriors are computed for this many (Gaussian, frame) pairs at a time, to stay in cache.
BLOCK_SIZE = 512 * 1024
#: The minimum variance, as a fraction of the data's global variance.
VARIANCE_FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class Moments:
    """The E step's result: each Gaussian's sums of [1, x, x^2], and the log-likelihood."""

    sums: Floats
    log_likelihood: float

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.sums + other.sums, self.log_likelihood + other.log_likelihood)

    @property
    def objective(self) -> float:
        """Log-likelihood per frame."""
        return self.log_likelihood / float(self.sums[:, 0].sum())


@dataclass(frozen=True, eq=False)
class Gmm:
    """`weights` (C), `means` (C x F) and `variances` (C x F)."""

    weights: Floats
    means: Floats
    variances: Floats

    @classmethod
    def create_standard(cls, dimensions: int) -> Gmm:
        """Return one unit Gaussian. A single EM step fits it to any data."""
        return cls(np.ones(1), np.zeros((1, dimensions)), np.ones((1, dimensions)))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _center(self) -> Floats:
        """The origin that frames are centred on, so that x^2 stays within float32's precision."""
        return np.asarray((self.weights @ self.means).astype(np.float32))

    @cached_property
    def _coefficients(self) -> Floats:
        """log(w_c N(x; m_c, v_c)) is row c of this matrix times [1, x, x^2]."""
        means, variances = self.means - self._center, self.variances
        constant = np.log(self.weights) - 0.5 * np.sum(
            np.log(2 * np.pi * variances) + means**2 / variances, axis=1
        )
        return np.column_stack([constant, means / variances, -0.5 / variances]).astype(np.float32)

    def _iter_blocks(
        self, frames: Floats
    ) -> Iterator[tuple[slice, Floats, Floats, Floats, Floats]]:
        """Yield, for each block of T frames: its slice, [1, x, x^2] (T x 1+2F), likelihoods (C x T)
        relative to each frame's maximum, their sums (T), and the logarithm of that maximum.
        """
        width = frames.shape[1]
        size = min(max(BLOCK_SIZE // len(self), 128), 1024)
        ones = np.ones(len(self), np.float32)
        for start in range(0, len(frames), size):
            rows = slice(start, start + size)
            centered = np.subtract(frames[rows], self._center, dtype=np.float32)
            powers = np.ones((len(centered), 1 + 2 * width), np.float32)
            powers[:, 1 : 1 + width] = centered
            powers[:, 1 + width :] = centered * centered
            relative = self._coefficients @ powers.T
            log_max = relative.max(axis=0)
            relative -= log_max
            # Flooring avoids subnormal numbers, which are many times slower.
            relative.clip(-50, 0, out=relative)
            np.exp(relative, out=relative)
            yield rows, powers, relative, ones @ relative, log_max

    def compute_moments(self, frames: Floats) -> Moments:
        """Run the E step on `frames`."""
        sums, log_likelihood = np.zeros(self._coefficients.shape), 0.0
        for _, powers, relative, totals, log_max in self._iter_blocks(frames):
            # Dividing the frames by the totals is far less work than dividing the likelihoods.
            powers /= totals[:, None]
            sums += relative @ powers
            log_likelihood += float((log_max + np.log(totals)).sum(dtype=np.float64))
        return Moments(sums, log_likelihood)

    def compute_posteriors(self, frames: Floats) -> Floats:
        """Return the probability of each Gaussian for each frame (T x C)."""
        blocks = [relative / totals for _, _, relative, totals, _ in self._iter_blocks(frames)]
        return np.concatenate(blocks, axis=1).T

    def accumulate_values(self, frames: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return counts (C) and sums (C x F) of `values`, weighted by `frames`' posteriors."""
        width = 1 + values.shape[1]
        sums = np.zeros((len(self), width))
        for rows, _, relative, totals, _ in self._iter_blocks(frames):
            # A product is quicker when its width fills whole vector registers.
            weighted = np.zeros((len(totals), width + -width % 16), np.float32)
            weighted[:, 0] = 1 / totals
            np.multiply(values[rows], weighted[:, :1], out=weighted[:, 1:width])
            sums += (relative @ weighted)[:, :width]
        # The sums of a Gaussian with no frames come only from the likelihood floor.
        sums[sums[:, 0] < 1e-9] = 0
        return sums[:, 0], sums[:, 1:]

    def compute_stats(self, frames: Floats) -> Stats:
        """Return the Baum-Welch statistics of one recording, as a batch of one."""
        counts, sums = self.accumulate_values(frames, frames)
        whitened = (sums - counts[:, None] * self.means) * self._scales
        return Stats(counts.astype(np.float32)[None], whitened.astype(np.float32)[None])

    @cached_property
    def _scales(self) -> Floats:
        return 1 / np.sqrt(self.variances)

    def run_m_step(self, moments: Moments) -> Gmm:
        """Return the updated mixture. A Gaussian with almost no frames keeps its parameters."""
        counts = moments.sums[:, :1]
        first, second = np.hsplit(moments.sums[:, 1:], 2)
        global_variance = second.sum(0) / counts.sum() - (first.sum(0) / counts.sum()) ** 2
        means = first / counts
        variances = np.maximum(second / counts - means**2, VARIANCE_FLOOR * global_variance + 1e-10)
        weights = np.maximum(counts[:, 0], 1e-3)
        return Gmm(
            weights / weights.sum(),
            np.where(counts > 3, means + self._center, self.means),
            np.where(counts > 3, variances, self.variances),
        )

    def split_gaussians(self, rng: np.random.Generator) -> Gmm:
        """Run one LBG split. Gaussian i becomes 2i and 2i + 1, so nearby indices are similar."""
        step = 0.2 * np.sqrt(self.variances) * rng.choice([-1.0, 1.0], self.means.shape)
        children = np.stack([self.means - step, self.means + step], axis=1)
        return Gmm(
            np.repeat(self.weights / 2, 2),
            children.reshape(2 * len(self), -1),
            np.repeat(self.variances, 2, axis=0),
        )
