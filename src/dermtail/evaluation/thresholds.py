"""What a threshold on one probability can achieve: specificity at a sensitivity, and net benefit."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from dermtail.data.arrays import Floats
from dermtail.evaluation.intervals import TAIL, Estimate, without_interval
from dermtail.evaluation.ranking import Ranking

SENSITIVITIES = (80, 90, 95, 99)
_LOW = tuple(step / 10**power for power in (6, 5, 4) for step in (10, 15, 20, 30, 50, 70))
THRESHOLDS = (*_LOW, *(at / 100 for at in range(1, 10)), *(at / 20 for at in range(2, 20)))


@dataclass(frozen=True)
class OperatingPoint:
    """Calling every image whose probability is at least ``threshold`` gives this sensitivity and specificity."""

    threshold: float
    sensitivity: float
    specificity: Estimate


@dataclass(frozen=True)
class DecisionCurve:
    """Net benefit, ``(true positives − false positives · t / (1 − t)) / images``, at each threshold ``t``.

    ``model`` treats the images whose probability is at least ``t``. Treating none has a net benefit of 0.
    """

    thresholds: list[float]
    model: list[float]
    treat_all: list[float]


def operating_points(ranking: Ranking) -> dict[str, OperatingPoint]:
    """The highest threshold that reaches each of the ``SENSITIVITIES``, by its percentage."""
    if not ranking.defined:
        return {}
    rising = np.sort(ranking.positive_levels)
    cleared = (ranking.alarms.cumsum() - ranking.alarms)[rising] / ranking.negatives.n
    points = {}
    for percent in SENSITIVITIES:
        missed = len(rising) * (100 - percent) // 100
        level = rising[missed]
        at_threshold = ranking.negatives.share(ranking.negative_levels < level).estimate()
        points[str(percent)] = OperatingPoint(
            threshold=float(ranking.levels[level]),
            sensitivity=float(np.mean(rising >= level)),
            specificity=_with_threshold_error(at_threshold, cleared, ranking.positives.size, 1 - percent / 100),
        )
    return points


def _with_threshold_error(fixed: Estimate, cleared: Floats, size: float, miss_rate: float) -> Estimate:
    """Widen the interval at a ``fixed`` threshold. ``cleared`` is the specificity at each positive's score, rising.

    The true threshold is a quantile of the positives' scores, which two order statistics enclose. Without enough
    positive groups even the lowest score may lie above it, and there is no interval.
    """
    groups = int(size + 1e-9)
    chances = bdtr(np.arange(groups + 1), groups, miss_rate)
    first, last = np.searchsorted(chances, [TAIL, 1 - TAIL]).tolist()
    if first == 0:
        return without_interval(fixed.value)
    lowest = cleared[(first - 1) * len(cleared) // groups]
    highest = cleared[min(math.ceil((last + 1) * len(cleared) / groups), len(cleared)) - 1]
    below = math.hypot(fixed.value - fixed.low, fixed.value - lowest)
    above = math.hypot(fixed.high - fixed.value, highest - fixed.value)
    return Estimate(fixed.value, max(fixed.value - below, 0.0), min(fixed.value + above, 1.0))


def decision_curve(ranking: Ranking) -> DecisionCurve | None:
    if not ranking.defined:
        return None
    thresholds = np.array(THRESHOLDS)
    odds = thresholds / (1 - thresholds)
    positives, negatives = ranking.positives.n, ranking.negatives.n
    first = np.searchsorted(ranking.levels, thresholds)
    hits = positives - np.append(0, ranking.hits.cumsum())[first]
    alarms = negatives - np.append(0, ranking.alarms.cumsum())[first]
    return DecisionCurve(
        thresholds=thresholds.tolist(),
        model=((hits - alarms * odds) / (positives + negatives)).tolist(),
        treat_all=((positives - negatives * odds) / (positives + negatives)).tolist(),
    )
