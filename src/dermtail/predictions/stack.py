"""Several members' probabilities for the same labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class Stack:
    """Each of ``folds`` is ``[row, member, class]``. Held-out rows have one; test rows have one for each network."""

    labels: Labels
    members: Sequence[str]
    folds: Sequence[Floats]

    @property
    def probabilities(self) -> Floats:
        """``[row, member, class]``, averaged over the folds."""
        return self.folds[0] if len(self.folds) == 1 else sum(self.folds[1:], self.folds[0]) / len(self.folds)

    def take(self, rows: Ints) -> "Stack":
        return Stack(self.labels.take(rows), self.members, [fold[rows] for fold in self.folds])

    def table(self, member: int, fold: int = 0) -> Predictions:
        return Predictions(self.labels.ids, self.labels.classes, self.folds[fold][:, member])


def by_fold(members: Sequence[Sequence[Floats]]) -> list[Floats]:
    """From each member's ``[row, class]`` folds. Members with fewer folds repeat them, each equally often."""
    folds = range(math.lcm(*map(len, members)))
    return [np.stack([own[fold % len(own)] for own in members], axis=1) for fold in folds]
