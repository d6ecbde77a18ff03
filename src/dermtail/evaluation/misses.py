"""Which decisions miss a cancer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Floats
from dermtail.data.names import among
from dermtail.evaluation.cases import Cases

BY_CLASS = (
    "A cancer is missed if it is predicted as a benign class. One that is predicted as another cancer is not missed."
)
BY_ACTION = (
    "A cancer is missed if it gets a decision that is meant for benign lesions, or one that costs as much for that "
    "cancer. One that is predicted as another cancer is not missed."
)


@dataclass(frozen=True)
class MissRule:
    """``misses`` is ``[class, choice]``. The choices are the cost table's if ``by_action``, and else the classes."""

    choices: tuple[str, ...]
    misses: Bools
    by_action: bool

    def flagged(self, cases: Cases, cancer: Bools) -> Bools:
        """``[row]``: the cancers that were not missed, and the benign rows whose decision would find some cancer."""
        chosen = cases.decisions if self.choices == cases.costs.choices else cases.calls
        cleared = np.where(cancer[:, None], self.misses, self.misses[cancer].all(axis=0))
        return np.asarray(~cleared[cases.labels.targets, chosen])

    def decisions(self, at: int) -> tuple[str, ...]:
        return tuple(choice for choice, miss in zip(self.choices, self.misses[at], strict=True) if miss)

    def meaning(self) -> str:
        return BY_ACTION if self.by_action else BY_CLASS


def miss_rule(cases: Cases, malignant: Sequence[str]) -> MissRule:
    """By the actions where the costs tell them apart, and otherwise by the predicted class."""
    costs = cases.costs
    cancer = np.array(among(costs.classes, malignant))
    values = np.array(costs.values)
    regrets = values - values.min(axis=1, keepdims=True)
    one_suits_all = (regrets == 0).all(axis=0).any()
    if not costs.has_actions or not cancer.any() or (one_suits_all and not _has_classes(cases)):
        return MissRule(costs.classes, cancer[:, None] & ~cancer, by_action=False)
    actions = np.ones(len(costs.choices), dtype=bool)
    if _has_classes(cases):
        actions[: len(cancer)] = False
    misses = _missing_actions(regrets, cancer, actions)
    if _has_classes(cases):
        misses[:, : len(cancer)] = ~cancer
    return MissRule(costs.choices, cancer[:, None] & misses, by_action=True)


def _has_classes(cases: Cases) -> bool:
    return cases.costs.choices[: len(cases.costs.classes)] == cases.costs.classes


def _missing_actions(regrets: Floats, cancer: Bools, actions: Bools) -> Bools:
    """``[class, choice]``, from what each choice costs beyond the best one for the class."""
    best = regrets == 0
    for_benign = best[~cancer].any(axis=0)
    dismissals = for_benign & ~best[cancer].any(axis=0)
    # The benign lesions' decision that harms the cancers most is a dismissal even where it is a mild cancer's best.
    candidates = for_benign if for_benign.any() else actions
    harm = np.where(candidates, regrets[cancer].sum(axis=0), 0)
    dismissals |= (harm == harm.max()) & (harm > 0)
    price = np.where(dismissals, regrets, 0).max(axis=1, keepdims=True)
    # What the gravest cancer needs may be costly for a milder one, but that is too much care, not too little.
    gravest = np.where(cancer, price[:, 0], -1).argmax()
    as_costly = (regrets >= price) & (price > 0) & ~best[gravest]
    return (dismissals | as_costly) & actions
