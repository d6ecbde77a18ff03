"""Every figure that is reported for a set of cases, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dermtail.data.arrays import Ints
from dermtail.data.labels.malignant import malignant_sentence
from dermtail.data.tables.frames import frame_html
from dermtail.evaluation.actions import ActionScores, score_actions
from dermtail.evaluation.binary import BinaryScores, score_binary
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.malignant import MalignantScores, score_malignant
from dermtail.evaluation.plain import plain
from dermtail.evaluation.sample import Contrast, Sample
from dermtail.evaluation.subgroups import Subgroup, score_trait
from dermtail.evaluation.thresholds import DecisionCurve, OperatingPoint, decision_curve, operating_points
from dermtail.evaluation.tiers import TIERS, ClassMeans, TierScores, tier_of
from dermtail.progress import Progress, Step, silent

__all__ = ["TIERS", "ClassScores", "Headline", "Scores", "TierScores", "compare", "score", "tier_of"]


@dataclass(frozen=True)
class ClassScores:
    """One class against the rest. ``specificity_at`` goes by the percentage of sensitivity."""

    n: int
    groups: int
    tier: str
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    coverage: Estimate | None
    f1: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate
    specificity_at: dict[str, OperatingPoint]
    net_benefit: DecisionCurve | None


@dataclass(frozen=True)
class Scores:
    """The figures of one model on one set of cases. Each figure is an `Estimate`, whose `value` is the number.

    Attributes:
        n: The number of rows that were scored.
        groups: The number of patients, lesions or images that the intervals count.
        unit: Which of those a group is.
        cost: The name of the costs.
        balanced_accuracy: The mean sensitivity of the classes that occur.
        accuracy: The share of the calls that are right.
        auroc: The mean over the classes of each one's AUROC against the rest.
        total_cost: The summed cost of the decisions.
        least_cost: The total cost if every decision were the best one.
        brier: The mean squared distance from the probabilities to the one-hot truth.
        calibration_error: The expected calibration error of the top class. It has no interval.
        per_class: For each class, its `n`, `groups`, `tier`, `sensitivity`, `specificity`, `f1`, `auroc`, `coverage`,
            `specificity_at`, `calibration_slope`, `calibration_intercept` and `net_benefit`.
        tiers: The mean `sensitivity` and `specificity` of the head, medium and tail classes.
        confusion: Counts, as `[true class][called class]`.
        actions: Under costs with actions, the `counts` of each class and choice, and the cost of `always` taking one.
        set_size: The mean size of the conformal sets, if there are any.
        binary: For two classes, the `average_precision`, the `partial_auc` and the predictive values.
        subgroups: For each column and each of its values, that subgroup's main figures.
        macro_f1: The mean of the classes' F1.
        calibration_slope: Below 1, the probabilities are too extreme.
        malignant: The cancers against the benign classes: how many of `n` were `missed`, each of the `cancers`, and
            figures like those of a class.
        per: What a row is: an `"image"` or a `"lesion"`.
        seen: The rows that were left out because the model had seen them.
    """

    n: int
    groups: int
    unit: str
    cost: str
    balanced_accuracy: Estimate
    accuracy: Estimate
    auroc: Estimate
    total_cost: Estimate
    least_cost: float
    brier: Estimate
    calibration_error: Estimate
    per_class: dict[str, ClassScores]
    tiers: dict[str, TierScores]
    confusion: list[list[int]]
    actions: ActionScores | None
    set_size: Estimate | None
    binary: BinaryScores | None
    subgroups: dict[str, dict[str, Subgroup]]
    macro_f1: Estimate
    calibration_slope: Estimate
    malignant: MalignantScores
    per: str
    seen: int = 0

    def _repr_html_(self) -> str:
        def table(title: str, rows: Mapping[str, object], fields: str, *sentences: str) -> str:
            columns = {name.replace("_", " "): [getattr(row, name) for row in rows.values()] for name in fields.split()}
            return frame_html(pd.DataFrame({title: list(rows), **columns}).map(text), *sentences)

        def text(cell: object) -> str:
            if not isinstance(cell, Estimate):
                return str(cell)
            limits = "" if np.isnan(cell.low) else f" ({cell.low:.3f} to {cell.high:.3f})"
            return "–" if np.isnan(cell.value) else f"{cell.value:.3f}{limits}"

        cancers = self.malignant
        about = [f"The 95% intervals count {self.unit}s. Costs: {self.cost}."]
        about += [malignant_sentence(list(self.per_class), cancers.classes)]
        if self.seen:
            about += [f"Left out, because a model has seen them: {self.seen:,} {self.per}s."]
        overall = "balanced_accuracy accuracy macro_f1 auroc total_cost"
        tables = [table("scored", {f"{self.n:,} {self.per}s": self}, overall, *about)]
        if cancers.classes:
            tables += [table("cancer", cancers.cancers, "missed n share", cancers.missed_means)]
        tables += [table("class", self.per_class, "tier n groups sensitivity specificity f1 auroc")]
        by_trait = "n groups too_small balanced_accuracy accuracy auroc"
        return "".join([*tables, *(table(trait, levels, by_trait) for trait, levels in self.subgroups.items())])

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints: each figure as a number or ``None``, with its limits under ``intervals``."""
        return plain(self)


