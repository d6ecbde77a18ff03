"""The cancers: how many of each were missed, and malignant against benign."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import UNDEFINED, Estimate
from dermtail.evaluation.misses import miss_rule, missed_rows
from dermtail.evaluation.sample import Sample
from dermtail.evaluation.thresholds import DecisionCurve, OperatingPoint, decision_curve, operating_points

__all__ = ["MalignantScores", "Missed", "missed_rows", "score_malignant"]


@dataclass(frozen=True)
class Missed:
    """Of ``n`` images of a malignant class, ``missed`` got one of ``decisions``."""

    n: int
    missed: int
    share: Estimate
    decisions: tuple[str, ...]


@dataclass(frozen=True)
class MalignantScores:
    """``classes`` were taken as malignant and ``benign`` were not. Either may be empty.

    Of ``n`` images of cancers, ``missed`` were missed in the sense of ``missed_means``. Sensitivity and specificity
    ask whether the called class is malignant. The other figures take the malignant classes' summed probability.
    """

    classes: tuple[str, ...]
    benign: tuple[str, ...]
    missed_means: str
    n: int
    missed: int
    share: Estimate
    cancers: dict[str, Missed]
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate
    specificity_at: dict[str, OperatingPoint]
    net_benefit: DecisionCurve | None


def score_malignant(cases: Cases, sample: Sample, malignant: Sequence[str]) -> MalignantScores:
    classes, rule, detection = cases.labels.classes, miss_rule(cases, malignant), sample.of_cancers()
    cancers = {}
    for at in np.flatnonzero(sample.cancer).tolist():
        rows = sample.targets == at
        share = sample.missed_share(rows).estimate()
        cancers[classes[at]] = Missed(int(rows.sum()), int(sample.missed[rows].sum()), share, rule.decisions(at))
    return MalignantScores(
        classes=tuple(cancers),
        benign=tuple(compress(classes, ~sample.cancer)),
        missed_means=rule.meaning(),
        n=int(detection.positive.sum()),
        missed=int(sample.missed.sum()),
        share=sample.missed_share(detection.positive).estimate(),
        cancers=cancers,
        sensitivity=detection.sensitivity().estimate() if sample.has_both_kinds() else UNDEFINED,
        specificity=detection.specificity().estimate() if sample.has_both_kinds() else UNDEFINED,
        auroc=detection.auroc().estimate(),
        calibration_slope=detection.calibration_slope().estimate(),
        calibration_intercept=detection.calibration_intercept().estimate(),
        specificity_at=operating_points(detection.ranking),
        net_benefit=decision_curve(detection.ranking),
    )
