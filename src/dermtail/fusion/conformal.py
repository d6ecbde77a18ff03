"""Guarantees for each class: prediction sets at a chosen coverage, and floors on sensitivity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import positions
from dermtail.errors import DermtailError, listing
from dermtail.fusion.costs import Costs

_ROUNDS = 500


@dataclass(frozen=True)
class CalibrationSet:
    """Validation rows, and the ``[row, class]`` probabilities that the model gave them."""

    labels: Labels
    probabilities: Floats


@dataclass(frozen=True)
class Floor:
    """A reward for taking ``choice`` when the true class is ``target``, on top of the costs.

    ``level`` is the sensitivity that it guarantees: the one asked for, or less if the validation rows support less.
    """

    target: int
    choice: int
    level: float
    reward: float = 0.0


def set_thresholds(held_out: CalibrationSet, coverage: float) -> Floats:
    """The least probability that puts each class in a set. A class with too few lesions is in every set."""
    check_level(coverage, "The coverage")
    labels = held_out.labels
    thresholds = np.zeros(len(labels.classes))
    for at, (name, lesions) in enumerate(zip(labels.classes, labels.group_counts(), strict=True)):
        if lesions < lesions_needed(coverage):
            notes.warn(f"{_too_few(name, lesions, labels.unit, coverage, 'coverage')} It is kept in every set.")
        else:
            rows = labels.targets == at
            thresholds[at] = _threshold(held_out.probabilities[rows, at], labels.groups[rows], coverage)
    return thresholds


def fit_floors(held_out: CalibrationSet, expected: Floats, costs: Costs, levels: Mapping[str, float]) -> list[Floor]:
    """The least rewards that give each named class its best choice as often as asked.

    ``expected`` is the validation ``[row, choice]`` expected cost. One class's reward takes rows from the others, so
    the rewards are raised in turn until all the floors hold.
    """
    floors = [_new_floor(held_out.labels, costs, name, level) for name, level in levels.items()]
    scales = abs(expected).max(axis=1, where=np.isfinite(expected), initial=0)
    for _ in range(_ROUNDS):
        before = list(floors)
        for at, level in enumerate(levels.values()):
            floor, rows = floors[at], held_out.labels.targets == floors[at].target
            probabilities = held_out.probabilities[rows]
            net = net_costs(floors[:at] + floors[at + 1 :], probabilities, expected[rows])
            behind = net[:, floor.choice] - np.delete(net, floor.choice, axis=1).min(axis=1)
            # The margin wins a tie.
            needed = (behind + 1e-9 * scales[rows]) / _floored(probabilities[:, floor.target])
            reward = -_threshold(-needed, held_out.labels.groups[rows], level)
            if math.isinf(reward) and reward > 0:
                raise DermtailError(
                    f"The sensitivity for {costs.classes[floor.target]} can be reached only by predicting probable "
                    "cancers as benign. Lower it, or allow that with --cost balanced."
                )
            floors[at] = replace(floor, reward=max(floor.reward, reward))
        if floors == before:
            return floors
        if max(floor.reward for floor in floors) > 1e20 * scales.max():
            break
    raise DermtailError(
        f"The model cannot reach these sensitivities for {listing(levels)} at once: each takes images that another "
        "needs. Lower one of them, or use --coverage, whose sets can hold several classes."
    )


def net_costs(floors: Sequence[Floor], probabilities: Floats, expected: Floats) -> Floats:
    """The ``[row, choice]`` expected costs, less the floors' expected rewards."""
    net = expected.copy()
    for floor in floors:
        net[:, floor.choice] -= floor.reward * _floored(probabilities[:, floor.target])
    return net


def _floored(probabilities: Floats) -> Floats:
    return np.maximum(probabilities, 1e-12)


def _new_floor(labels: Labels, costs: Costs, name: str, level: float) -> Floor:
    check_level(level, f"The sensitivity for {name}")
    if (target := positions([name], labels.classes)[0]) is None:
        raise DermtailError(f"The model has no class '{name}'. Its classes are {listing(labels.classes)}.")
    if not (lesions := labels.group_counts()[target]):
        raise DermtailError(f"No validation image is {name}, so no sensitivity can be set for it. Leave it out.")
    if lesions < lesions_needed(level):
        too_few = _too_few(name, lesions, labels.unit, level, "sensitivity")
        level = 1000 * int(lesions) // (int(lesions) + 1) / 1000
        notes.warn(f"{too_few} The floor is set to find all of them, which supports only {100 * level:g}%.")
    choice = costs.choices.index(costs.best_choices()[target]) if costs.has_actions else target
    return Floor(target, choice, level)


def lesions_needed(level: float) -> int:
    """The least ``n`` with ``n / (n + 1) ≥ level``: 19 for 95%."""
    return math.ceil(level / (1 - level) - 1e-9)


def _threshold(scores: Floats, groups: Ints, level: float) -> float:
    """The split-conformal bound, from one score a lesion: that of its worst image.

    Lesions that were photographed often tend to be the hard ones, and users count images. So it is lowered to the
    bound over the images where that is lower, with a margin for their not being independent.
    """
    _, groups = np.unique(groups, return_inverse=True)
    worst = np.full(groups.max() + 1, np.inf)
    np.minimum.at(worst, groups, scores)
    margin = math.sqrt(level * (1 - level) * (1 / len(worst) - 1 / len(scores)))

    def bound(values: Floats, share: float) -> float:
        return float(np.sort(values)[max(int((len(values) + 1) * (1 - share) + 1e-9), 1) - 1])

    return min(bound(worst, level), bound(scores, level + margin))


def check_level(level: float, what: str) -> None:
    if not 0 < level < 1:
        raise DermtailError(f"{what} is {level:g}. Give a share above 0 and below 1, such as 0.95.")


def _too_few(name: str, lesions: int, unit: str, level: float, guarantee: str) -> str:
    return (
        f"Too few validation {unit}s of {name} to guarantee {100 * level:g}% {guarantee}: there are {lesions}, "
        f"and it takes {lesions_needed(level)}."
    )
