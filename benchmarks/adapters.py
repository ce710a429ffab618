"""Converting arrays to bob's and SIDEKIT's objects. This runs in the peers' environments."""

import sys
from unittest.mock import MagicMock

import numpy as np

#: SIDEKIT's imports for neural networks, plots and audio, which its factor analysis never calls.
MOCKED_MODULES = [
    "sidekit.nnet",
    "torch",
    "pandas",
    "matplotlib",
    "matplotlib.pyplot",
    "soundfile",
    "tqdm",
]


def import_sidekit():
    sys.modules.update({name: MagicMock() for name in MOCKED_MODULES})
    # SciPy calls isinstance on each array with this class.
    sys.modules["torch"].Tensor = MagicMock
    import sidekit

    return sidekit


def build_stat_server(counts, sums, speaker_indices):
    """Return a StatServer. SIDEKIT whitens it in place, so each call needs a new one."""
    server = import_sidekit().StatServer()
    server.modelset = np.array([f"{index:06d}" for index in speaker_indices], object)
    server.segset = np.array([f"{row:06d}" for row in range(len(counts))], object)
    server.start, server.stop = np.empty((2, len(counts)), object)
    server.stat0 = np.array(counts, float)
    server.stat1 = np.array(sums, float).reshape(len(counts), -1)
    return server


def build_bob_ubm(weights, means, variances):
    from bob.learn.em import GMMMachine

    ubm = GMMMachine(len(weights))
    ubm.weights, ubm.means, ubm.variances = weights, means, variances
    return ubm


def build_bob_stats(counts, sums):
    """Return a GMMStats for each recording."""
    from bob.learn.em import GMMStats

    batch = [GMMStats(*sums.shape[1:]) for _ in counts]
    for stats, count, total in zip(batch, counts, sums, strict=True):
        stats.n, stats.sum_px, stats.t = count.astype(float), total.astype(float), count.sum()
    return batch
