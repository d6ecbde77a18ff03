"""One model's answers on some rows, and the statistics of those answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.names import among
from dermtail.evaluation import calibration, metrics
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import NO_STATISTIC, Estimate, Statistic, Total
from dermtail.evaluation.misses import miss_rule
from dermtail.evaluation.ranking import Ranking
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
    """The classes in the mask ``columns`` against the rest. The rows ``called`` were taken for one of them."""

    sample: "Sample"
    columns: Bools
    called: Bools

    @property
    def grouping(self) -> Grouping:
        return self.sample.grouping

    @cached_property
    def positive(self) -> Bools:
        return self.columns[self.sample.targets]

    @cached_property
    def sides(self) -> Floats:
        return calibration.both_sides(self.sample.probabilities, self.columns)

    @cached_property
    def ranking(self) -> Ranking:
        own = self.sample.probabilities[:, self.columns]
        # Rounding keeps the ties of a rounded table, which the order of adding would break.
        risks = own[:, 0] if own.shape[1] == 1 else own.sum(axis=1).round(14)
        return Ranking(risks, self.positive, self.grouping, self.sample.graded)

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
        return calibration.coefficient(self.sides, self.positive.astype(np.int64), self.grouping, free_slope=True)

    def calibration_intercept(self) -> Statistic:
        return calibration.coefficient(self.sides, self.positive.astype(np.int64), self.grouping, free_slope=False)


@dataclass(frozen=True)
class Sample:
    """``matrix`` is the cost table and ``cancer`` is ``[class]``. The other arrays have a first axis of rows.

    ``flagged`` rows were treated as cancers by their decisions, and ``referred`` rows by the threshold, if there is
    one. ``names`` are the true diagnoses, and ``known`` marks those that the model has.
    A table that is not ``graded`` holds only zeros and ones, as a reader's answers do, and has no figure
    that needs a ranking or a probability.
    """

    grouping: Grouping
    matrix: Floats
    cancer: Bools
    targets: Ints
    calls: Ints
    costs: Floats
    flagged: Bools
    probabilities: Floats
    sets: Bools | None
    graded: bool
    referred: Bools
    names: NDArray[np.object_]
    known: Bools

    @staticmethod
    def of(cases: Cases, malignant: Sequence[str] = ()) -> "Sample":
        cancer = np.array(among(cases.labels.classes, malignant))
        flagged, refer = miss_rule(cases, malignant).flagged(cases, cancer), cases.predictions.refer
        return Sample(
            grouping=Grouping(cases.labels.groups),
            matrix=cases.matrix(),
            cancer=cancer,
            targets=cases.labels.targets,
            calls=cases.calls,
            costs=cases.row_costs(),
            flagged=flagged,
            referred=flagged if refer is None else refer,
            names=cases.labels.names(),
            known=cases.labels.in_own_classes(),
            probabilities=np.asarray(cases.predictions.probabilities, dtype=np.float64),
            sets=cases.predictions.sets,
            graded=calibration.states_risks(cases.predictions.probabilities),
        )

    def take(self, rows: Ints) -> "Sample":
        by_row = ("targets", "calls", "costs", "flagged", "referred", "names", "known", "probabilities")
        own = {name: getattr(self, name)[rows] for name in by_row}
        sets = None if self.sets is None else self.sets[rows]
        return replace(self, grouping=Grouping(self.grouping.numbers[rows]), sets=sets, **own)

    def diagnosable(self) -> "Sample":
        return self if self.known.all() else self.take(np.flatnonzero(self.known))

    def diagnoses(self, classes: Sequence[str], cancer: bool) -> list[str]:
        """The cancers or the benign ones: the model's ``classes``, and then those that it lacks."""
        foreign = self.names[~self.known & (self.cancer[self.targets] == cancer)]
        return [name for name, kind in zip(classes, self.cancer, strict=True) if kind == cancer] + sorted(set(foreign))

    def missed(self) -> Bools:
        return np.asarray(self.cancer[self.targets] & ~self.flagged)

    def present(self) -> list[int]:
        """The classes that occur."""
        return np.flatnonzero(np.bincount(self.targets)).tolist()

    def of_class(self, at: int) -> Detection:
        return Detection(self, np.arange(len(self.matrix)) == at, self.calls == at)

    def of_cancers(self) -> Detection:
        return Detection(self, self.cancer, self.flagged)

    def of_referrals(self) -> Detection:
        return Detection(self, self.cancer, self.referred)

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
        return self.grouping.share(~self.flagged, rows)

    def brier(self) -> Statistic:
        if not self.graded:
            return NO_STATISTIC
        mean = self.grouping.whole.mean(metrics.squared_errors(self.probabilities, self.targets), 0, 2)
        # Two models' errors differ a little on every row, so the sample shows most of their difference's variance.
        return replace(mean, jump=mean.jump / 4)

    def calibration_error(self) -> Statistic:
        """Noise only ever adds to it, by an amount that the sample can't tell, so it has no interval."""
        error = metrics.calibration_error(self.probabilities, self.targets)
        return Statistic(error, sound=False) if self.graded else NO_STATISTIC

    def calibration_slope(self) -> Statistic:
        return calibration.coefficient(self.probabilities.T, self.targets, self.grouping, free_slope=True)

    def coverage(self, at: int) -> Statistic:
        return NO_STATISTIC if self.sets is None else self.grouping.share(self.sets[:, at], self.targets == at)

    def set_size(self) -> Statistic:
        if self.sets is None:
            return NO_STATISTIC
        return self.grouping.whole.mean(self.sets.sum(axis=1), 0, len(self.matrix))
