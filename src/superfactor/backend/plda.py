"""Session compensation and PLDA for short vectors: speaker factors, i-vectors, embeddings."""

from dataclasses import dataclass

import numpy as np

from superfactor.data import Floats, Integers
from superfactor.data.arrays import normalize_length, sum_by_group


@dataclass(frozen=True, eq=False)
class Plda:
    """A two-covariance model of length-normalised vectors.

    After centring and `projection`, a speaker's recordings scatter with unit covariance, and
    speakers scatter with the diagonal covariance `between`.
    """

    mean: Floats
    projection: Floats
    between: Floats

    @classmethod
    def fit(cls, vectors: Floats, speaker_indices: Integers, shrinkage: float) -> Plda:
        """Fit, adding `shrinkage` times the mean within-speaker variance in every direction.

        A small value guards against few speakers. A large one shrinks only the noisiest directions.
        """
        rows = normalize_length(vectors.astype(np.float64))
        mean, sizes = rows.mean(axis=0), np.bincount(speaker_indices)
        speaker_means = sum_by_group(rows - mean, speaker_indices) / sizes[:, None]
        residuals = rows - mean - speaker_means[speaker_indices]
        within = residuals.T @ residuals / max(len(rows) - len(sizes), 1)
        # A speaker's mean still holds 1/n of the within-speaker scatter.
        between = speaker_means.T @ speaker_means / len(sizes) - within * np.mean(1 / sizes)
        eigenvalues, eigenvectors = np.linalg.eigh(within)
        floor = shrinkage * eigenvalues.mean() + 1e-4 * rows.var(axis=0).mean() + 1e-12
        whitener = eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + floor)
        between_variances, rotation = np.linalg.eigh(whitener.T @ between @ whitener)
        arrays = mean, whitener @ rotation, np.maximum(between_variances, 0)
        return cls(*(array.astype(np.float32) for array in arrays))

    def center_vectors(self, vectors: Floats) -> Floats:
        return normalize_length(vectors) - self.mean

    def compensate_vectors(self, vectors: Floats) -> Floats:
        """Shrink the directions in which one speaker's recordings differ."""
        return np.asarray(self.center_vectors(vectors) @ self.projection)

    def build_enrollment_rows(self, vectors: Floats, speaker_indices: Integers) -> Floats:
        """Return rows whose product with a test row is log p(test | speaker) - log p(test).

        In each dimension, n recordings of mean m predict a test of mean n b m / (1 + n b) and
        variance 1 + b / (1 + n b), where an impostor's has mean 0 and variance 1 + b.
        """
        sizes = np.bincount(speaker_indices).astype(np.float32)[:, None]
        posterior_variance = self.between / (1 + sizes * self.between)
        mean = posterior_variance * sum_by_group(self.compensate_vectors(vectors), speaker_indices)
        variance = 1 + posterior_variance
        impostor_variance = 1 + self.between
        constant = (np.log(impostor_variance / variance) - mean**2 / variance).sum(axis=1) / 2
        return np.column_stack(
            [mean / variance, (1 / impostor_variance - 1 / variance) / 2, constant]
        )

    def build_test_rows(self, vectors: Floats) -> Floats:
        rows = self.compensate_vectors(vectors)
        return np.column_stack([rows, rows**2, np.ones(len(rows), np.float32)])
