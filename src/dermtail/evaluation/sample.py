"""One model's answers on some rows, and the statistics of those answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.names import among
from dermtail.evaluation import calibration, metrics
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.misses import missed_rows
from dermtail.evaluation.ranking import Ranking
from dermtail.evaluation.statistic import NO_STATISTIC, Statistic, Total
from dermtail.evaluation.strata import Grouping

Model = TypeVar("Model")
Part = TypeVar("Part")


@dataclass(frozen=True)
class Contrast(Generic[Model]):
    """A model alone, or less a ``baseline`` on the same rows. What is written for it scores and compares alike."""

    own: Model
    baseline: Model | None = None

    def map(self, part: Callable[..., Part], *arguments: object) -> "Contrast[Part]":
        baseline = None if self.baseline is None else part(self.baseline, *arguments)
        return Contrast(part(self.own, *arguments), baseline)

    def statistic(self, measure: Callable[[Model], Statistic]) -> Statistic:
        own = measure(self.own)
        return own if self.baseline is None else own.minus(measure(self.baseline))

    def estimate(self, measure: Callable[[Model], Statistic]) -> Estimate:
        return self.statistic(measure).estimate()


@dataclass(frozen=True)
class Detection:
    """One class, or all the cancers, against the rest. The arrays are ``[row]``; ``risks`` are probabilities.

    They come from the ``[class]`` mask ``columns`` of the ``[row, class]`` ``table``.
    """

    grouping: Grouping
    positive: Bools
    called: Bools
    risks: Floats
    table: Floats
    columns: Bools

    @cached_property
    def sides(self) -> Floats:
        return calibration.both_sides(self.table, self.columns)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.risks, self.positive, self.grouping)

    def sensitivity(self) -> Statistic:
        return self.grouping.share(self.called, self.positive)

    def specificity(self) -> Statistic:
        return self.grouping.share(~self.called, ~self.positive)

    def positive_predictive_value(self) -> Statistic:
        return self.grouping.share(self.positive, self.called)

    def negative_predictive_value(self) -> Statistic:
        return self.grouping.share(~self.positive, ~self.called)

    def f1(self) -> Statistic:
        """``2J / (1 + J)``, where ``J`` is the share of right calls among the rows that are positive or called so."""
        overlap = self.grouping.share(self.positive & self.called, self.positive | self.called)

        def f1_of(share: float) -> float:
            return 2 * share / (1 + share)

        value = f1_of(overlap.value)
        return replace(
            overlap,
            value=value,
            influence=overlap.influence * 2 / (1 + overlap.value) ** 2,
            fall=value - f1_of(overlap.value - overlap.fall),
            rise=f1_of(overlap.value + overlap.rise) - value,
            jump=overlap.jump * 2 / (1 + overlap.value) ** 2,
            grain=overlap.grain * 2 / (1 + overlap.value) ** 2,
            # The function is concave, so F1 comes out low in a small class, and a mean over many keeps that bias.
            shortfall=overlap.variance() * 2 / (1 + overlap.value) ** 3,
            exact=False,
        )

    def auroc(self) -> Statistic:
        return self.ranking.auroc()

    def calibration_slope(self) -> Statistic:
        return calibration.slope(self.sides, self.positive.astype(np.int64), self.grouping)

    def calibration_intercept(self) -> Statistic:
        return calibration.intercept(self.sides, self.positive, self.grouping)


@dataclass(frozen=True)
class Sample:
    """``matrix`` is the cost table and ``cancer`` is ``[class]``. The other arrays have a first axis of rows."""

    grouping: Grouping
    matrix: Floats
    cancer: Bools
    targets: Ints
    calls: Ints
    costs: Floats
    missed: Bools
    probabilities: Floats
    sets: Bools | None

    @staticmethod
    def of(cases: Cases, malignant: Sequence[str] = ()) -> "Sample":
        return Sample(
            grouping=Grouping(cases.labels.groups),
            matrix=cases.matrix(),
            cancer=np.array(among(cases.labels.classes, malignant)),
            targets=cases.labels.targets,
            calls=cases.calls,
            costs=cases.row_costs(),
            missed=missed_rows(cases, malignant),
            probabilities=np.asarray(cases.predictions.probabilities, dtype=np.float64),
            sets=cases.predictions.sets,
        )

    def take(self, rows: Ints) -> "Sample":
        return replace(
            self,
            grouping=Grouping(self.grouping.numbers[rows]),
            targets=self.targets[rows],
            calls=self.calls[rows],
            costs=self.costs[rows],
            missed=self.missed[rows],
            probabilities=self.probabilities[rows],
            sets=None if self.sets is None else self.sets[rows],
        )

    def present(self) -> list[int]:
        """The classes that occur."""
        return np.flatnonzero(np.bincount(self.targets)).tolist()

    def of_class(self, at: int) -> Detection:
        table, columns = self.probabilities, np.arange(len(self.matrix)) == at
        return Detection(self.grouping, self.targets == at, self.calls == at, table[:, at], table, columns)

    def has_both_kinds(self) -> bool:
        """Without a malignant and a benign class, no call could confuse the two."""
        return bool(self.cancer.any() and not self.cancer.all())

    def of_cancers(self) -> Detection:
        # Rounding keeps the ties of a rounded table, which the order of adding would break.
        risks = self.probabilities[:, self.cancer].sum(axis=1).round(14)
        if self.cancer.sum() == 1:
            risks = self.probabilities[:, self.cancer.argmax()]
        positive, called = self.cancer[self.targets], self.cancer[self.calls]
        return Detection(self.grouping, positive, called, risks, self.probabilities, self.cancer)

    def accuracy(self) -> Statistic:
        return self.grouping.whole.share(self.calls == self.targets)

    def balanced_accuracy(self) -> Statistic:
        return Total(self.of_class(at).sensitivity() for at in self.present()).mean()

    def macro_f1(self) -> Statistic:
        """Over the classes that occur or are called. One mistake lowers the true and the called class's F1."""
        return Total((self.of_class(at).f1() for at in range(len(self.matrix))), moved=2).mean()

    def total_cost(self) -> Statistic:
        """For this many images of each class: each class's count times its mean cost."""
        total = Total()
        for at in self.present():
            rows = self.targets == at
            mean = self.grouping.stratum(rows).mean(self.costs[rows], self.matrix[at].min(), self.matrix[at].max())
            total.add(mean.times(int(rows.sum())))
        return replace(total.sum(), value=float(self.costs.sum()))

    def cost_per_image(self) -> Statistic:
        return self.grouping.whole.mean(self.costs, self.matrix.min(), self.matrix.max())

    def missed_share(self, rows: Bools) -> Statistic:
        return self.grouping.share(self.missed, rows)

    def brier(self) -> Statistic:
        mean = self.grouping.whole.mean(metrics.squared_errors(self.probabilities, self.targets), 0, 2)
        # Two models' errors differ a little on every row, so the sample shows most of their difference's variance.
        return replace(mean, jump=mean.jump / 4)

    def calibration_error(self) -> Statistic:
        """Noise only ever adds to it, by an amount that the sample can't tell, so it has no interval."""
        return Statistic(metrics.calibration_error(self.probabilities, self.targets), sound=False)

    def calibration_slope(self) -> Statistic:
        return calibration.slope(self.probabilities.T, self.targets, self.grouping)

    def coverage(self, at: int) -> Statistic:
        return NO_STATISTIC if self.sets is None else self.grouping.share(self.sets[:, at], self.targets == at)

    def set_size(self) -> Statistic:
        if self.sets is None:
            return NO_STATISTIC
        return self.grouping.whole.mean(self.sets.sum(axis=1), 0, len(self.matrix))
