"""A figure with its 95% limits, and the statistics that they come from, which can be averaged and subtracted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtrit

from dermtail.data.arrays import Floats

TAIL = 0.025
FEW = 30
"""A subgroup of fewer groups than this is marked as too small to judge."""

_ADDED = ("value", "least", "most", "blind", "shortfall")
_STEPS = ("fall", "rise", "jump")


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval.

    Attributes:
        value: The figure, or NaN where it is undefined.
        low: The lower limit, or NaN where the figure has no sound interval.
        high: The upper limit, likewise.
        exact: Whether it is the exact binomial interval, which a share has when each of its groups is one image.
    """

    value: float
    low: float
    high: float
    exact: bool = False


UNDEFINED = Estimate(math.nan, math.nan, math.nan)


def without_interval(value: float) -> Estimate:
    return Estimate(value, math.nan, math.nan)


def beta_limit(mean: float, variance: float, tail: float = TAIL) -> float:
    """The lower limit of the beta distribution with this mean and variance."""
    if mean <= 1e-12 or variance >= mean * (1 - mean):
        return 0.0
    size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * size, (1 - mean) * size, tail))


def student_reach(variance: float, freedom: float) -> float:
    """The half width of Student's interval."""
    return float(stdtrit(freedom, 1 - TAIL)) * math.sqrt(variance)


def independent_difference(own: Estimate, baseline: Estimate) -> Estimate:
    """``own − baseline``, with the distances to the limits added in quadrature. Too wide if the two rise together."""
    gap = own.value - baseline.value
    below = math.hypot(own.value - own.low, baseline.high - baseline.value)
    above = math.hypot(own.high - own.value, baseline.value - baseline.low)
    return Estimate(gap, gap - below, gap + above)


@dataclass(frozen=True)
class Statistic:
    """``influence`` is ``[group]``: how far each group moves the ``value``. Its squares add up to the variance.

    A small sample often lacks the rare, bad case, and its variance is then too small. So each limit allows for
    ``unseen`` more groups of the worst kind for that limit, of which one would lower the value by ``fall`` or raise it
    by ``rise``. A difference between two models allows for one group on each side that moves it by ``jump``.
    A mean of counts moves in steps of ``grain``, and its difference gets half a step as a continuity correction.

    ``size`` is the effective number of groups. ``blind`` is the variance assumed for parts that rest on one group, and
    so show none. ``shortfall`` is how far the value is expected to lie below the truth, and widens the interval.
    A ``symmetric`` statistic gets Student's interval, and one that is not ``sound`` gets none.
    """

    value: float
    influence: Floats = field(default_factory=lambda: np.zeros(1))
    size: float = math.inf
    least: float = -math.inf
    most: float = math.inf
    unseen: float = 1.0
    fall: float = 0.0
    rise: float = 0.0
    jump: float = 0.0
    grain: float = 0.0
    blind: float = 0.0
    shortfall: float = 0.0
    summed: bool = False
    symmetric: bool = False
    sound: bool = True
    exact: bool = False

    @property
    def defined(self) -> bool:
        return not math.isnan(self.value)

    def variance(self) -> float:
        return float(self.influence @ self.influence) + self.blind

    def estimate(self) -> Estimate:
        if not self.defined:
            return UNDEFINED
        if not self.sound or self.least == self.most:
            return without_interval(self.value)
        if self.symmetric:
            below = above = self.paired_reach() + self.grain / 2
        else:
            below = self._reach(self.value - self.least, self.fall)
            above = self._reach(self.most - self.value, self.rise)
        below, above = below + max(-self.shortfall, 0), above + max(self.shortfall, 0)
        if below + above < 1e-12:
            return without_interval(self.value)
        low, high = max(self.value - below, self.least), min(self.value + above, self.most)
        return Estimate(self.value, min(low, self.value), max(high, self.value), self.exact)

    def one_sided_limits(self) -> tuple[float, float]:
        """The value that a share is at least, and the one that it is at most, each with 95% confidence."""
        below = self._reach(self.value - self.least, self.fall, 2 * TAIL)
        return self.value - below, self.value + self._reach(self.most - self.value, self.rise, 2 * TAIL)

    def paired_reach(self) -> float:
        """The half width of a symmetric interval."""
        return student_reach(self.variance() + 2 * self.jump**2, self.size + 1)

    def _reach(self, room: float, step: float, tail: float = TAIL) -> float:
        """The distance to the limit on the side where the bound is ``room`` away.

        The limit is that of a beta distribution between the bounds, with the mean and variance that a
        Dirichlet-weighted mean has once the unseen groups are added. For a binomial share it is Clopper and Pearson's.
        """
        seen, added = self.variance(), self.unseen * step**2
        if not self.summed:
            whole = self.size + self.unseen
            seen *= self.size * (self.size - 1) / (whole * (whole + 1))
            added *= self.size / (whole + 1)
        if seen + added == 0:
            return 0.0
        span = self.most - self.least
        return room - span * beta_limit((room - self.unseen * step) / span, (seen + added) / span**2, tail)

    def times(self, factor: float) -> "Statistic":
        """For a positive ``factor``."""
        scaled: dict[str, Any] = {
            name: factor * getattr(self, name) for name in (*_ADDED, *_STEPS, "influence", "grain")
        }
        scaled["blind"] *= factor
        return replace(self, **scaled)

    def minus(self, baseline: "Statistic") -> "Statistic":
        """The paired difference from the same figure of another model on the same groups."""
        return Statistic(
            value=self.value - baseline.value,
            influence=self.influence - baseline.influence,
            size=min(self.size, baseline.size),
            least=self.least - baseline.most,
            most=self.most - baseline.least,
            jump=max(self.jump, baseline.jump),
            grain=max(self.grain, baseline.grain),
            blind=self.blind + baseline.blind,
            shortfall=self.shortfall - baseline.shortfall,
            symmetric=True,
            sound=self.sound and baseline.sound,
        )


