"""Group recordings by speaker, with average linkage on their likelihood ratios.

The more speakers a collection has, the lower the prior that two recordings share one. So the
merge threshold is estimated from the collection, and is not a parameter.
"""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.special import logit

from superfactor.data import Floats, Integers

#: Two groups never merge on a lower mean log ratio, whatever the estimated prior.
MIN_LLR = 2.5
#: A pair merges at these posterior log odds. Short recordings have cautious llrs, and a missed
#: merge also keeps a group too small for later ones.
MIN_LOG_ODDS = -1.0


def estimate_target_prior(llrs: Floats) -> float:
    """Return the maximum-likelihood fraction of target trials among `llrs`."""
    counts, bounds = np.histogram(llrs, 1000, (float(llrs.min()) - 1e-6, float(llrs.max()) + 1e-6))
    ratios, prior = np.exp(np.clip((bounds[1:] + bounds[:-1]) / 2, -50, 50)), 0.1
    for _ in range(30):
        posteriors = prior * ratios / (prior * ratios + 1 - prior)
        prior = float(counts @ posteriors + 0.5) / (len(llrs) + 1)
    return prior


def link_recordings(llrs: Floats, ceiling: float = np.inf) -> Integers:
    """Return each recording's group index, numbered from 0 in order of appearance.

    `llrs` holds every pair's log ratio, in the order of `np.triu_indices(recordings, 1)`. It is
    overwritten. No ratio exceeds `ceiling`, so the merge threshold stays below it.
    """
    if not len(llrs):
        return np.zeros(1, int)
    threshold = min(MIN_LOG_ODDS - float(logit(estimate_target_prior(llrs))), ceiling - 1)
    max_llr = llrs.max()
    tree = linkage(np.subtract(max_llr, llrs, out=llrs), "average")
    count, children = len(tree) + 1, tree[:, :2].astype(int)
    pair_counts = np.append(np.ones(count), tree[:, 3])[children].prod(axis=1)
    # Larger groups have more pairs, so their mean is more reliable.
    accepted = max_llr - tree[:, 2] > np.maximum(threshold - np.log(pair_counts), MIN_LLR)
    roots = np.arange(2 * count - 1)
    for node in reversed(range(count - 1)):
        # The merges below an accepted one have higher means, so they are accepted too.
        if accepted[node] or roots[count + node] != count + node:
            roots[children[node]] = roots[count + node]
    _, first_indices, groups = np.unique(roots[:count], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[groups]
