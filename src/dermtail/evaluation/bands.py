"""Curves with pointwise 95% bands that count the groups: the ROC curve, and a smooth calibration curve."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.calibration import LEAST_GROUPS
from dermtail.evaluation.intervals import TAIL

DRAWS = 500

_EDGE, _RIDGE = 1e-4, 0.01


@dataclass(frozen=True)
class Band:
    """The limits are NaN with fewer than ``LEAST_GROUPS`` groups of either kind."""

    x: Floats
    y: Floats
    low: Floats
    high: Floats


def roc_band(risk: Floats, positive: Bools, groups: Ints) -> Band:
    """The sensitivity at each share of false alarms, with the percentiles of a bootstrap of the groups."""
    x, rng = np.linspace(0, 1, 201), np.random.default_rng(0)
    levels, numbers = (np.unique(each, return_inverse=True)[1] for each in (-risk, groups))

    def curve(weights: Floats) -> Floats:
        hits, alarms = (np.r_[0, np.bincount(levels, weights * own).cumsum()] for own in (positive, ~positive))
        return np.interp(x, alarms / alarms[-1], hits / hits[-1]) if hits[-1] and alarms[-1] else x * np.nan

    low = high = x * np.nan
    if _has_enough(positive, groups):
        n = numbers.max() + 1
        draws = [curve(np.bincount(rng.integers(n, size=n), minlength=n)[numbers] / 1) for _ in range(DRAWS)]
        low, high = np.nanquantile(draws, [TAIL, 1 - TAIL], axis=0)
    return Band(x, curve(np.ones(len(risk))), low, high)


def calibration_band(risk: Floats, positive: Bools, groups: Ints) -> Band | None:
    """A logistic regression on a spline of the risk's logit, with a sandwich variance; ``None`` if the risks are alike.

    It spans the middle 98% of the risks.
    """
    logits = logit(risk.clip(_EDGE, 1 - _EDGE))
    first, last = np.quantile(logits, [0.01, 0.99])
    if last - first < 1e-6:
        return None
    spline = SplineTransformer(knots=np.linspace(first, last, 3)[:, None], degree=2, extrapolation="linear")
    grid, rows = np.linspace(first, last, 100), spline.fit_transform(logits[:, None])
    fit = LogisticRegression(C=1 / _RIDGE, fit_intercept=False, solver="newton-cholesky").fit(rows, positive)
    fitted, points = fit.predict_proba(rows)[:, 1], spline.transform(grid[:, None])
    bread = np.linalg.inv(rows.T @ (rows * (fitted * (1 - fitted))[:, None]) + _RIDGE * np.eye(rows.shape[1]))
    numbers = np.unique(groups, return_inverse=True)[1]
    scores = np.stack([np.bincount(numbers, column * (positive - fitted)) for column in rows.T], axis=1)
    # Where no outcome was a surprise the sandwich is too small, so the model's own variance is its floor.
    variances = [((points @ own) * points).sum(axis=1) for own in (bread @ scores.T @ scores @ bread, bread)]
    reach = ndtri(1 - TAIL) * np.sqrt(np.maximum(*variances)) if _has_enough(positive, groups) else np.nan
    middle = points @ fit.coef_[0]
    return Band(expit(grid), expit(middle), expit(middle - reach), expit(middle + reach))


def _has_enough(positive: Bools, groups: Ints) -> bool:
    return min(len(np.unique(groups[own])) for own in (positive, ~positive)) >= LEAST_GROUPS
