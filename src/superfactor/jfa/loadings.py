"""A low-rank model of how the Gaussians' means move: offsets = W w, with w ~ N(0, I)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.data import Floats, Integers, Stats
from superfactor.jfa.solvers import (
    Operator,
    pack_symmetric,
    solve_conjugate_gradients,
    unpack_symmetric,
)
from superfactor.parallel import split_range


@dataclass(frozen=True, eq=False)
class Subspace:
    """Loadings W (C x F x R), in units of the UBM's standard deviations.

    Given counts N and sums f, the factors w are Gaussian with precision
    L = I + sum_c N_c W_c' W_c and mean L^-1 W' f.
    """

    loadings: Floats

    def __reduce__(self) -> tuple[type[Subspace], tuple[Floats]]:
        # Do not pickle the cached tables, which are many times larger than the loadings.
        return Subspace, (self.loadings,)

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> Subspace:
        """Return a subspace of rank 0, for C Gaussians of F dimensions."""
        return cls(np.zeros((*shape, 0), np.float32))

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[2])

    @property
    def matrix(self) -> Floats:
        """W as a matrix (CF x R)."""
        gaussian_count, width, rank = self.loadings.shape
        return self.loadings.reshape(gaussian_count * width, rank)

    def stack_loadings(self, other: Subspace) -> Subspace:
        """Return both loadings concatenated along the rank axis, as in [V U]."""
        return Subspace(np.concatenate([self.loadings, other.loadings], axis=2))

    def select_gaussians(self, gaussian_indices: Integers) -> Subspace:
        return Subspace(self.loadings[gaussian_indices])

    def compute_offsets(self, factors: Floats) -> Floats:
        """Return W w (batch x C x F)."""
        return np.asarray((factors @ self.matrix.T).reshape(len(factors), *self.loadings.shape[:2]))

    def predict_stats(self, counts: Floats, factors: Floats) -> Stats:
        """Return the expected statistics N W w for `counts` and `factors`."""
        # With the batch as the last axis in memory, BLAS is up to a third faster.
        sums = (self.matrix @ factors.T).reshape(*self.loadings.shape[:2], len(factors))
        sums *= np.ascontiguousarray(counts.T)[:, None]
        return Stats(counts, sums.transpose(2, 0, 1))

    def project_stats(self, stats: Stats) -> Floats:
        """Return W' f (batch x R)."""
        return np.asarray(stats.flat @ self.matrix)

    @cached_property
    def grams(self) -> Floats:
        """Each W_c' W_c, packed, so that a batch's precisions are one product with its counts."""
        table = np.empty((len(self.loadings), self.rank * (self.rank + 1) // 2), np.float32)
        for block in split_range(len(table), 4):
            table[block] = pack_symmetric(self.loadings[block].mT.copy() @ self.loadings[block])
        return table

    def compute_packed_precisions(self, counts: Floats) -> Floats:
        packed: Floats = counts @ self.grams
        packed[:, np.arange(1, self.rank + 1).cumsum() - 1] += 1
        return packed

    def compute_precisions(self, counts: Floats) -> Floats:
        """Return L (batch x R x R)."""
        return unpack_symmetric(self.compute_packed_precisions(counts), self.rank)

    def estimate_factors(self, stats: Stats) -> Floats:
        """Return the posterior means (batch x R), without forming any L."""
        if not self.rank:
            return np.zeros((len(stats), 0), np.float32)
        basis, rotated = self.principal_axes

        def build_operators(rows: Integers, _: Integers) -> tuple[Operator, Operator]:
            counts = stats.counts[rows]
            diagonal = 1 + counts @ rotated.gram_diagonals
            return (
                lambda factors: (
                    factors + rotated.project_stats(rotated.predict_stats(counts, factors))
                ),
                lambda residuals: residuals / diagonal,
            )

        solution = solve_conjugate_gradients(
            build_operators, rotated.project_stats(stats), np.arange(len(stats))
        )
        return np.asarray(solution @ basis.T)

    @cached_property
    def principal_axes(self) -> tuple[Floats, Subspace]:
        """The eigenvectors of W' W, and W in that basis, where every L is nearly diagonal."""
        matrix = self.matrix
        if len(matrix) < self.rank:
            # The means lie in the span of W's few rows, so solve in that smaller space.
            basis = np.linalg.svd(matrix, full_matrices=False).Vh.T
        else:
            basis = np.linalg.eigh(matrix.T @ matrix).eigenvectors
        rotated = (matrix @ basis).reshape(*self.loadings.shape[:2], basis.shape[1])
        return basis, Subspace(rotated)

    @cached_property
    def gram_diagonals(self) -> Floats:
        """The diagonal of each W_c' W_c (C x R)."""
        diagonals: Floats = np.einsum("cfr,cfr->cr", self.loadings, self.loadings)
        return diagonals
