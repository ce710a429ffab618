"""Score normalisation against a cohort of impostors.

Z-norm standardises a score by how its *enrolment* scores against the cohort, and T-norm by how its
*test* does. ZT-norm is Z and then T, with a cohort that was itself Z-normalised. S-norm is the mean
of Z and T, so it keeps a symmetric score symmetric. Adaptive S-norm uses only the members of the
cohort that score highest.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from superfactor.backend.cohort import Cohort
from superfactor.backend.options import Norm
from superfactor.data import Bools, Floats, Vectors
from superfactor.data.arrays import normalize_length
from superfactor.parallel import Executor, split_range

#: The maximum number of recordings per batch. Matrix products are faster on large batches.
BATCH_SIZE = 256
#: The mean of a vector's nearest impostors is kept in this many dimensions.
FOLDED_DIMENSION = 128
#: A mean and deviation that change nothing.
IDENTITY_MOMENTS = np.array([0, 1], np.float32)


def select_top_scores(scores: Floats, eligible: Bools, count: int) -> Bools:
    """Return a mask of each row's `count` highest eligible scores, or of all if there are fewer."""
    if count >= scores.shape[1]:
        return eligible
    masked = np.where(eligible, scores, -np.inf)
    mask: Bools = eligible & (masked >= np.partition(masked, -count, axis=1)[:, -count, None])
    return mask


def compute_moments(scores: Floats, eligible: Bools) -> Floats:
    """Return each row's mean and standard deviation over its eligible scores (rows x 2)."""
    counts = np.maximum(eligible.sum(axis=1), 1)
    means = (scores * eligible).sum(axis=1) / counts
    deviations = np.sqrt((np.square(scores - means[:, None]) * eligible).sum(axis=1) / counts)
    # Scores that do not vary cannot set a scale.
    deviations[deviations <= 1e-6 * np.abs(means)] = 1
    return np.column_stack([means, deviations]).astype(np.float32)


def standardize_scores(scores: Floats, score_moments: Floats) -> Floats:
    return (scores - score_moments[..., 0]) / score_moments[..., 1]


def normalize_scores(scores: Floats, enroll: Floats, test: Floats, norm: Norm) -> Floats:
    """Standardise `scores` by the `enroll` and `test` moments that `norm` uses."""
    if norm in ("s", "as"):
        return (standardize_scores(scores, enroll) + standardize_scores(scores, test)) / 2
    scores = standardize_scores(scores, enroll) if "z" in norm else scores
    return standardize_scores(scores, test) if "t" in norm else scores


def _fold_columns(rows: Floats) -> Floats:
    """Sum the blocks of FOLDED_DIMENSION columns, which roughly preserves the rows' cosines."""
    if not rows.shape[1]:
        return rows
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % FOLDED_DIMENSION)])
    return np.asarray(padded.reshape(len(rows), -1, FOLDED_DIMENSION).sum(axis=1))


class ProductScorer(Protocol):
    """The part of a scorer's interface that normalisation uses."""

    @property
    def spherical(self) -> bool: ...

    def compute_scores(self, enroll: Floats, test: Floats) -> Floats: ...


class Normalizer:
    """Normalises one scorer's vectors against its cohort. `get_members` lazily returns the cohort's
    vectors, as enrolments or as tests.
    """

    def __init__(
        self, scorer: ProductScorer, cohort: Cohort, get_members: Callable[[bool], Vectors]
    ) -> None:
        self.scorer, self.cohort, self.get_members = scorer, cohort, get_members
        self._z_normalized: Vectors | None = None

    def add_moments(
        self, vectors: Vectors, norm: Norm, executor: Executor, *, enrolled: bool
    ) -> Vectors:
        """Return `vectors` with the moments of their scores against the cohort."""
        members = self.get_members(not enrolled)
        if norm == "zt" and not enrolled:
            if self._z_normalized is None:
                self._z_normalized = self.add_moments(members, "z", executor, enrolled=True)
            members = self._z_normalized
        product, top_count = (
            self.scorer.compute_scores,
            self._scale_count(self.cohort.top_count, members),
        )
        centering = self.cohort.centering * (norm == "as" and self.scorer.spherical)
        neighbor_count = self._scale_count(self.cohort.neighbor_count, members)

        def process_batch(batch: tuple[Floats, Bools]) -> tuple[Floats | None, Floats, Floats]:
            values, eligible = batch
            centers: Floats = np.zeros((len(values), 0), np.float32)
            if centering:
                # What a vector shares with its nearest impostors is mostly microphone and room.
                neighbor_mask = select_top_scores(
                    values @ members.values.T, eligible, neighbor_count
                )
                weights = neighbor_mask * (
                    centering / np.maximum(neighbor_mask.sum(axis=1, keepdims=True), 1)
                )
                centers = weights.astype(np.float32) @ members.values
                values = normalize_length(values - centers)
            if enrolled:
                scores = product(values, members.values)
            else:
                scores = standardize_scores(product(members.values, values).T, members.moments)
            score_moments = compute_moments(
                scores, select_top_scores(scores, eligible, top_count) if norm == "as" else eligible
            )
            return (
                values if centering else None,
                score_moments,
                normalize_length(_fold_columns(centers)),
            )

        blocks = split_range(len(vectors), min(len(vectors) // 2 + 1, BATCH_SIZE))
        batches = [
            (
                vectors.values[block],
                self.cohort.compute_eligibility_mask(vectors[block], len(members)),
            )
            for block in blocks
        ]
        values = np.empty_like(vectors.values) if centering else vectors.values
        score_moments = np.empty_like(vectors.moments)
        directions = np.empty((len(vectors), FOLDED_DIMENSION * bool(centering)), np.float32)
        results = zip(blocks, executor.map(process_batch, batches), strict=True)
        for block, (centered, score_moments[block], directions[block]) in results:
            if centered is not None:
                values[block] = centered
        return replace(vectors, values=values, moments=score_moments, neighbors=directions)

    def _scale_count(self, count: int, members: Vectors) -> int:
        """Scale `count` by the fraction of the cohort that is in `members`."""
        return max(count * len(members) // len(self.cohort), min(count, 20))
