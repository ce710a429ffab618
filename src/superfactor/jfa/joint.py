"""Joint Factor Analysis: a recording's means are m + V y + D z + U x."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from superfactor.data import Floats, Integers, Stats
from superfactor.data.arrays import broadcast_group_sums, find_group_starts
from superfactor.jfa.loadings import Subspace
from superfactor.jfa.solvers import Operator, solve_conjugate_gradients


@dataclass(frozen=True, eq=False)
class Factors:
    """Posterior means. A speaker has one y and one D z; each of their recordings has an x."""

    speaker: Floats  #: y (speakers x rank of V)
    residual: Floats | None  #: D z (speakers x C x F), or None without D
    session: Floats  #: x (recordings x rank of U)


@dataclass(frozen=True, eq=False)
class Jfa:
    """V, U and the diagonal of D (C x F). ISV has a V of rank 0; MAP has a U of rank 0 too."""

    eigenvoices: Subspace
    eigenchannels: Subspace
    diagonal: Floats

    def __reduce__(self) -> tuple[type[Jfa], tuple[Subspace, Subspace, Floats]]:
        return Jfa, (self.eigenvoices, self.eigenchannels, self.diagonal)

    @cached_property
    def _stacked(self) -> Subspace:
        return self.eigenvoices.stack_loadings(self.eigenchannels)

    def estimate_residual(self, pooled: Stats) -> Floats:
        """Return D z = d^2 f / (1 + N d^2), from a speaker's statistics without V y and U x."""
        variances = np.square(self.diagonal)
        return pooled.sums * (variances / (1 + pooled.counts[:, :, None] * variances))

    def remove_session(self, stats: Stats, session: Floats) -> Stats:
        """Return f - N U x."""
        return (
            stats.subtract_offsets(self.eigenchannels.compute_offsets(session))
            if session.size
            else stats
        )

    def estimate_factors(
        self, stats: Stats, speaker_indices: Integers, *, residual: bool, sweeps: int = 0
    ) -> Factors:
        """Return the joint posterior mean, or its estimate after `sweeps` Gauss-Seidel sweeps."""
        if sweeps:
            return self._run_sweeps(stats, speaker_indices, residual, sweeps)
        factors = self._solve_joint(stats, speaker_indices, residual)
        speaker, session = np.hsplit(factors, [self.eigenvoices.rank])
        starts = find_group_starts(speaker_indices)
        if not residual:
            return Factors(speaker[starts], None, session)
        remainder = stats.subtract_offsets(self._stacked.compute_offsets(factors)).sum_by_group(
            speaker_indices
        )
        return Factors(speaker[starts], self.estimate_residual(remainder), session)

    def _solve_joint(self, stats: Stats, speaker_indices: Integers, residual: bool) -> Floats:
        """Return [y x] per recording: equation 4 of Scheffer and Vogt, for several recordings.

        Each recording has a copy of y, and `tie_copies` keeps a speaker's copies equal.
        z has a closed form given the rest, so it is eliminated rather than solved for.
        """
        stacked, speaker_rank = self._stacked, self.eigenvoices.rank
        basis, rotated = stacked.principal_axes

        def divide_copies(rows: Floats, speaker_indices: Integers) -> Floats:
            """Divide each copy of y by the number of copies."""
            sizes = np.bincount(speaker_indices)[speaker_indices, None].astype(np.float32)
            return np.hstack([rows[:, :speaker_rank] / sizes, rows[:, speaker_rank:]])

        def tie_copies(rows: Floats, speaker_indices: Integers) -> Floats:
            rows[:, :speaker_rank] = broadcast_group_sums(rows[:, :speaker_rank], speaker_indices)
            return divide_copies(rows, speaker_indices)

        def project_stats(statistics: Stats, speaker_indices: Integers) -> Floats:
            if residual:
                statistics = statistics.subtract_offsets(
                    self.estimate_residual(statistics.sum_by_group(speaker_indices))[
                        speaker_indices
                    ]
                )
            return tie_copies(stacked.project_stats(statistics), speaker_indices)

        def build_operators(rows: Integers, speaker_indices: Integers) -> tuple[Operator, Operator]:
            counts = stats.counts[rows]
            diagonal = 1 + counts @ rotated.gram_diagonals
            return (
                lambda factors: (
                    divide_copies(factors, speaker_indices)
                    + project_stats(stacked.predict_stats(counts, factors), speaker_indices)
                ),
                lambda remainder: tie_copies(
                    (remainder @ basis / diagonal) @ basis.T, speaker_indices
                ),
            )

        return solve_conjugate_gradients(
            build_operators, project_stats(stats, speaker_indices), speaker_indices
        )

    def _run_sweeps(
        self, stats: Stats, speaker_indices: Integers, residual: bool, sweeps: int
    ) -> Factors:
        """Update y, then each x, then z, each given the others."""
        compensated = stats.sum_by_group(speaker_indices)
        residual_offsets = np.zeros_like(compensated.sums)
        for _ in range(sweeps):
            speaker = self.eigenvoices.estimate_factors(
                compensated.subtract_offsets(residual_offsets)
            )
            speaker_offsets = self.eigenvoices.compute_offsets(speaker)
            session = self.eigenchannels.estimate_factors(
                stats.subtract_offsets((speaker_offsets + residual_offsets)[speaker_indices])
            )
            compensated = self.remove_session(stats, session).sum_by_group(speaker_indices)
            if residual:
                residual_offsets = self.estimate_residual(
                    compensated.subtract_offsets(speaker_offsets)
                )
        return Factors(speaker, residual_offsets if residual else None, session)
