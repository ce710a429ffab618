"""Variational Bayes over a hidden Markov model of speakers (Diez, Burget and Matejka, 2018).

Speaker s is a point y_s ~ N(0, I). Window t of that speaker has a vector x_t ~ N(y_s, I / w_t).
A window keeps the previous speaker with its loop probability, or else draws one from the priors.
Windows are not independent, so the likelihood and the prior are weighted: the paper's Fa is part of
w, and its Fb is `regularization`.
"""

import numpy as np

from superfactor.data import Floats

#: The chain restarts after this many windows, so that its sections are processed as a batch.
CHAIN_LENGTH = 32
#: A speaker whose posteriors sum to fewer than this many windows is dropped.
MIN_OCCUPANCY = 0.3
#: Inference has converged when less than this fraction of the windows changes speaker.
TOLERANCE = 0.001


def run_forward_backward(
    log_likelihoods: Floats, priors: Floats, loop_probabilities: Floats
) -> tuple[Floats, Floats]:
    """Return the posteriors (windows x speakers), and each speaker's expected number of draws."""
    count, speaker_count = log_likelihoods.shape
    length = min(CHAIN_LENGTH, count)

    def split_chains(rows: Floats) -> Floats:
        """Reshape to length x chains x columns. Padding keeps its speaker and adds no evidence."""
        padded = np.concatenate([rows, np.ones((-count % length, rows.shape[1]))])
        return padded.reshape(-1, length, rows.shape[1]).swapaxes(0, 1).copy()

    relative = log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)
    likelihoods, loops = (
        split_chains(np.exp(relative.clip(-60))),
        split_chains(loop_probabilities[:, None]),
    )
    loops[0] = 0
    switches = (1 - loops) * priors
    forward, backward = np.zeros_like(likelihoods), np.ones_like(likelihoods)
    for step in range(length):
        prior = switches[step] + loops[step] * forward[step - 1]
        likelihoods[step] /= np.vecdot(likelihoods[step], prior)[:, None]
        forward[step] = likelihoods[step] * prior
    for step in range(length - 1, 0, -1):
        message = likelihoods[step] * backward[step]
        backward[step - 1] = loops[step] * message + np.vecdot(message, switches[step])[:, None]
    posteriors = (forward * backward).swapaxes(0, 1).reshape(-1, speaker_count)[:count]
    return posteriors, (switches * likelihoods * backward).sum(axis=(0, 1))


def compute_expected_log_likelihoods(
    vectors: Floats, weights: Floats, posteriors: Floats, regularization: float
) -> Floats:
    """Return E[ln p(x_t | y_s)] under q(y_s), up to a constant per window (windows x speakers).

    precision_s = 1 + sum_t gamma_ts w_t / Fb
    y_s         = sum_t gamma_ts w_t x_t / Fb / precision_s
    ln p_ts     = w_t (x_t . y_s - (|y_s|^2 + dimensions / precision_s) / 2)
    """
    responsibilities = (posteriors * weights[:, None] / regularization).astype(vectors.dtype)
    precisions = 1 + responsibilities.sum(axis=0)
    means = responsibilities.T @ vectors / precisions[:, None]
    squares = np.vecdot(means, means) + vectors.shape[1] / precisions
    return np.asarray(weights[:, None] * (vectors @ means.T - squares / 2))


def infer_posteriors(
    vectors: Floats,
    weights: Floats,
    loop_probabilities: Floats,
    posteriors: Floats,
    regularization: float,
    iterations: int = 10,
) -> Floats:
    """Return refined `posteriors` (windows x speakers), without the redundant speakers."""
    priors = np.full(posteriors.shape[1], 1 / posteriors.shape[1])
    for _ in range(iterations):
        if posteriors.shape[1] == 1:
            break
        likelihoods = compute_expected_log_likelihoods(vectors, weights, posteriors, regularization)
        updated, draws = run_forward_backward(likelihoods, priors, loop_probabilities)
        change, occupancy = np.abs(updated - posteriors).sum() / 2, updated.sum(axis=0)
        active = occupancy >= min(MIN_OCCUPANCY, float(occupancy.max()))
        posteriors, priors = updated[:, active], draws[active] / draws[active].sum()
        if active.all() and change < TOLERANCE * len(vectors):
            break
    return posteriors
