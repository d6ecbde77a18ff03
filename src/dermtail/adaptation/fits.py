"""The one model behind recalibrating and tuning: a logistic regression that starts from the model's own answer.

``p ∝ mix · exp(slope · log q + offsets + features · weights)``, where ``q`` are the model's probabilities under an even
prevalence. Gaussian priors pull every term toward no change, so a class with no local case keeps what the model knew.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from dermtail.data.arrays import Floats, Ints

# The priors' standard deviations. The correction's is that of the term which a case's features add to a logit.
LOG_SLOPE_SPREAD, OFFSET_SPREAD, CORRECTION_SPREAD = 0.3, 0.7, 1.5
NEW_CLASS_SPREAD = 4.0
"""Of both terms, for a class of which the model knows nothing."""


@dataclass(frozen=True)
class Evidence:
    """Some local cases: ``[case, class]`` log probabilities under an even mix, their classes, and their local mixes.

    The last ``added`` classes are new to the model.
    """

    logs: Floats
    targets: Ints
    mixes: Floats
    added: int = 0


@dataclass(frozen=True)
class Adjustment:
    """``weights`` is ``[feature, class]``."""

    slope: float
    offsets: Floats
    weights: Floats


def fit_adjustment(evidence: Evidence, features: Floats | None = None) -> Adjustment:
    """The most probable slope and offsets or, with ``[case, feature]`` of mean square length 1, offsets and weights."""
    logs, (n, m) = evidence.logs, evidence.logs.shape
    slope_spread = LOG_SLOPE_SPREAD if features is None else 0.0
    inputs = np.empty((n, 0)) if features is None else features
    offset_spreads, weight_spreads = (
        np.where(np.arange(m) < m - evidence.added, spread, NEW_CLASS_SPREAD)
        for spread in (OFFSET_SPREAD, CORRECTION_SPREAD)
    )
    truth, log_mix = np.eye(m)[evidence.targets], np.log(evidence.mixes)

    def unpacked(theta: Floats) -> Adjustment:
        """Each number in ``theta`` has a standard normal prior."""
        weights = weight_spreads * theta[1 + m :].reshape(-1, m)
        return Adjustment(float(np.exp(slope_spread * theta[0])), offset_spreads * theta[1 : 1 + m], weights)

    def objective(theta: Floats) -> tuple[float, Floats]:
        fit = unpacked(theta)
        log_p = log_softmax(fit.slope * logs + fit.offsets + inputs @ fit.weights + log_mix, axis=1)
        errors = np.exp(log_p) - truth
        gradient = np.r_[
            slope_spread * fit.slope * (errors * logs).sum(),
            offset_spreads * errors.sum(axis=0),
            (weight_spreads * (inputs.T @ errors)).ravel(),
        ]
        return theta @ theta / 2 - (truth * log_p).sum(), gradient + theta

    start = np.zeros(1 + m + inputs.shape[1] * m)
    return unpacked(minimize(objective, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x)
