"""Predictions beside their truth and their costs, row by row."""

from dataclasses import dataclass, replace

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import positions
from dermtail.errors import DermtailError, counted, listing
from dermtail.fusion.costs import CANCER_FIRST, Costs
from dermtail.fusion.decision import probable_cancers
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class Cases:
    """``calls`` are positions in the classes, ``decisions`` in ``costs.choices``.

    ``decided_by`` names the costs that the decisions followed, which need not be those that price them. It is empty
    for decisions that came in a table. ``refer`` is the share of the cancers that should be referred, if one was asked
    for, and ``threshold_set_here`` says that these rows chose the threshold of their own referrals.
    """

    labels: Labels
    predictions: Predictions
    costs: Costs
    calls: Ints
    decisions: Ints
    decided_by: str = ""
    refer: float | None = None
    threshold_set_here: bool = False

    def take(self, rows: Ints) -> "Cases":
        """Without their subgroups."""
        labels, table = replace(self.labels, traits={}).take(rows), self.predictions.take(rows)
        return replace(self, labels=labels, predictions=table, calls=self.calls[rows], decisions=self.decisions[rows])

    def diagnosable(self) -> "Cases":
        """Without the rows whose diagnosis the model lacks."""
        return self if self.labels.foreign is None else self.take(np.flatnonzero(self.labels.in_own_classes()))

    def matrix(self) -> Floats:
        """The cost table under these rows' own prevalence."""
        targets = self.labels.targets[self.labels.in_own_classes()]
        return self.costs.matrix(np.bincount(targets, minlength=len(self.labels.classes)) / max(len(targets), 1))

    def rule_sentence(self, cancer: Bools) -> str:
        """Which decision rule the figures are for, and how often it calls a probable cancer benign."""
        table, name = self.predictions, self.decided_by
        if name == CANCER_FIRST:
            rule = "the rule cancer-first: the best decision for balanced accuracy, but a cancer for a probable cancer"
        elif not self.costs.has_actions and np.array_equal(self.calls, table.probabilities.argmax(axis=1)):
            rule = "the likeliest class"
        else:
            rule = f"the least expected cost under '{name}'" if name else "the table's own decisions"
        shares = table.probabilities / table.probabilities.sum(axis=1, keepdims=True)  # Sigmoids don't add up to 1.
        if overruled := int((probable_cancers(shares, cancer) & ~cancer[self.calls]).sum()):
            subject = counted(overruled, f"{self.labels.per} that is", f"{self.labels.per}s that are")
            rule += f", with a benign class for {subject} more likely a cancer than not"
        return f"The figures are for {rule}."

    def row_costs(self) -> Floats:
        return self.matrix()[self.labels.targets, self.decisions]

    def least_cost(self) -> float:
        """The total cost of the best decision every time."""
        return float(self.labels.counts() @ self.matrix().min(axis=1))

    def excess_costs(self) -> Floats:
        """What each row costs beyond the best decision for its class."""
        return np.asarray(self.row_costs() - self.matrix().min(axis=1)[self.labels.targets])


def make_cases(labels: Labels, predictions: Predictions, costs: Costs, decided_by: str | None = None) -> Cases:
    """The three must list the same classes, and the first two the same rows, in one order."""
    calls = predictions.calls()
    names = predictions.decisions or tuple(predictions.classes[at] for at in calls)
    decisions = positions(names, costs.choices)
    if unpriced := sorted({name for name, at in zip(names, decisions, strict=True) if at is None}):
        raise DermtailError(
            f"The costs '{costs.name}' price {listing(costs.choices)}, and not the decision {listing(unpriced)}. "
            "Give the table that the decisions were made with, or run predict again with this one."
        )
    decided_by = costs.name if decided_by is None else decided_by
    return Cases(labels, predictions, costs, calls, np.array(decisions, dtype=np.int64), decided_by)
