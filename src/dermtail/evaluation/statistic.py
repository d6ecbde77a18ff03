"""A figure together with what its interval is worked out from, so that figures can be averaged and subtracted."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.evaluation.intervals import UNDEFINED, Estimate, beta_limit, student_reach, without_interval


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

    def paired_reach(self) -> float:
        """The half width of a symmetric interval."""
        return student_reach(self.variance() + 2 * self.jump**2, self.size + 1)

    def _reach(self, room: float, step: float) -> float:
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
        return room - span * beta_limit((room - self.unseen * step) / span, (seen + added) / span**2)

    def times(self, factor: float) -> "Statistic":
        """For a positive ``factor``."""
        return replace(
            self,
            value=factor * self.value,
            influence=factor * self.influence,
            least=factor * self.least,
            most=factor * self.most,
            fall=factor * self.fall,
            rise=factor * self.rise,
            jump=factor * self.jump,
            grain=factor * self.grain,
            blind=factor**2 * self.blind,
            shortfall=factor * self.shortfall,
        )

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
        self._sum = NO_STATISTIC
        self._parts: list[Statistic] = []
        self._variances: list[float] = []
        for part in parts:
            self.add(part)

    def add(self, part: Statistic) -> None:
        if not part.defined:
            return
        self._parts.append(replace(part, influence=NO_STATISTIC.influence))
        self._variances.append(part.variance() + part.jump**2)
        if not self._sum.defined:
            self._sum = part
            return
        self._sum = replace(
            part,
            value=self._sum.value + part.value,
            influence=self._sum.influence + part.influence,
            least=self._sum.least + part.least,
            most=self._sum.most + part.most,
            blind=self._sum.blind + part.blind,
            shortfall=self._sum.shortfall + part.shortfall,
            grain=0.0,  # The parts' steps differ, and fill each other's gaps.
            summed=True,
            sound=self._sum.sound and part.sound,
            exact=False,
        )

    def sum(self) -> Statistic:
        """Its size is Satterthwaite's, from the parts' sizes and variances."""
        variances, sizes = np.array(self._variances), np.array([part.size for part in self._parts])
        if len(sizes) < 2:
            return self._sum
        whole = replace(
            self._sum,
            fall=self._largest(part.fall for part in self._parts),
            rise=self._largest(part.rise for part in self._parts),
            jump=self._largest(part.jump for part in self._parts),
        )
        if not variances.any():
            return whole
        return replace(whole, size=float(variances.sum() ** 2 / (variances**2 / sizes).sum()))

    def _largest(self, steps: Iterable[float]) -> float:
        return sum(sorted(steps)[-self._moved :])

    def mean(self) -> Statistic:
        return self.sum().times(1 / max(len(self._parts), 1))

    def mean_of_mirrors(self) -> Statistic:
        """The mean of AUROCs. Those of two classes are one figure seen twice, so an unseen group moves both alike."""
        if len(self._parts) != 2:
            return self.mean()
        mean = self.mean()
        return replace(self._parts[0], value=mean.value, influence=mean.influence)
