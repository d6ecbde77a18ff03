"""Several members' probabilities for the same labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.schema import IMAGE
from dermtail.data.labels.labels import Labels
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class Stack:
    """Each of ``folds`` is ``[row, member, class]``. Validation rows have one; test rows have one for each network.

    ``inputs`` names what each member reads, if they differ. A member has NaN for a row that lacks its input.
    """

    labels: Labels
    members: Sequence[str]
    folds: Sequence[Floats]
    inputs: Sequence[str] = ()

    @property
    def member_inputs(self) -> Sequence[str]:
        return self.inputs or [IMAGE] * len(self.members)

    @property
    def probabilities(self) -> Floats:
        """``[row, member, class]``, averaged over the folds."""
        return self.folds[0] if len(self.folds) == 1 else sum(self.folds[1:], self.folds[0]) / len(self.folds)

    def present(self) -> dict[str, Bools]:
        """For each input, the rows that have it."""
        return {name: ~np.isnan(self.folds[0][:, at, 0]) for at, name in enumerate(self.member_inputs)}

    def take(self, rows: Ints) -> "Stack":
        return replace(self, labels=self.labels.take(rows), folds=[fold[rows] for fold in self.folds])

    def of_members(self, chosen: Sequence[int]) -> "Stack":
        if len(chosen) == len(self.members):
            return self
        members, inputs = [self.members[at] for at in chosen], [self.member_inputs[at] for at in chosen]
        return Stack(self.labels, members, [np.ascontiguousarray(fold[:, chosen]) for fold in self.folds], inputs)

    def table(self, member: int, fold: int = 0) -> Predictions:
        """The rows that have the member's input."""
        table = Predictions(self.labels.ids, self.labels.classes, self.folds[fold][:, member], per=self.labels.per)
        return table.take(np.flatnonzero(~np.isnan(table.probabilities[:, 0])))


def by_fold(members: Sequence[Sequence[Floats]]) -> list[Floats]:
    """From each member's ``[row, class]`` folds. Members with fewer folds repeat them, each equally often."""
    folds = range(math.lcm(*map(len, members)))
    return [np.stack([own[fold % len(own)] for own in members], axis=1) for fold in folds]
