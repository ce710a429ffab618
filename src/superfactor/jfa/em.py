"""The EM shared by eigenvoices, eigenchannels and i-vectors, which differ only in their rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from superfactor.data import Floats, Stats
from superfactor.jfa.loadings import Subspace
from superfactor.jfa.solvers import compute_inverse_factor, pack_symmetric, unpack_symmetric
from superfactor.parallel import ThreadExecutor, split_range

#: Elements in the stack of R x R matrices that is factorised at a time, to stay in cache.
BLOCK_SIZE = 1 << 20


@dataclass(eq=False)
class Expectations:
    """The E step's sums over rows i. Symmetric matrices are packed."""

    weighted: Floats  #: sum_i N_ic E[w w'] for each Gaussian (C x packed)
    cross: Floats  #: sum_i f_i E[w]' (CF x R)
    second_moment: Floats  #: sum_i E[w w'] (packed)
    row_count: int
    frame_count: float
    #: log p(statistics | W) - log p(statistics | UBM), with the factors integrated out.
    log_likelihood: float

    def __add__(self, other: Expectations) -> Expectations:
        return Expectations(*_add_fields(self, other))

    @property
    def objective(self) -> float:
        """Gain in log-likelihood per frame over the UBM. EM never lowers it."""
        return self.log_likelihood / self.frame_count


def run_e_step(subspace: Subspace, stats: Stats) -> Expectations:
    """Run the E step on `stats`. A row's log-likelihood is (w' W' f - log det L) / 2."""
    rank, projected = subspace.rank, subspace.project_stats(stats)
    means = np.empty_like(projected)
    packed = subspace.compute_packed_precisions(stats.counts)
    log_likelihood = 0.0
    for block in split_range(len(stats), max(BLOCK_SIZE // rank**2, 1)):
        factor = compute_inverse_factor(unpack_symmetric(packed[block], rank))
        whitened = factor @ projected[block, :, None]
        means[block] = (whitened.mT @ factor)[:, 0]
        log_likelihood += float(np.square(whitened).sum(dtype=np.float64)) / 2
        log_likelihood += float(np.log(factor.diagonal(0, 1, 2)).sum(dtype=np.float64))
        # E[w w'] = M' M + w w' is one product. It overwrites the precision.
        stacked = np.concatenate([factor, means[block, None]], axis=1)
        packed[block] = pack_symmetric(stacked.mT @ stacked)
    return Expectations(
        weighted=stats.counts.T @ packed,
        cross=stats.flat.T @ means,
        second_moment=packed.sum(axis=0, dtype=np.float64),
        row_count=len(stats),
        frame_count=float(stats.counts.sum(dtype=np.float64)),
        log_likelihood=log_likelihood,
    )


def run_m_step(sums: Expectations, executor: ThreadExecutor, ridge: float = 0.0) -> Subspace:
    """Solve W_c (sum_i N_ic E[w w'] + ridge I) = sum_i f_ic E[w]' for each Gaussian c.

    `ridge` is a Gaussian prior on the loadings, as a fraction of the mean count per Gaussian.
    """
    gaussian_count, rank = len(sums.weighted), sums.cross.shape[1]
    cross = sums.cross.reshape(gaussian_count, -1, rank)
    prior = ridge * sums.frame_count / gaussian_count

    def solve_block(block: slice) -> Floats:
        weighted = unpack_symmetric(sums.weighted[block], rank)
        diagonal = np.einsum("cii->ci", weighted)
        # The small terms keep a Gaussian with no frames, or float32 rounding, from being singular.
        diagonal += prior + 1e-6 * diagonal.mean(axis=1, keepdims=True) + 1e-6
        factor = compute_inverse_factor(weighted)
        return np.asarray(cross[block] @ factor.mT @ factor)

    blocks = split_range(gaussian_count, max(BLOCK_SIZE // rank**2, 1))
    return Subspace(np.concatenate(list(executor.map(solve_block, blocks))))


def minimize_divergence(subspace: Subspace, sums: Expectations) -> Subspace:
    """Rescale W so that the factors of the E step are standard normal, like their prior."""
    lower = np.linalg.cholesky(unpack_symmetric(sums.second_moment / sums.row_count, subspace.rank))
    return Subspace((subspace.matrix @ lower.astype(np.float32)).reshape(subspace.loadings.shape))


@dataclass(frozen=True, eq=False)
class RandomizedSvd:
    """One pass of a randomised SVD of the rows, which initialises EM near its optimum."""

    #: The scatter of the rows' noise-whitened means, times some directions (CF x R).
    directions: Floats
    counts: Floats
    row_count: int

    @classmethod
    def from_stats(cls, directions: Floats, stats: Stats) -> RandomizedSvd:
        rows = Stats(stats.counts, stats.sums / np.sqrt(stats.counts + 1)[:, :, None]).flat
        return cls(rows.T @ (rows @ directions), stats.counts.sum(axis=0), len(stats))

    def __add__(self, other: RandomizedSvd) -> RandomizedSvd:
        return RandomizedSvd(*_add_fields(self, other))

    def to_subspace(self) -> Subspace:
        """Return loadings along `directions`, scaled to exceed the noise of an average row."""
        basis = orthonormalize_columns(self.directions)
        scales = 2 / np.sqrt(self.counts / self.row_count + 1)
        return Subspace(basis.reshape(len(scales), -1, basis.shape[1]) * scales[:, None, None])


def orthonormalize_columns(directions: Floats) -> Floats:
    """Return an orthonormal basis of the columns by falling singular value; zero past the rank."""
    eigenvalues, basis = np.linalg.eigh(directions.T.astype(np.float64) @ directions)
    scales = 1 / np.sqrt(np.maximum(eigenvalues, 1e-9 * eigenvalues[-1] + 1e-30))
    rotation: Floats = (basis * scales)[:, ::-1].astype(np.float32)
    return np.asarray(directions @ rotation)


@dataclass(frozen=True, eq=False)
class DiagonalExpectations:
    """The E step's sums for D, whose every element is a subspace of rank one (C x F each)."""

    cross: Floats
    weighted: Floats
    frame_count: float
    log_likelihood: float

    @classmethod
    def from_residuals(cls, diagonal: Floats, residuals: Stats) -> DiagonalExpectations:
        """Run the E step. Each element of z has precision l = 1 + N d^2 and mean d r / l."""
        counts = residuals.counts[:, :, None]
        variances = 1 / (1 + counts * np.square(diagonal))
        means = diagonal * residuals.sums * variances
        cross = np.einsum("icf,icf->cf", residuals.sums, means)
        weighted = np.einsum("ic,icf->cf", residuals.counts, np.square(means) + variances)
        gain = (diagonal * cross).sum(dtype=float) + np.log(variances).sum(dtype=float)
        return cls(cross, weighted, float(counts.sum(dtype=float)), float(gain) / 2)

    def __add__(self, other: DiagonalExpectations) -> DiagonalExpectations:
        return DiagonalExpectations(*_add_fields(self, other))

    @property
    def objective(self) -> float:
        return self.log_likelihood / self.frame_count

    def run_m_step(self) -> Floats:
        return self.cross / np.maximum(self.weighted, 1e-10)


def _add_fields(left: object, right: object) -> list[Any]:
    return [value + vars(right)[name] for name, value in vars(left).items()]
