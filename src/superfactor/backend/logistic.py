"""Logistic regression, which calibrates and fuses."""

import numpy as np

from superfactor.data import Bools, Floats


def fit_logistic_regression(
    inputs: Floats, target: Bools, ridge: float, weights: Floats | None = None
) -> Floats:
    """Return coefficients that make `inputs @ coefficients` a log-likelihood ratio.

    Targets and non-targets have equal total weight, so without the ridge this minimises Cllr.
    `weights` gives each trial's weight within its class.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    signed = inputs * np.where(target, 1.0, -1.0)[:, None]
    trial_weights = np.ones(len(target)) if weights is None else weights
    trial_weights = trial_weights / (
        2 * np.where(target, trial_weights[target].sum(), trial_weights[~target].sum())
    )

    def compute_loss(coefficients: Floats) -> tuple[float, Floats]:
        margins = signed @ coefficients
        loss = trial_weights @ np.logaddexp(0, -margins) + ridge * coefficients @ coefficients / 2
        return loss, ridge * coefficients - (trial_weights * expit(-margins)) @ signed

    def compute_hessian(coefficients: Floats) -> Floats:
        error_probabilities = expit(-signed @ coefficients)
        product: Floats = (
            signed.T * (trial_weights * error_probabilities * (1 - error_probabilities))
        ) @ signed
        return product + ridge * np.eye(len(coefficients))

    initial = np.zeros(inputs.shape[1])
    result = minimize(
        compute_loss, initial, method="trust-exact", jac=True, hess=compute_hessian, tol=1e-8
    )
    return np.asarray(result.x)


def fit_fusion_weights(scores: Floats, target: Bools, ridge: float = 0) -> Floats:
    """Return weights for the columns of `scores` (trials x systems), then an offset, which give a
    log-likelihood ratio. `ridge` moves each weight towards what its system would get alone.
    """
    center = (scores[target].mean(axis=0) + scores[~target].mean(axis=0)) / 2
    scale = scores[~target].std(axis=0) + 1e-12
    inputs = np.column_stack([(scores - center) / scale, np.ones(len(scores))])
    coefficients = fit_logistic_regression(inputs, target, ridge + 0.1 / np.count_nonzero(target))
    weights = coefficients[:-1] / scale
    return np.append(weights, coefficients[-1] - center @ weights)
