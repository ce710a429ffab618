"""Linear support vector machines, each of one speaker against the cohort, trained all at once.

With one positive example, the widest margin points from that example to the nearest point of the
negatives' convex hull. So training is a search over the weights that mix the negatives.
"""

import numpy as np

from superfactor.data import Bools, Floats

#: Added to the kernel's diagonal, which makes the margin soft (a squared hinge loss).
KERNEL_RIDGE = 0.1
ITERATION_COUNT = 120


class CohortSvm:
    def __init__(self, cohort: Floats) -> None:
        self.cohort = cohort
        self.kernel = cohort @ cohort.T + KERNEL_RIDGE * np.eye(len(cohort), dtype=np.float32)
        # The weights always add up to one, so only the centred kernel limits the step.
        centered = self.kernel - self.kernel.mean(axis=0)
        centered -= centered.mean(axis=1, keepdims=True)
        self.step_size = 1 / (float(np.linalg.norm(centered @ centered)) ** 0.5 + KERNEL_RIDGE)

    def fit(self, positives: Floats, eligible: Bools) -> Floats:
        """Return [w b] for each positive, by accelerated projected gradient descent."""
        cross = positives @ self.cohort.T
        weights: Floats = np.zeros_like(cross)
        lookahead = weights
        for iteration in range(ITERATION_COUNT):
            updated = np.where(
                eligible, lookahead - self.step_size * (lookahead @ self.kernel - cross), -1e3
            )
            previous, weights = weights, project_onto_simplex(updated)
            lookahead = weights + iteration / (iteration + 3) * (weights - previous)
        normals = positives - weights @ self.cohort
        gaps = np.square(normals).sum(axis=1) + KERNEL_RIDGE * (1 + np.square(weights).sum(axis=1))
        margins = np.einsum("ij,ij->i", normals, positives) + KERNEL_RIDGE
        scaled: Floats = np.column_stack([2 * normals, gaps - 2 * margins]) / gaps[:, None]
        return scaled


def project_onto_simplex(rows: Floats) -> Floats:
    """Return the nearest rows that are non-negative and sum to one."""
    counts = np.arange(1, rows.shape[1] + 1, dtype=rows.dtype)
    shifts = (np.sort(rows, axis=1)[:, ::-1].cumsum(axis=1) - 1) / counts
    projected: Floats = np.maximum(rows - shifts.max(axis=1, keepdims=True), 0)
    return projected
