"""Scores for two classes, which still mean something when one of them is very rare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail.data.arrays import Bools, Floats
from dermtail.data.names import among
from dermtail.evaluation import metrics
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate, Figures, proportion, resample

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


def score_binary(cases: Cases, rarer: int, malignant: Sequence[str]) -> BinaryScores:
    """The positive class is the one that is malignant, else the one whose name says so, else the ``rarer``."""
    labels = cases.labels
    marks = (among(labels.classes, names) for names in (malignant, _POSITIVE))
    at = next((marked.index(True) for marked in marks if sum(marked) == 1), rarer)
    positive, called, scores = labels.targets == at, cases.calls == at, cases.predictions.probabilities[:, at]
    width = 1 - LEAST_SENSITIVITY

    def statistic(weights: Floats) -> Figures:
        return {
            "precision": metrics.average_precision(scores, positive, weights),
            "partial": metrics.partial_auc(scores, positive, weights, LEAST_SENSITIVITY) / width,
            "ppv": metrics.ratio((positive & called) @ weights, called @ weights),
            "npv": metrics.ratio((~positive & ~called) @ weights, ~called @ weights),
        }

    def estimate(name: str, rows: Bools) -> Estimate:
        return proportion(np.clip(figures[name].round(12), 0, 1), len(np.unique(labels.groups[rows])))

    (figures,) = resample(labels, [statistic])
    share = estimate("partial", positive)
    return BinaryScores(
        positive=labels.classes[at],
        prevalence=float(positive.mean()),
        average_precision=estimate("precision", positive),
        partial_auc=replace(share, value=width * share.value, low=width * share.low, high=width * share.high),
        positive_predictive_value=estimate("ppv", called),
        negative_predictive_value=estimate("npv", ~called),
    )
