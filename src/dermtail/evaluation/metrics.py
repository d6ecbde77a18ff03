"""Figures that need no groups: values without intervals."""

import numpy as np

from dermtail.data.arrays import Floats, Ints

CONFIDENCE_BINS = 10


def ratio(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """NaN where the whole is empty."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def squared_errors(probabilities: Floats, targets: Ints) -> Floats:
    """``[row]``: the squared distance to the one-hot truth, from 0 to 2. Its mean is the Brier score."""
    return np.einsum("nk,nk->n", probabilities, probabilities) - 2 * probabilities[np.arange(len(targets)), targets] + 1


def confidence_bins(probabilities: Floats) -> Ints:
    return np.minimum((probabilities * CONFIDENCE_BINS).astype(np.int64), CONFIDENCE_BINS - 1)


def calibration_error(probabilities: Floats, targets: Ints) -> float:
    """The mean gap between the top probability and how often the top class is right, over equal-width bins."""
    top = probabilities.max(axis=1)
    gaps = top - (probabilities.argmax(axis=1) == targets)
    return float(abs(np.bincount(confidence_bins(top), gaps)).sum() / len(targets))


def balanced_accuracy(targets: Ints, calls: Ints) -> float:
    """The mean sensitivity of the classes that occur."""
    counts = np.bincount(targets)
    return float((np.bincount(targets, targets == calls)[counts > 0] / counts[counts > 0]).mean())
