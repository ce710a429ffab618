"""Convert frames to statistics: a UBM aligns the frames, and each Gaussian whitens its sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.data import Floats, Integers, Stats
from superfactor.jfa.gmm import Gmm


@dataclass(frozen=True, eq=False)
class Scatter:
    """Each Gaussian's weighted sum of [1, x] [1, x]' over some frames (C x 1+F x 1+F)."""

    sums: Floats

    def __add__(self, other: Scatter) -> Scatter:
        return Scatter(self.sums + other.sums)


@dataclass(frozen=True, eq=False)
class Whitening:
    """A mean (C x F) and an inverse square root of a full covariance (C x F x F) per Gaussian.

    They cost one small product per recording, where a full-covariance UBM costs one per frame.
    """

    means: Floats
    inverse_roots: Floats

    @classmethod
    def fit(cls, scatter: Scatter) -> Whitening:
        # Smooth each Gaussian with F frames of the global scatter, so that none is singular.
        total = scatter.sums.sum(axis=0)
        sums = scatter.sums + total * (len(total) / total[0, 0])
        moments = sums / sums[:, :1, :1]
        means = moments[:, 0, 1:]
        covariances = moments[:, 1:, 1:] - means[:, :, None] * means[:, None]
        deviations = np.sqrt(np.maximum(covariances.diagonal(0, 1, 2), 1e-12))[:, :, None]
        eigenvalues, eigenvectors = np.linalg.eigh(covariances / deviations / deviations.mT)
        inverse_roots = (
            (eigenvectors / np.sqrt(eigenvalues + 0.01)[:, None]) @ eigenvectors.mT / deviations
        )
        return cls(means.astype(np.float32), inverse_roots.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Aligner:
    """The UBM aligns on the first columns of a frame, and statistics cover the last columns. By
    default both are the whole frame, whitened by the UBM's means and variances.
    """

    ubm: Gmm
    whitening: Whitening | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """C and F."""
        return (self.whitening or self.ubm).means.shape

    def get_alignment_features(self, frames: Floats) -> Floats:
        return frames[:, : self.ubm.means.shape[1]]

    def compute_stats(self, frames: Floats) -> Stats:
        if self.whitening is None:
            return self.ubm.compute_stats(frames)
        counts, sums = self.ubm.accumulate_values(
            self.get_alignment_features(frames), frames[:, -self.shape[1] :]
        )
        centered = (sums - counts[:, None] * self.whitening.means).astype(np.float32)
        whitened = (centered[:, None] @ self.whitening.inverse_roots)[:, 0]
        return Stats(counts.astype(np.float32)[None], whitened[None])

    def whiten_frames(self, frames: Floats, gaussian: int) -> Floats:
        """Return `frames` centred and whitened for the Gaussian at index `gaussian`."""
        if self.whitening is None:
            whitened: Floats = (frames - self.ubm.means[gaussian]) / self._deviations[gaussian]
            return whitened.astype(np.float32)
        centered = frames[:, -self.shape[1] :] - self.whitening.means[gaussian]
        return np.asarray(centered @ self.whitening.inverse_roots[gaussian])

    @cached_property
    def _deviations(self) -> Floats:
        return np.sqrt(self.ubm.variances)

    def compute_sparse_posteriors(
        self, frames: Floats, min_posterior: float
    ) -> list[tuple[Integers, Floats]]:
        """Return each Gaussian's frame indices and posteriors above `min_posterior`."""
        posteriors = np.ascontiguousarray(
            self.ubm.compute_posteriors(self.get_alignment_features(frames)).T
        )
        indices = [np.flatnonzero(row > min_posterior) for row in posteriors]
        return [(rows, row[rows]) for rows, row in zip(indices, posteriors, strict=True)]

    def compute_scatter(self, frames: Floats, width: int) -> Scatter:
        """Return the input of `Whitening.fit` for the last `width` columns of `frames`."""
        extended = np.column_stack([np.ones(len(frames)), frames[:, -width:]])
        weighted = (
            extended[rows] * np.sqrt(posteriors)[:, None]
            for rows, posteriors in self.compute_sparse_posteriors(
                frames, min(0.01, 0.5 / len(self.ubm))
            )
        )
        return Scatter(np.stack([rows.T @ rows for rows in weighted]))
