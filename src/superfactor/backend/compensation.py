"""Within-class covariance normalisation (WCCN) of the difference that a telephone makes.

The classes need no labels: each is a recording and its own simulated telephone copy.
"""

import numpy as np

from superfactor.data import Floats
from superfactor.data.arrays import normalize_length

#: This many times the mean variance is added in every direction, so only the largest shrink.
SHRINKAGE = 2.0


def fit_band_projection(originals: Floats, copies: Floats) -> Floats:
    """Return (I + W / (SHRINKAGE * mean variance))^(-1/2), shaped (dimensions x dimensions).

    W is the scatter of the differences between `originals` and their `copies`, at unit length. It
    is not centred, so the mean difference shrinks most.
    """
    differences = normalize_length(originals.astype(float)) - normalize_length(copies.astype(float))
    variances, directions = np.linalg.eigh(differences.T @ differences)
    scales = (1 + variances.clip(0) / (SHRINKAGE * variances.mean() + 1e-12)) ** -0.5
    return np.asarray((directions * scales) @ directions.T, np.float32)


def compute_projected_cosines(enroll: Floats, test: Floats, projection: Floats) -> Floats:
    """Return the cosine of every pair (enrolments x tests) after `projection`."""
    cosines: Floats = normalize_length(enroll @ projection) @ normalize_length(test @ projection).T
    return cosines
