"""Every figure that is reported for a set of cases, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dermtail.data.arrays import Ints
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
    """``n`` images in ``groups`` lesions or patients. ``confusion`` is ``[true class][called class]``.

    ``actions`` is there under costs with actions, ``set_size`` for predictions with sets, and ``binary`` for two
    classes. ``seen`` counts the images that were left out because the model had seen them. ``per`` says
    what a row is: an ``image``, or a ``lesion``, which every count then counts.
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
        from dermtail.report import notebook

        return notebook.html(*notebook.of_scores({"Scored": self}))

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
