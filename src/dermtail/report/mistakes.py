"""The missed cancers and the costliest other mistakes, with their pictures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Ints
from dermtail.data.images.decoding import ImageInput
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.sample import Sample
from dermtail.report.content import Explain
from dermtail.report.photos import address, photo

_CANCERS_SHOWN, _OTHERS_SHOWN = 30, 12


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


@dataclass(frozen=True)
class Gallery:
    """``missed`` counts the rows that are missed cancers; ``cancers`` may show only some, one for ``each``."""

    cancers: list[Mistake]
    missed: int
    each: str
    others: list[Mistake]


def gallery(
    cases: Cases,
    malignant: Sequence[str],
    files: Mapping[str, ImageInput],
    explain: Explain | None,
    with_others: bool = True,
) -> Gallery:
    """One image a lesion, costliest first. Among equal costs, those that gave the true class least come first."""
    labels, excess = cases.labels, cases.excess_costs()
    probability = cases.predictions.probabilities[np.arange(len(labels)), labels.targets] * labels.in_own_classes()
    order, missed = np.lexsort((probability, -excess)), Sample.of(cases, malignant).missed()

    def one_of_each(keys: Ints, rows: Bools) -> Ints:
        ranked = order[rows[order]]
        return ranked[np.sort(np.unique(keys[ranked], return_index=True)[1])]

    # A patient can have several cancers, and none may hide another.
    lesions, each = labels.lesions, "lesion"
    if lesions is None:
        lesions, each = labels.groups, "image" if labels.unit == "image" else f"{labels.unit} and class"
    every_cancer = one_of_each(lesions * len(labels.classes) + labels.targets, missed)
    cancers = _in_turns(every_cancer, labels.targets, _CANCERS_SHOWN)
    others = one_of_each(labels.groups, (excess > 0) & ~missed & labels.in_own_classes())[
        : _OTHERS_SHOWN if with_others else 0
    ]
    calls = {labels.ids[row]: int(cases.calls[row]) for row in [*cancers, *others]}
    maps = {image: address(heat.drawn()) for image, heat in explain(calls).items()} if explain and calls else {}

    def mistake(row: int) -> Mistake:
        return Mistake(
            image=labels.ids[row],
            truth=labels.names()[row],
            decision=cases.costs.choices[cases.decisions[row]],
            probability=float(probability[row]),
            cost=float(excess[row]),
            picture=photo(files.get(labels.ids[row])),
            heat_map=maps.get(labels.ids[row]),
        )

    return Gallery(list(map(mistake, cancers)), int(missed.sum()), each, list(map(mistake, others)))


def _in_turns(rows: Ints, targets: Ints, most: int) -> Ints:
    """The classes take turns for the places, so that a costly cancer crowds out no other. The order is kept."""
    taken, turns = Counter[int](), []
    for target in targets[rows].tolist():
        turns.append(taken[target])
        taken[target] += 1
    return rows[np.sort(np.argsort(turns, kind="stable")[: max(most, len(taken))])]