@dataclass(frozen=True)
class Headline:
    """The figures that depend on the calls and decisions alone."""

    balanced_accuracy: Estimate
    accuracy: Estimate
    total_cost: Estimate

    @staticmethod
    def of(models: Contrast[Sample]) -> "Headline":
        return Headline(
            balanced_accuracy=models.estimate(Sample.balanced_accuracy),
            accuracy=models.estimate(Sample.accuracy),
            total_cost=models.estimate(Sample.total_cost),
        )


def score(cases: Cases, training_counts: Ints, malignant: Sequence[str] = (), progress: Progress = silent) -> Scores:
    """``training_counts`` sorts the classes into head, medium and tail. ``malignant`` names the cancers."""
    labels, sample = cases.labels, Sample.of(cases, malignant)
    models, m = Contrast(sample), len(labels.classes)
    steps = m + len(labels.traits) + 1
    means, per_class, subgroups = ClassMeans(labels.classes, training_counts), {}, {}
    for at, name in enumerate(labels.classes):
        progress(Step("Scoring", at, steps))
        per_class[name] = _class_scores(sample, at, name, means)
    for at, trait in enumerate(labels.traits):
        progress(Step("Scoring", m + at, steps))
        subgroups[trait] = score_trait(models, labels, trait)
    progress(Step("Scoring", steps - 1, steps))
    headline, cancers = Headline.of(models), score_malignant(cases, sample, malignant)
    scores = Scores(
        n=len(labels),
        groups=sample.grouping.count,
        unit=labels.unit,
        per=labels.per,
        cost=cases.costs.name,
        balanced_accuracy=headline.balanced_accuracy,
        accuracy=headline.accuracy,
        auroc=means.auroc(),
        total_cost=headline.total_cost,
        least_cost=cases.least_cost(),
        brier=sample.brier().estimate(),
        calibration_error=sample.calibration_error().estimate(),
        per_class=per_class,
        tiers=means.tiers(),
        confusion=np.bincount(labels.targets * m + cases.calls, minlength=m * m).reshape(m, m).tolist(),
        actions=score_actions(cases, headline.total_cost, cancers.cancers) if cases.costs.has_actions else None,
        set_size=None if sample.sets is None else sample.set_size().estimate(),
        binary=score_binary(models, labels.classes, int(training_counts.argmin())) if m == 2 else None,
        subgroups=subgroups,
        macro_f1=sample.macro_f1().estimate(),
        calibration_slope=sample.calibration_slope().estimate(),
        malignant=cancers,
    )
    progress(Step("Scoring", steps, steps))
    return scores


def compare(contestants: Mapping[str, Cases]) -> dict[str, Headline]:
    """The headline of each of several sets of predictions."""
    return {name: Headline.of(Contrast(Sample.of(cases))) for name, cases in contestants.items()}


def _class_scores(sample: Sample, at: int, name: str, means: ClassMeans) -> ClassScores:
    detection = sample.of_class(at)
    rates = means.add(name, Contrast(detection))
    return ClassScores(
        n=detection.ranking.positives.n,
        groups=detection.ranking.positives.groups,
        tier=means.tier[name],
        sensitivity=rates.sensitivity,
        specificity=rates.specificity,
        auroc=rates.auroc,
        coverage=None if sample.sets is None else sample.coverage(at).estimate(),
        f1=detection.f1().estimate(),
        calibration_slope=detection.calibration_slope().estimate(),
        calibration_intercept=detection.calibration_intercept().estimate(),
        specificity_at=operating_points(detection.ranking),
        net_benefit=decision_curve(detection.ranking),
    )
