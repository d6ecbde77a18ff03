"""Scores for decisions that are actions, such as dismiss, treat and excise."""

from dataclasses import dataclass

import numpy as np

from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.malignant import Missed


@dataclass(frozen=True)
class Always:
    """Taking one decision for every image: what that costs in this class mix, and what the model saves on it."""

    total_cost: float
    saving: Estimate


@dataclass(frozen=True)
class ActionScores:
    """``counts`` is ``[true class][choice]``."""

    choices: tuple[str, ...]
    counts: list[list[int]]
    missed_cancers: dict[str, Missed]
    always: dict[str, Always]


def score_actions(cases: Cases, cost: Estimate, missed: dict[str, Missed]) -> ActionScores:
    """The class mix fixes what one decision for all would cost, so a saving has the limits of the model's ``cost``."""
    labels, choices = cases.labels, cases.costs.choices
    shape = (len(labels.classes), len(choices))
    counts = np.bincount(labels.targets * len(choices) + cases.decisions, minlength=shape[0] * shape[1]).reshape(shape)
    always = {
        choice: Always(total, Estimate(total - cost.value, total - cost.high, total - cost.low))
        for choice, total in zip(choices, (labels.counts() @ cases.matrix()).tolist(), strict=True)
    }
    return ActionScores(choices, counts.tolist(), missed, always)
