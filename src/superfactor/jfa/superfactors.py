"""Superfactors: the concatenated speaker factors of each cluster of Gaussians.

The standard y combines all Gaussians into one estimate. Scheffer and Vogt keep one estimate per
cluster, and find that the cosine of their concatenation is the better score.
"""

from collections.abc import Sequence

import numpy as np

from superfactor.data import Floats, Integers, Stats
from superfactor.jfa import Subspace
from superfactor.jfa.solvers import compute_inverse_factor
from superfactor.parallel import split_range


class Superfactors:
    """y_g = L_g^-1 V_g' f_g for each cluster g (equation 5), from compensated statistics."""

    def __init__(self, eigenvoices: Subspace, clusters: Sequence[Integers]) -> None:
        self.eigenvoices = eigenvoices
        self.clusters = [(indices, eigenvoices.select_gaussians(indices)) for indices in clusters]

    def estimate_local_factors(self, stats: Stats) -> Floats:
        """Return y_g with L_g from the cluster's counts (equation 6): batch x clusters x rank."""
        factors = [
            subspace.estimate_factors(stats.select_gaussians(indices))
            for indices, subspace in self.clusters
        ]
        return np.stack(factors, axis=1)

    def estimate_global_factors(self, stats: Stats) -> Floats:
        """Return y_g with one L from all the counts. The y_g sum to the standard y."""
        factors = np.stack(
            [
                subspace.project_stats(stats.select_gaussians(indices))
                for indices, subspace in self.clusters
            ],
            axis=1,
        )
        for block in split_range(len(stats), 32):
            factor = compute_inverse_factor(
                self.eigenvoices.compute_precisions(stats.counts[block])
            )
            factors[block] = factors[block] @ (factor.mT @ factor)
        return factors
