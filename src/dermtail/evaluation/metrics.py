"""Metrics under row weights. ``weights`` is ``[row, draw]``, and each result has the draws on its last axis."""

import numpy as np
from scipy import sparse

from dermtail.data.arrays import Bools, Floats, Ints

CONFIDENCE_BINS = 10


def tally(bins: Ints, size: int, weights: Floats) -> Floats:
    """``[bin, draw]``: the weight of the rows in each bin."""
    rows = np.arange(len(bins))
    return np.asarray(sparse.csr_array((np.ones(len(bins)), (bins, rows)), shape=(size, len(bins))) @ weights)


def ratio(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    """NaN where the whole is empty."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def auroc(scores: Floats, positive: Bools, weights: Floats) -> Floats:
    """The chance that a positive row scores above a negative one; a tie counts half."""
    positives, negatives = _by_level(scores, positive, weights)
    beaten = negatives.cumsum(axis=0)[1::2] - negatives[1::2] / 2
    return ratio((positives * beaten).sum(axis=0), positives.sum(axis=0) * negatives.sum(axis=0))


def average_precision(scores: Floats, positive: Bools, weights: Floats) -> Floats:
    """The mean, over the positive rows, of the precision at each one's score."""
    positives, negatives = _by_level(scores, positive, weights)
    hits, alarms = _from_the_top(positives), _from_the_top(negatives)[1::2]
    return ratio((positives * np.nan_to_num(ratio(hits, hits + alarms))).sum(axis=0), positives.sum(axis=0))


def partial_auc(scores: Floats, positive: Bools, weights: Floats, least: float) -> Floats:
    """The area between the ROC curve and the sensitivity ``least``, from 0 to ``1 − least``."""
    positives, negatives = _by_level(scores, positive, weights)
    if not len(positives):
        return np.full(weights.shape[1], np.nan)
    positives, negatives = ratio(positives, positives.sum(axis=0)), ratio(negatives, negatives.sum(axis=0))
    rise = np.clip(_from_the_top(positives) - least, 0, positives)
    # Ties make a level's stretch of the curve a slope, of which only the upper part may count.
    specificity = 1 - _from_the_top(negatives)[1::2] + negatives[1::2] * np.nan_to_num(ratio(rise, positives)) / 2
    return (rise * specificity).sum(axis=0)


def brier(probabilities: Floats, targets: Ints, weights: Floats) -> Floats:
    """The mean squared distance from the probabilities to the one-hot truth, from 0 to 2."""
    distances = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(targets)), targets] + 1
    return ratio(distances @ weights, weights.sum(axis=0))


def confidence_bins(probabilities: Floats) -> Ints:
    return np.minimum((probabilities * CONFIDENCE_BINS).astype(np.int64), CONFIDENCE_BINS - 1)


def calibration_error(probabilities: Floats, targets: Ints, weights: Floats) -> Floats:
    """The mean gap between the top probability and how often the top class is right, over equal-width bins."""
    top = probabilities.max(axis=1)
    gaps = top - (probabilities.argmax(axis=1) == targets)
    by_bin = tally(confidence_bins(top), CONFIDENCE_BINS, gaps[:, None] * weights)
    return ratio(abs(by_bin).sum(axis=0), weights.sum(axis=0))


def balanced_accuracy(targets: Ints, calls: Ints) -> float:
    """The mean sensitivity of the classes that occur, with no weights."""
    counts = np.bincount(targets)
    return float((np.bincount(targets, targets == calls)[counts > 0] / counts[counts > 0]).mean())


def _by_level(scores: Floats, positive: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """The positives at each of their scores, rising. Of the negatives, bin 2i is just below level i, 2i + 1 at it."""
    levels, level = np.unique(scores[positive], return_inverse=True)
    bins = np.searchsorted(levels, scores[~positive], "left") + np.searchsorted(levels, scores[~positive], "right")
    return tally(level, len(levels), weights[positive]), tally(bins, 2 * len(levels) + 1, weights[~positive])


def _from_the_top(weights: Floats) -> Floats:
    return weights[::-1].cumsum(axis=0)[::-1]
