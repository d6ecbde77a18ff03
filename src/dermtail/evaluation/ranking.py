"""Figures that depend on how one score orders positive and negative rows, all from one sort."""

from dataclasses import replace

import numpy as np

from dermtail.data.arrays import Bools, Floats
from dermtail.evaluation.statistic import NO_STATISTIC, Statistic
from dermtail.evaluation.strata import Grouping

# An unseen group counts half in an area: it would have to rank beyond every row of the other kind to count in full.
_UNSEEN = 0.5
# Two models' scores differ a little on every row, so the sample shows most of their difference's variance.
_JUMP = 0.125


class Ranking:
    """``levels`` are the distinct scores, rising. ``hits`` and ``alarms`` count the positives and negatives at each."""

    def __init__(self, scores: Floats, positive: Bools, grouping: Grouping) -> None:
        self.levels, level = np.unique(scores, return_inverse=True)
        self.positive_levels, self.negative_levels = level[positive], level[~positive]
        self.positives, self.negatives = grouping.stratum(positive), grouping.stratum(~positive)
        self.hits = np.bincount(self.positive_levels, minlength=len(self.levels))
        self.alarms = np.bincount(self.negative_levels, minlength=len(self.levels))
        self.defined = bool(self.positives.n and self.negatives.n)

    def auroc(self) -> Statistic:
        """The chance that a positive row scores above a negative one; a tie counts half."""
        if not self.defined:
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
        if not self.defined:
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
        if not self.defined:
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
