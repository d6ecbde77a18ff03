"""Every figure that is reported for a set of cases, with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.names import MALIGNANT
from dermtail.evaluation import metrics
from dermtail.evaluation.actions import ActionScores, score_actions
from dermtail.evaluation.binary import BinaryScores, score_binary
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import (
    FEW,
    Estimate,
    Figures,
    area,
    clopper_pearson,
    mean_of,
    percentile,
    proportion,
    resample,
)
from dermtail.evaluation.subgroups import Subgroup, score_subgroups

TIERS = {"head": 0.10, "medium": 0.02, "tail": 0.0}
"""The least share of the training images that puts a class in each tier."""


@dataclass(frozen=True)
class ClassScores:
    n: int
    groups: int
    tier: str
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate
    coverage: Estimate | None


@dataclass(frozen=True)
class TierScores:
    classes: tuple[str, ...]
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class Scores:
    """``n`` images in ``groups`` lesions or patients. ``confusion`` is ``[true class][called class]``.

    ``actions`` is there under costs with actions, ``set_size`` for predictions with sets, and ``binary`` for two
    classes. ``seen`` counts the images that were left out because the model had seen them.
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
    seen: int = 0

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints: each figure as a number or ``None``, with its limits under ``intervals``."""
        return _plain(self)


@dataclass(frozen=True)
class Headline:
    """The figures that depend on the calls and decisions alone."""

    balanced_accuracy: Estimate
    accuracy: Estimate
    total_cost: Estimate


def score(cases: Cases, training_counts: Ints, malignant: Sequence[str] = MALIGNANT) -> Scores:
    """``training_counts`` sorts the classes into head, medium and tail."""
    labels = cases.labels
    (figures,) = resample(labels, [lambda weights: _of_calls(cases, weights) | _of_probabilities(cases, weights)])
    per_class = {}
    for at, name in enumerate(labels.classes):
        rows = labels.targets == at
        groups, others = len(np.unique(labels.groups[rows])), len(np.unique(labels.groups[~rows]))
        per_class[name] = ClassScores(
            n=int(rows.sum()),
            groups=groups,
            tier=tier_of(training_counts[at] / training_counts.sum()),
            sensitivity=proportion(figures["sensitivity"][at], groups),
            specificity=proportion(figures["specificity"][at], others),
            auroc=area(figures["auroc"][at], groups, others),
            coverage=proportion(figures["coverage"][at], groups) if "coverage" in figures else None,
        )

    def mean(figure: str, names: tuple[str, ...]) -> Estimate:
        draws = figures[figure][[labels.classes.index(name) for name in names]]
        return mean_of([getattr(per_class[name], figure) for name in names], draws)

    tiers = {tier: tuple(name for name in per_class if per_class[name].tier == tier) for tier in TIERS}
    headline, m = _headline(cases, figures), len(labels.classes)
    return Scores(
        n=len(labels),
        groups=len(np.unique(labels.groups)),
        unit=labels.unit,
        cost=cases.costs.name,
        balanced_accuracy=headline.balanced_accuracy,
        accuracy=headline.accuracy,
        auroc=mean("auroc", labels.classes),
        total_cost=headline.total_cost,
        least_cost=cases.least_cost(),
        brier=percentile(figures["brier"]),
        calibration_error=percentile(figures["calibration_error"]),
        per_class=per_class,
        tiers={t: TierScores(c, mean("sensitivity", c), mean("specificity", c)) for t, c in tiers.items() if c},
        confusion=np.bincount(labels.targets * m + cases.calls, minlength=m * m).reshape(m, m).tolist(),
        actions=score_actions(cases, malignant) if cases.costs.has_actions else None,
        set_size=percentile(figures["set_size"]) if "set_size" in figures else None,
        binary=score_binary(cases, int(training_counts.argmin()), malignant) if m == 2 else None,
        subgroups=score_subgroups(cases),
    )


def compare(contestants: Mapping[str, Cases]) -> dict[str, Headline]:
    """Several sets of predictions for the same rows, scored on the same draws."""
    labels = next(iter(contestants.values())).labels
    figures = resample(labels, [partial(_of_calls, cases) for cases in contestants.values()])
    return {name: _headline(cases, each) for (name, cases), each in zip(contestants.items(), figures, strict=True)}


def tier_of(share: float) -> str:
    return next(tier for tier, least in TIERS.items() if share >= least)


def _headline(cases: Cases, figures: Figures) -> Headline:
    labels = cases.labels
    found = [proportion(draws, n) for draws, n in zip(figures["sensitivity"], labels.group_counts(), strict=True)]
    return Headline(
        mean_of(found, figures["sensitivity"]),
        proportion(figures["accuracy"], len(np.unique(labels.groups))),
        _total_cost(cases, figures["excess_cost"]),
    )


def _total_cost(cases: Cases, excess: Floats) -> Estimate:
    """The least cost, plus each class's images times their mean ``excess`` cost, ``[class, draw]``.

    A small class gets the exact interval for its share of costly decisions, times what such a decision costs.
    """
    labels, matrix, extra = cases.labels, cases.matrix(), cases.excess_costs()
    present = np.flatnonzero(labels.counts())
    totals, parts = len(present) * labels.counts()[present, None] * excess[present], []
    for at, total in zip(present, totals, strict=True):
        own, possible = extra[labels.targets == at], matrix[at] - matrix[at].min()
        share, groups = float(np.mean(own > 0)), int(labels.group_counts()[at])
        if (groups >= FEW and 0 < share < 1) or not possible.any():
            parts.append(percentile(total))
            continue
        scale = len(present) * len(own) * (own[own > 0] if share else possible[possible > 0]).mean()
        exact = clopper_pearson(share, groups)
        parts.append(Estimate(float(total[0]), float(scale * exact.low), float(scale * exact.high), exact=True))
    whole, value = mean_of(parts, totals), float(cases.row_costs().sum())
    return Estimate(value, value + whole.low - whole.value, value + whole.high - whole.value, whole.exact)


def _of_calls(cases: Cases, weights: Floats) -> Figures:
    targets, m = cases.labels.targets, len(cases.labels.classes)
    # Bins below m hold the right calls by class; the others hold the wrong ones.
    wrong = m * (targets != cases.calls)
    found, missed = np.split(metrics.tally(targets + wrong, 2 * m, weights), 2)
    false_alarms = metrics.tally(cases.calls + wrong, 2 * m, weights)[m:]
    n = (found + missed).sum(axis=0)
    return {
        "accuracy": found.sum(axis=0) / n,
        "sensitivity": metrics.ratio(found, found + missed),
        "specificity": 1 - metrics.ratio(false_alarms, n - found - missed),
        "excess_cost": metrics.ratio(
            metrics.tally(targets, m, cases.excess_costs()[:, None] * weights), found + missed
        ),
    }


def _of_probabilities(cases: Cases, weights: Floats) -> Figures:
    targets, probabilities = cases.labels.targets, cases.predictions.probabilities
    figures = {
        "auroc": np.stack([metrics.auroc(column, targets == at, weights) for at, column in enumerate(probabilities.T)]),
        "brier": metrics.brier(probabilities, targets, weights),
        "calibration_error": metrics.calibration_error(probabilities, targets, weights),
    }
    if (sets := cases.predictions.sets) is not None:
        covered, m = sets[np.arange(len(targets)), targets], sets.shape[1]
        hits = metrics.tally(targets[covered], m, weights[covered])
        figures["coverage"] = metrics.ratio(hits, metrics.tally(targets, m, weights))
        figures["set_size"] = sets.sum(axis=1) @ weights / weights.sum(axis=0)
    return figures


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        return None if np.isnan(value.value) else value.value
    if is_dataclass(value):
        items = {field.name: getattr(value, field.name) for field in fields(value)}
        estimates = {name: each for name, each in items.items() if isinstance(each, Estimate)}
        limits = {name: None if np.isnan(each.value) else [each.low, each.high] for name, each in estimates.items()}
        return _plain(items) | {"intervals": limits}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value
