"""The figures of each class against the rest, and of the cancers against the benign classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dermtail.data.labels.malignant import malignancy
from dermtail.data.names import among
from dermtail.evaluation.intervals import UNDEFINED, Estimate, independent_difference
from dermtail.evaluation.misses import MissRule
from dermtail.evaluation.ranking import NO_POINT, DecisionCurve, OperatingPoint, decision_curve, operating_points
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.subgroups import count_missed

LEAST_SENSITIVITY = 0.8

_POSITIVE = ("1", "1.0", "true", "yes", "positive", "cancer")


@dataclass(frozen=True)
class DetectionScores:
    """``n`` positive rows against the rest. ``specificity_at`` goes by the percentage of sensitivity."""

    n: int
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate
    specificity_at: dict[str, OperatingPoint]
    net_benefit: DecisionCurve | None


@dataclass(frozen=True)
class ClassScores(DetectionScores):
    groups: int
    tier: str
    coverage: Estimate | None
    f1: Estimate


@dataclass(frozen=True)
class Missed:
    """Of ``n`` images of a malignant class, ``missed`` got one of ``decisions``."""

    n: int
    missed: int
    share: Estimate
    decisions: tuple[str, ...]


@dataclass(frozen=True)
class MalignantScores(DetectionScores):
    """``classes`` were taken as malignant and ``benign`` as benign. A class that is in doubt is in neither.

    Of ``n`` images of cancers, ``missed`` were missed in the sense of ``missed_means``. Sensitivity and specificity
    score the same decisions. The other figures take the malignant classes' summed probability.
    """

    classes: tuple[str, ...]
    benign: tuple[str, ...]
    missed_means: str
    missed: int | None
    share: Estimate
    cancers: dict[str, Missed]


@dataclass(frozen=True)
class BinaryScores:
    """The predictive values hold at this ``prevalence`` of the ``positive`` class. ``partial_auc`` is at most 0.2."""

    positive: str
    prevalence: float
    average_precision: Estimate
    partial_auc: Estimate
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate


def detection_figures(detection: Contrast[Detection]) -> dict[str, Any]:
    """The fields of ``DetectionScores``. A difference has no thresholds and no decision curve."""
    names = ("sensitivity", "specificity", "auroc", "calibration_slope", "calibration_intercept")
    figures = {name: detection.estimate(getattr(Detection, name)) for name in names}
    ranking = detection.own.ranking
    points = operating_points(ranking)
    # The thresholds' errors can't be paired, so these intervals take the two models as independent.
    for percent, other in (operating_points(detection.baseline.ranking) if detection.baseline else {}).items():
        gap = independent_difference(points[percent].specificity, other.specificity)
        points[percent] = OperatingPoint(NO_POINT.threshold, NO_POINT.sensitivity, gap)
    curve = None if detection.baseline else decision_curve(ranking)
    return {"n": ranking.positives.n, **figures, "specificity_at": points, "net_benefit": curve}


def score_malignant(models: Contrast[Sample], classes: Sequence[str], rule: MissRule) -> MalignantScores:
    cancer, detection = models.own.cancer, models.map(Sample.of_cancers)

    cancers, benign = (models.own.diagnoses(classes, kind) for kind in (True, False))

    def missed(name: str) -> Missed:
        own = models.map(Sample.take, np.flatnonzero(models.own.names == name))
        at = classes.index(name) if name in classes else own.own.targets[0]
        share = own.estimate(lambda each: each.grouping.whole.share(~each.flagged))
        return Missed(len(own.own.targets), count_missed(own) or 0, share, rule.decisions(at))

    figures = detection_figures(detection)
    if cancer.all() or not cancer.any():  # No call could confuse the two kinds.
        figures |= {"sensitivity": UNDEFINED, "specificity": UNDEFINED}
    return MalignantScores(
        **figures,
        classes=tuple(cancers),
        benign=tuple(name for name in benign if cancer.any() or malignancy(name) is False),
        missed_means=rule.meaning(),
        missed=count_missed(models),
        share=models.estimate(lambda each: each.missed_share(detection.own.positive)),
        cancers={name: missed(name) for name in cancers},
    )


def score_binary(models: Contrast[Sample], classes: Sequence[str], rarer: int) -> BinaryScores:
    """The positive class is the one that is malignant, else the one whose name says so, else the ``rarer``."""
    marks = (models.own.cancer.tolist(), among(classes, _POSITIVE))
    at = next((marked.index(True) for marked in marks if sum(marked) == 1), rarer)
    detection = models.map(Sample.of_cancers) if sum(marks[0]) == 1 else models.map(Sample.of_class, at)
    return BinaryScores(
        positive=classes[at],
        prevalence=float(detection.own.positive.mean()),
        average_precision=detection.estimate(lambda each: each.ranking.average_precision()),
        partial_auc=detection.estimate(lambda each: each.ranking.partial_auc(LEAST_SENSITIVITY)),
        positive_predictive_value=detection.estimate(Detection.positive_predictive_value),
        negative_predictive_value=detection.estimate(Detection.negative_predictive_value),
    )
