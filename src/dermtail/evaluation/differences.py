"""Paired differences between two models on the same cases. Each figure is the later model's less the first's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.errors import DermtailError
from dermtail.evaluation.binary import BinaryScores, score_binary
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import UNDEFINED, Estimate, independent_difference
from dermtail.evaluation.plain import plain
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.scores import Headline
from dermtail.evaluation.subgroups import Subgroup, count_missed, score_trait
from dermtail.evaluation.thresholds import operating_points
from dermtail.evaluation.tiers import ClassMeans, TierScores
from dermtail.progress import Progress, Step, silent


@dataclass(frozen=True)
class PointDifference:
    """Each model has its own threshold."""

    specificity: Estimate


@dataclass(frozen=True)
class ClassDifferences:
    n: int
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    coverage: Estimate | None
    f1: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate
    specificity_at: dict[str, PointDifference]


@dataclass(frozen=True)
class MissedDifference:
    """Of ``n`` images, the later model ``missed`` so many more."""

    n: int
    missed: int
    share: Estimate


@dataclass(frozen=True)
class MalignantDifferences:
    classes: tuple[str, ...]
    benign: tuple[str, ...]
    n: int
    missed: int
    share: Estimate
    cancers: dict[str, MissedDifference]
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate
    specificity_at: dict[str, PointDifference]


@dataclass(frozen=True)
class Differences:
    """The figures of ``Scores``, under the same names. ``n`` and ``groups`` are those of the shared cases."""

    n: int
    groups: int
    unit: str
    per: str
    balanced_accuracy: Estimate
    accuracy: Estimate
    macro_f1: Estimate
    auroc: Estimate
    total_cost: Estimate
    brier: Estimate
    calibration_error: Estimate
    calibration_slope: Estimate
    set_size: Estimate | None
    per_class: dict[str, ClassDifferences]
    tiers: dict[str, TierScores]
    malignant: MalignantDifferences
    binary: BinaryScores | None
    subgroups: dict[str, dict[str, Subgroup]]

    def to_dict(self) -> dict[str, Any]:
        """Each difference as a number or ``None``, with its limits under ``intervals``."""
        return plain(self)


def headline_differences(first: Cases, other: Cases) -> Headline:
    """``other`` less ``first``, from their calls and decisions alone."""
    return Headline.of(_paired(first, other, ()))


def differences(
    first: Cases,
    other: Cases,
    training_counts: Ints,
    malignant: Sequence[str] = (),
    progress: Progress = silent,
) -> Differences:
    """``other`` less ``first``. The remaining arguments are those of ``score``."""
    labels, models = first.labels, _paired(first, other, malignant)
    m, has_sets = len(labels.classes), first.predictions.sets is not None and other.predictions.sets is not None
    steps = m + len(labels.traits) + 1
    means, per_class, subgroups = ClassMeans(labels.classes, training_counts), {}, {}
    for at, name in enumerate(labels.classes):
        progress(Step("Comparing", at, steps))
        per_class[name] = _class_differences(models, at, name, means, has_sets)
    for at, trait in enumerate(labels.traits):
        progress(Step("Comparing", m + at, steps))
        subgroups[trait] = score_trait(models, labels, trait)
    progress(Step("Comparing", steps - 1, steps))
    headline = Headline.of(models)
    found = Differences(
        n=len(labels),
        groups=models.own.grouping.count,
        unit=labels.unit,
        per=labels.per,
        balanced_accuracy=headline.balanced_accuracy,
        accuracy=headline.accuracy,
        macro_f1=models.estimate(Sample.macro_f1),
        auroc=means.auroc(),
        total_cost=headline.total_cost,
        brier=models.estimate(Sample.brier),
        calibration_error=models.estimate(Sample.calibration_error),
        calibration_slope=models.estimate(Sample.calibration_slope),
        set_size=models.estimate(Sample.set_size) if has_sets else None,
        per_class=per_class,
        tiers=means.tiers(),
        malignant=_malignant_differences(models, labels.classes),
        binary=score_binary(models, labels.classes, int(training_counts.argmin())) if m == 2 else None,
        subgroups=subgroups,
    )
    progress(Step("Comparing", steps, steps))
    return found


def _paired(first: Cases, other: Cases, malignant: Sequence[str]) -> Contrast[Sample]:
    ours, theirs = first.labels, other.labels
    same_rows = ours.ids == theirs.ids and np.array_equal(ours.groups, theirs.groups)
    same_truth = ours.classes == theirs.classes and np.array_equal(ours.targets, theirs.targets)
    if not (same_rows and same_truth and np.array_equal(first.matrix(), other.matrix())):
        raise DermtailError("Two models can be compared only on the same images, classes and costs, in one order.")
    return Contrast(Sample.of(other, malignant), Sample.of(first, malignant))


def _class_differences(
    models: Contrast[Sample], at: int, name: str, means: ClassMeans, has_sets: bool
) -> ClassDifferences:
    detection = models.map(Sample.of_class, at)
    rates = means.add(name, detection)
    return ClassDifferences(
        n=int(detection.own.positive.sum()),
        sensitivity=rates.sensitivity,
        specificity=rates.specificity,
        auroc=rates.auroc,
        coverage=models.estimate(lambda each: each.coverage(at)) if has_sets else None,
        f1=detection.estimate(Detection.f1),
        calibration_slope=detection.estimate(Detection.calibration_slope),
        calibration_intercept=detection.estimate(Detection.calibration_intercept),
        specificity_at=_point_differences(detection),
    )


def _malignant_differences(models: Contrast[Sample], classes: Sequence[str]) -> MalignantDifferences:
    cancer, detection = models.own.cancer, models.map(Sample.of_cancers)
    cancers = {}
    for at in np.flatnonzero(cancer).tolist():
        own_rows = models.map(Sample.take, np.flatnonzero(models.own.targets == at))
        share = own_rows.estimate(lambda each: each.grouping.whole.share(each.missed))
        cancers[classes[at]] = MissedDifference(len(own_rows.own.targets), count_missed(own_rows), share)
    return MalignantDifferences(
        classes=tuple(cancers),
        benign=tuple(compress(classes, ~cancer)),
        n=int(detection.own.positive.sum()),
        missed=count_missed(models),
        share=models.estimate(lambda each: each.missed_share(detection.own.positive)),
        cancers=cancers,
        sensitivity=detection.estimate(Detection.sensitivity) if models.own.has_both_kinds() else UNDEFINED,
        specificity=detection.estimate(Detection.specificity) if models.own.has_both_kinds() else UNDEFINED,
        auroc=detection.estimate(Detection.auroc),
        calibration_slope=detection.estimate(Detection.calibration_slope),
        calibration_intercept=detection.estimate(Detection.calibration_intercept),
        specificity_at=_point_differences(detection),
    )


def _point_differences(detection: Contrast[Detection]) -> dict[str, PointDifference]:
    """The thresholds' errors can't be paired, so these intervals take the two models as independent."""
    points = detection.map(lambda each: operating_points(each.ranking))
    return {
        percent: PointDifference(independent_difference(points.own[percent].specificity, baseline.specificity))
        for percent, baseline in (points.baseline or {}).items()
    }
