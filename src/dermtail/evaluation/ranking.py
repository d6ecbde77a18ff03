"""Figures that depend on how one score orders positive and negative rows: areas, thresholds and net benefit."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr

from dermtail.data.arrays import Bools, Floats
from dermtail.evaluation.intervals import NO_STATISTIC, TAIL, UNDEFINED, Estimate, Statistic, without_interval
from dermtail.evaluation.strata import Grouping

SENSITIVITIES = (80, 90, 95, 99)
_LOW = tuple(step / 10**power for power in (6, 5, 4) for step in (10, 15, 20, 30, 50, 70))
THRESHOLDS = (*_LOW, *(at / 100 for at in range(1, 10)), *(at / 20 for at in range(2, 20)))

# An unseen group counts half in an area: it would have to rank beyond every row of the other kind to count in full.
_UNSEEN = 0.5
# Two models' scores differ a little on every row, so the sample shows most of their difference's variance.
_JUMP = 0.125


class Ranking:
    """``levels`` are the distinct scores, rising. ``hits`` and ``alarms`` count the positives and negatives at each.

    Scores that are not ``graded`` are a reader's calls. They give one operating point, and no curve or area.
    """

    def __init__(self, scores: Floats, positive: Bools, grouping: Grouping, graded: bool = True) -> None:
        self.graded = graded
        self.levels, level = np.unique(scores, return_inverse=True)
        self.positive_levels, self.negative_levels = level[positive], level[~positive]
        self.positives, self.negatives = grouping.stratum(positive), grouping.stratum(~positive)
        self.hits = np.bincount(self.positive_levels, minlength=len(self.levels))
        self.alarms = np.bincount(self.negative_levels, minlength=len(self.levels))
        self.defined = bool(self.positives.n and self.negatives.n)

    def auroc(self) -> Statistic:
        """The chance that a positive row scores above a negative one; a tie counts half."""
        if not (self.defined and self.graded):
            return NO_STATISTIC
        beaten = ((self.alarms.cumsum() - self.alarms / 2) / self.negatives.n)[self.positive_levels]
        beating = (1 - (self.hits.cumsum() - self.hits / 2) / self.positives.n)[self.negative_levels]
        value = float(beaten.mean())
        influence = self.positives.influence(beaten - value) + self.negatives.influence(beating - value)
        fewer = min(self.positives, self.negatives, key=lambda stratum: stratum.size)
        area = fewer.statistic(value, influence, unseen=_UNSEEN)
        return replace(area, jump=area.jump * _JUMP)

    def partial_auc(self, least: float) -> Statistic:
        """The area between the ROC curve and the sensitivity ``least``, from 0 to ``1 − least``."""
        if not (self.defined and self.graded):
            return NO_STATISTIC
        width = round(1 - least, 12)
        # Ties make a level's stretch of the curve a slope, of which only a part may lie above that sensitivity.
        room = width * self.positives.n - (self.hits.cumsum() - self.hits)
        inside = np.where(self.hits > 0, np.clip(room / np.maximum(self.hits, 1), 0, 1), room > 0)

        def above(shares: Floats) -> Floats:
            return _from_the_top(shares * inside) - shares * inside + shares * inside**2 / 2

        gains = above(self.hits / self.positives.n)[self.negative_levels] / width
        losses = above(self.alarms / self.negatives.n)[self.positive_levels] / width
        value = min(float(gains.mean()), 1.0)
        influence = self.negatives.influence(gains - value) - self.positives.influence(losses - losses.mean())
        fewer = min(self.positives, self.negatives, key=lambda stratum: stratum.size)
        area = fewer.statistic(value, influence, unseen=_UNSEEN)
        # Only the lowest positives count, so one more of them weighs more.
        step = 1 / (min(width * self.positives.size, self.negatives.size) + _UNSEEN)
        return replace(area, fall=value * step, rise=(1 - value) * step, jump=step * _JUMP).times(width)

    def average_precision(self) -> Statistic:
        """The mean, over the positive rows, of the precision at each one's score."""
        if not (self.defined and self.graded):
            return NO_STATISTIC
        found, called = _from_the_top(self.hits / 1), _from_the_top((self.hits + self.alarms) / 1)
        precision = found / called
        value = float(precision[self.positive_levels].mean())
        # A row also changes the precision of every positive at or below its level.
        gains = precision - value + (self.hits * (1 - precision) / called).cumsum()
        losses = (self.hits * precision / called).cumsum() * self.negatives.n / self.positives.n
        influence = self.positives.influence(gains[self.positive_levels])
        influence -= self.negatives.influence(losses[self.negative_levels])
        area = self.positives.statistic(value, influence)
        return replace(area, jump=area.jump / 2)


def _from_the_top(counts: Floats) -> Floats:
    return counts[::-1].cumsum()[::-1]


@dataclass(frozen=True)
class OperatingPoint:
    """Calling every image whose probability is at least ``threshold`` gives this sensitivity and specificity."""

    threshold: float
    sensitivity: float
    specificity: Estimate


NO_POINT = OperatingPoint(math.nan, math.nan, UNDEFINED)


@dataclass(frozen=True)
class DecisionCurve:
    """Net benefit, ``(true positives − false positives · t / (1 − t)) / images``, at each threshold ``t``.

    ``model`` treats the images whose probability is at least ``t``. Treating none has a net benefit of 0.
    """

    thresholds: list[float]
    model: list[float]
    treat_all: list[float]


def operating_points(ranking: Ranking) -> dict[str, OperatingPoint]:
    """The highest threshold that reaches each of the ``SENSITIVITIES``, by its percentage.

    There is none if it would have to be 0: a table gives no order to the rows that it rules out.
    """
    if not ranking.defined:
        return {}
    rising = np.sort(ranking.positive_levels)
    cleared = (ranking.alarms.cumsum() - ranking.alarms)[rising] / ranking.negatives.n
    points = {}
    for percent in SENSITIVITIES:
        missed = len(rising) * (100 - percent) // 100
        level = rising[missed]
        if not ranking.graded or (level == 0 and ranking.levels[0] == 0):
            points[str(percent)] = NO_POINT
            continue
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
