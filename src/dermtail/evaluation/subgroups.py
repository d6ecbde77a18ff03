"""Scores by sex, age band, site, skin tone or any other column."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import FEW, Estimate, Figures, mean_of, percentile, proportion, resample
from dermtail.evaluation.metrics import ratio, tally


@dataclass(frozen=True)
class Found:
    n: int
    sensitivity: Estimate


@dataclass(frozen=True)
class Subgroup:
    """``per_class`` and the balanced accuracy cover only the classes that occur in the subgroup."""

    n: int
    groups: int
    too_small: bool
    balanced_accuracy: Estimate
    accuracy: Estimate
    cost_per_image: Estimate
    per_class: dict[str, Found]


def score_subgroups(cases: Cases) -> dict[str, dict[str, Subgroup]]:
    """For each trait of the labels, each of its levels; ``unknown`` comes last."""
    return {
        trait: {
            level: _subgroup(cases, np.flatnonzero(levels == level))
            for level in sorted(set(levels), key=lambda level: (level == "unknown", level))
        }
        for trait, levels in cases.labels.traits.items()
    }


def _subgroup(cases: Cases, rows: Ints) -> Subgroup:
    labels, costs = cases.labels.take(rows), cases.row_costs()[rows]
    right, m = cases.calls[rows] == labels.targets, len(labels.classes)

    def statistic(weights: Floats) -> Figures:
        return {
            "sensitivity": ratio(tally(labels.targets[right], m, weights[right]), tally(labels.targets, m, weights)),
            "accuracy": ratio(right @ weights, weights.sum(axis=0)),
            "cost": ratio(costs @ weights, weights.sum(axis=0)),
        }

    (figures,) = resample(labels, [statistic])
    found = [proportion(draws, n) for draws, n in zip(figures["sensitivity"], labels.group_counts(), strict=True)]
    groups = len(np.unique(labels.groups))
    return Subgroup(
        n=len(rows),
        groups=groups,
        too_small=groups < FEW,
        balanced_accuracy=mean_of(found, figures["sensitivity"]),
        accuracy=proportion(figures["accuracy"], groups),
        cost_per_image=percentile(figures["cost"]),
        per_class={
            c: Found(int(n), each) for c, n, each in zip(labels.classes, labels.counts(), found, strict=True) if n
        },
    )
