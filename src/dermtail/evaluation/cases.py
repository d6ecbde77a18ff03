"""Predictions beside their truth and their costs, row by row."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import positions
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import Costs
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class Cases:
    """``calls`` are positions in the classes, ``decisions`` in ``costs.choices``."""

    labels: Labels
    predictions: Predictions
    costs: Costs
    calls: Ints
    decisions: Ints

    def matrix(self) -> Floats:
        """The cost table under these rows' own class mix."""
        return self.costs.matrix(self.labels.counts() / len(self.labels))

    def row_costs(self) -> Floats:
        return self.matrix()[self.labels.targets, self.decisions]

    def least_cost(self) -> float:
        """The total cost of the best decision every time."""
        return float(self.labels.counts() @ self.matrix().min(axis=1))

    def excess_costs(self) -> Floats:
        """What each row costs beyond the best decision for its class."""
        return np.asarray(self.row_costs() - self.matrix().min(axis=1)[self.labels.targets])


def make_cases(labels: Labels, predictions: Predictions, costs: Costs) -> Cases:
    """The three must list the same classes, and the first two the same rows, in one order."""
    calls = predictions.calls()
    names = predictions.decisions or tuple(predictions.classes[at] for at in calls)
    decisions = positions(names, costs.choices)
    if unpriced := sorted({name for name, at in zip(names, decisions, strict=True) if at is None}):
        raise DermtailError(
            f"The costs '{costs.name}' price {listing(costs.choices)}, and not the decision {listing(unpriced)}. "
            "Give the table that the decisions were made with, or run predict again with this one."
        )
    return Cases(labels, predictions, costs, calls, np.array(decisions, dtype=np.int64))
