"""The costliest mistakes, with their pictures."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermtail.evaluation.cases import Cases
from dermtail.report.content import Explain
from dermtail.report.photos import address, photo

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
    heat_map: str | None


def costliest_mistakes(cases: Cases, files: Mapping[str, Path], explain: Explain | None) -> list[Mistake]:
    """One image a lesion. Among equal costs, the mistakes that gave the true class least come first."""
    labels, excess = cases.labels, cases.excess_costs()
    probability = cases.predictions.probabilities[np.arange(len(labels)), labels.targets]
    order = np.lexsort((probability, -excess))[: np.count_nonzero(excess > 0)]
    rows = order[np.sort(np.unique(labels.groups[order], return_index=True)[1])[:_SHOWN]]
    calls = {labels.ids[row]: int(call) for row, call in zip(rows, cases.predictions.calls()[rows], strict=True)}
    maps = {image: address(heat.drawn()) for image, heat in explain(calls).items()} if explain and calls else {}
    return [
        Mistake(
            image=labels.ids[row],
            truth=labels.classes[labels.targets[row]],
            decision=cases.costs.choices[cases.decisions[row]],
            probability=float(probability[row]),
            cost=float(excess[row]),
            picture=photo(files.get(labels.ids[row])),
            heat_map=maps.get(labels.ids[row]),
        )
        for row in rows
    ]
