"""Average linkage that starts from existing clusters, some of which must stay apart.

An archive's speakers are the clusters. They only ever merge, so their names are stable.
"""

from typing import NamedTuple

import numpy as np

from superfactor.data import Bools, Floats, Integers
from superfactor.data.arrays import find_group_starts

#: Clusters are compared by the power mean of their ratios, T ln mean(exp(llr / T)). Unlike the mean
#: llr, it lets a telephone call match a speaker who is mostly, but not only, in a studio.
TEMPERATURE = 4.0
#: The mean of n pairs is more reliable than one, so its threshold is ln n lower, down to this.
MIN_LLR = 2.0


class Linkage(NamedTuple):
    #: For each cluster, the lowest index of those that it was merged with.
    roots: Integers
    #: The mean llr between the members of each two roots, and -inf for other indices.
    mean_llrs: Floats


def merge_clusters(
    llrs: Floats, is_counted: Bools, clusters: Integers, is_separated: Bools, threshold: float
) -> Linkage:
    """Merge the two clusters with the widest margin over `threshold` until none has any.

    `llrs` and `is_counted` are symmetric (members x members), and only counted pairs are evidence.
    `clusters` is each member's cluster index, sorted and without gaps. Clusters that
    `is_separated` (clusters x clusters) marks never merge, directly or through a third.
    """
    starts = find_group_starts(clusters)
    sums, counts = (
        np.add.reduceat(np.add.reduceat(values, starts, axis=0), starts, axis=1)
        for values in (np.exp(llrs / TEMPERATURE) * is_counted, is_counted.astype(float))
    )
    np.fill_diagonal(counts, 0)
    roots, is_separated = np.arange(len(starts)), is_separated.copy()

    def compute_means(rows: slice | int) -> Floats:
        with np.errstate(divide="ignore"):
            means: Floats = TEMPERATURE * np.log(
                sums[rows] * (counts[rows] > 0) / counts[rows].clip(1)
            )
        return means

    def compute_margins(rows: slice | int) -> Floats:
        lowered = threshold - np.log(counts[rows].clip(1))
        margins = compute_means(rows) - np.maximum(lowered, min(MIN_LLR, threshold))
        return np.asarray(np.where(is_separated[rows], -np.inf, margins))

    margins = compute_margins(slice(None))
    while margins.flat[best := int(margins.argmax())] > 0:
        root, other = sorted(divmod(best, len(roots)))
        for matrix in sums, counts, is_separated:
            matrix[root] = matrix[:, root] = matrix[root] + matrix[other]
        counts[other] = counts[:, other] = counts[root, root] = 0
        roots[roots == other] = root
        for index in root, other:
            margins[index] = margins[:, index] = compute_margins(index)
    return Linkage(roots, compute_means(slice(None)))
