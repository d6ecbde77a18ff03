"""Scores for decisions that are actions, such as dismiss, treat and excise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Floats
from dermtail.data.names import among
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import Estimate, Figures, percentile, proportion, resample
from dermtail.evaluation.metrics import ratio, tally


@dataclass(frozen=True)
class Missed:
    """Of ``n`` images of a malignant class, ``missed`` got one of ``decisions``."""

    n: int
    missed: int
    share: Estimate
    decisions: tuple[str, ...]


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


def score_actions(cases: Cases, malignant: Sequence[str]) -> ActionScores:
    labels, choices, matrix = cases.labels, cases.costs.choices, cases.matrix()
    m, grave = len(labels.classes), np.array(among(labels.classes, malignant))
    misses = _misses(matrix, grave)
    missed = misses[labels.targets, cases.decisions]

    totals = labels.counts() @ matrix

    def statistic(weights: Floats) -> Figures:
        present = tally(labels.targets, m, weights)
        spent = np.nan_to_num(ratio(tally(labels.targets, m, cases.row_costs()[:, None] * weights), present))
        return {
            "missed": ratio(tally(labels.targets[missed], m, weights[missed]), present),
            "saving": totals[:, None] - labels.counts() @ spent,
        }

    (figures,) = resample(labels, [statistic])
    counts = np.bincount(labels.targets * len(choices) + cases.decisions, minlength=m * len(choices)).reshape(m, -1)
    missed_cancers = {
        labels.classes[at]: Missed(
            n=int(counts[at].sum()),
            missed=int(counts[at] @ misses[at]),
            share=proportion(figures["missed"][at], labels.group_counts()[at]),
            decisions=tuple(choice for choice, miss in zip(choices, misses[at], strict=True) if miss),
        )
        for at in np.flatnonzero(misses.any(axis=1)).tolist()
    }
    always = {choice: Always(float(totals[at]), percentile(figures["saving"][at])) for at, choice in enumerate(choices)}
    return ActionScores(choices, counts.tolist(), missed_cancers, always)


def _misses(matrix: Floats, malignant: Bools) -> Bools:
    """``[class, choice]``: a cancer is missed by a choice that is best only for benign classes, or by one as costly."""
    best = matrix.argmin(axis=1)
    benign = np.isin(np.arange(matrix.shape[1]), np.setdiff1d(best[~malignant], best[malignant]))
    if not benign.any():
        return np.zeros(matrix.shape, dtype=bool)
    as_costly = matrix >= matrix[:, benign].max(axis=1, keepdims=True)
    return malignant[:, None] & (benign | as_costly) & (matrix > matrix.min(axis=1, keepdims=True))
