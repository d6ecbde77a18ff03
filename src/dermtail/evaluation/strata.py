"""Means over rows that come in groups: a lesion's photographs, or a patient's lesions, vary together."""

from dataclasses import replace

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.intervals import NO_STATISTIC, Statistic


class Stratum:
    """Some of a sample's rows. ``groups`` is ``[row]``, with numbers below ``total``, the sample's count of groups.

    ``size`` is Kish's effective number of groups, ``(Σ rows)² / Σ rows²``.
    """

    def __init__(self, groups: Ints, total: int) -> None:
        self._groups, self._total = groups, total
        sizes = np.bincount(groups, minlength=total)
        self.n = len(groups)
        self.groups = int(np.count_nonzero(sizes))
        self.size = self.n**2 / max(int(sizes @ sizes), 1)
        self._others = np.maximum(self.n - sizes, 1)

    def influence(self, deviations: Floats) -> Floats:
        """``[group]``: the jackknife's values for a mean, from each row's distance to that mean."""
        sums = np.bincount(self._groups, deviations, self._total)
        return sums / self._others * np.sqrt(1 - 1 / self.groups)

    def mean(self, values: Floats | Ints | Bools, least: float, most: float) -> Statistic:
        """The mean of ``[row]`` values that can lie anywhere from ``least`` to ``most``."""
        if not self.n:
            return NO_STATISTIC
        value = float(values.mean())
        mean = self.statistic(value, self.influence(values - value), least, most)
        kind = values.dtype.kind
        return replace(mean, grain=0 if kind == "f" else 1 / self.size, exact=kind == "b" and self.groups == self.n)

    def share(self, hits: Bools) -> Statistic:
        return self.mean(hits, 0, 1)

    def statistic(
        self, value: float, influence: Floats, least: float = 0, most: float = 1, unseen: float = 1
    ) -> Statistic:
        """A figure that behaves as a mean over these rows."""
        return Statistic(
            value=value,
            influence=influence,
            size=self.size,
            least=least,
            most=most,
            unseen=unseen,
            fall=(value - least) / (self.size + unseen),
            rise=(most - value) / (self.size + unseen),
            jump=(most - least) / (self.size + 1),
            blind=(most - least) ** 2 / 4 if self.groups == 1 else 0.0,
        )


class Grouping:
    """The groups of a sample's rows, numbered from 0."""

    def __init__(self, groups: Ints) -> None:
        names, self.numbers = np.unique(groups, return_inverse=True)
        self.count = len(names)
        self.whole = Stratum(self.numbers, self.count)

    def stratum(self, rows: Bools) -> Stratum:
        return Stratum(self.numbers[rows], self.count)

    def share(self, hits: Bools, among: Bools) -> Statistic:
        """The share of the rows ``among`` that are ``hits``."""
        return self.stratum(among).share(hits[among])
