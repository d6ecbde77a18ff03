"""Scores for two classes, which still mean something when one of them is very rare."""

from collections.abc import Sequence
from dataclasses import dataclass

from dermtail.data.names import among
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.sample import Contrast, Detection, Sample

LEAST_SENSITIVITY = 0.8

_POSITIVE = ("1", "1.0", "true", "yes", "positive", "cancer")


@dataclass(frozen=True)
class BinaryScores:
    """The predictive values hold at this ``prevalence`` of the ``positive`` class. ``partial_auc`` is at most 0.2."""

    positive: str
    prevalence: float
    average_precision: Estimate
    partial_auc: Estimate
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate


def score_binary(models: Contrast[Sample], classes: Sequence[str], rarer: int) -> BinaryScores:
    """The positive class is the one that is malignant, else the one whose name says so, else the ``rarer``."""
    marks = (models.own.cancer.tolist(), among(classes, _POSITIVE))
    at = next((marked.index(True) for marked in marks if sum(marked) == 1), rarer)
    detection = models.map(Sample.of_class, at)
    return BinaryScores(
        positive=classes[at],
        prevalence=float(detection.own.positive.mean()),
        average_precision=detection.estimate(lambda each: each.ranking.average_precision()),
        partial_auc=detection.estimate(lambda each: each.ranking.partial_auc(LEAST_SENSITIVITY)),
        positive_predictive_value=detection.estimate(Detection.positive_predictive_value),
        negative_predictive_value=detection.estimate(Detection.negative_predictive_value),
    )