NO_STATISTIC = Statistic(math.nan)


class Total:
    """A running sum of statistics on the same groups. Undefined ones are left out.

    Influences are added group by group, which keeps the parts' correlation. The unseen group joins the part that it
    moves the most or, where one row counts in several parts, that many: ``moved``.
    """

    def __init__(self, parts: Iterable[Statistic] = (), moved: int = 1) -> None:
        self._moved = moved
        self._parts: list[Statistic] = []
        self._variances: list[float] = []
        self._influence = NO_STATISTIC.influence
        for part in parts:
            self.add(part)

    def add(self, part: Statistic) -> None:
        if part.defined:
            self._parts.append(replace(part, influence=NO_STATISTIC.influence))
            self._variances.append(part.variance() + part.jump**2)
            self._influence = self._influence + part.influence

    def sum(self) -> Statistic:
        """Its size is Satterthwaite's. It has no grain, since the parts' steps fill each other's gaps."""
        parts, variances = self._parts, np.array(self._variances)
        if len(parts) < 2:
            return replace(parts[0], influence=self._influence) if parts else NO_STATISTIC
        sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in _ADDED}
        sums |= {name: sum(sorted(getattr(part, name) for part in parts)[-self._moved :]) for name in _STEPS}
        if variances.any():
            sums["size"] = float(variances.sum() ** 2 / (variances**2 / [part.size for part in parts]).sum())
        sound = all(part.sound for part in parts)
        return replace(parts[-1], influence=self._influence, grain=0, summed=True, sound=sound, exact=False, **sums)

    def mean(self) -> Statistic:
        return self.sum().times(1 / max(len(self._parts), 1))

    def mean_of_mirrors(self) -> Statistic:
        """The mean of AUROCs. Those of two classes are one figure seen twice, so an unseen group moves both alike."""
        if len(self._parts) != 2:
            return self.mean()
        mean = self.mean()
        return replace(self._parts[0], value=mean.value, influence=mean.influence)
