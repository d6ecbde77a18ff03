"""The costliest mistakes, with their pictures."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail.evaluation.cases import Cases
from dermtail.report.photos import photo

_SHOWN = 12


@dataclass(frozen=True)
class Mistake:
    """``probability`` is what the model gave the true class; ``cost`` is beyond the best decision's."""

    image: str
    truth: str
    decision: str
    probability: float
    cost: float
    picture: str | None


def costliest_mistakes(cases: Cases, files: Mapping[str, Path]) -> list[Mistake]:
    """One image a lesion. Among equal costs, the mistakes that gave the true class least come first."""
    labels, excess = cases.labels, cases.excess_costs()
    probability = cases.predictions.probabilities[np.arange(len(labels)), labels.targets]
    order = np.lexsort((probability, -excess))[: np.count_nonzero(excess > 0)]
    firsts = np.sort(np.unique(labels.groups[order], return_index=True)[1])
    return [
        Mistake(
            image=labels.ids[row],
            truth=labels.classes[labels.targets[row]],
            decision=cases.costs.choices[cases.decisions[row]],
            probability=float(probability[row]),
            cost=float(excess[row]),
            picture=photo(files.get(labels.ids[row])),
        )
        for row in order[firsts[:_SHOWN]]
    ]
