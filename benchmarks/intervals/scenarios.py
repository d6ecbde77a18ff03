"""Synthetic test sets for coverage.py, each scored by three synthetic models."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from dermtail.data.labels.labels import Labels
from dermtail.evaluation.cases import Cases
from dermtail.fusion.costs import Costs, error_costs
from dermtail.predictions.table import Predictions

ACTIONS = ("dismiss", "treat", "excise")
ACTION_COSTS = {"benign": (0.0, 1.0, 3.0), "mild": (5.0, 0.0, 1.0), "grave": (50.0, 30.0, 0.0)}
SEVEN = (0.67, 0.11, 0.11, 0.05, 0.03, 0.015, 0.015)
F1 = ("macro F1",)


@dataclass(frozen=True)
class Scenario:
    """``patients`` are drawn at the class ``mix``. Classes 1 and 3 are the cancers.

    An image's evidence for each class is normal noise, plus ``signal`` for its own class. The share ``deceptive`` of
    the patients show class 0's signal instead. If ``uneven``, a tenth of the patients have 20 images, whose noise is
    correlated by 0.8; if also ``mixed``, each image has its own class. Two models' noise is correlated by ``alike``.
    If ``alone`` names some figures, only those are judged, which leaves time for more test sets.
    """

    name: str
    patients: int
    mix: tuple[float, ...]
    signal: float
    uneven: bool = False
    mixed: bool = False
    deceptive: float = 0.0
    alike: float = 0.8
    costs: str = "balanced"
    sharpness: float = 1.0
    subgroups: bool = False
    effort: float = 1.0
    alone: tuple[str, ...] = ()

    @property
    def classes(self):
        return tuple(f"c{at}" for at in range(len(self.mix)))

    @property
    def prevalence(self):
        return np.array(self.mix) / sum(self.mix)

    def cost_table(self):
        if self.costs != "actions":
            return error_costs(self.classes, balanced=self.costs == "balanced")
        kinds = [{1: "grave", 3: "mild"}.get(at, "benign") for at in range(len(self.mix))]
        return Costs("actions", self.classes, ACTIONS, tuple(ACTION_COSTS[kind] for kind in kinds))


SCENARIOS = (
    Scenario("8 positives", 100, (0.92, 0.08), 1.2),
    Scenario("10 positives, AUROC 0.98", 100, (0.9, 0.1), 2.0),
    Scenario("20 positives", 200, (0.9, 0.1), 1.2, subgroups=True),
    Scenario("33 positives, AUROC 0.98", 330, (0.9, 0.1), 2.0),
    Scenario("40 positives, some deceptive", 400, (0.9, 0.1), 2.0, deceptive=0.05, sharpness=1.5, costs="actions"),
    Scenario("30 positives, weak, near twins", 60, (0.5, 0.5), 0.5, alike=0.99, costs="accuracy"),
    Scenario("30 positives in 3,000", 3000, (0.99, 0.01), 1.5, costs="accuracy"),
    Scenario("300 positives", 1000, (0.7, 0.3), 1.2),
    Scenario("7 classes, 6 of the rarest", 400, SEVEN, 2.2, subgroups=True, effort=0.6),
    Scenario("7 classes, action costs", 1500, SEVEN, 2.5, deceptive=0.03, costs="actions", effort=0.6),
    Scenario("20 classes, 3 of the rarest", 200, tuple(1 / np.arange(1, 21)), 2.7, effort=0.3),
    Scenario("20 positive patients, uneven", 100, (0.8, 0.2), 1.2, uneven=True, subgroups=True),
    Scenario("20 patients in all, uneven", 20, (0.5, 0.5), 1.2, uneven=True),
    Scenario("100 patients of mixed classes, uneven", 100, (0.85, 0.15), 1.5, uneven=True, mixed=True),
    Scenario("4 classes, action costs, uneven", 300, (0.6, 0.2, 0.13, 0.07), 2.0, True, costs="actions", effort=0.6),
    Scenario("macro F1, 2 classes of 20, accuracy 0.94", 40, (1,) * 2, 2.2, alike=0.5, effort=4, alone=F1),
    Scenario("macro F1, 3 classes of 10, accuracy 0.93", 30, (1,) * 3, 2.48, alike=0.5, effort=4, alone=F1),
    Scenario("macro F1, 7 classes of 10, accuracy 0.97", 70, (1,) * 7, 3.55, alike=0.5, effort=4, alone=F1),
)
# A few hundred test sets can't tell 93% from 95%. These figures fell between the two, and get 4,000.
_CLOSE = {
    "30 positives in 3,000": ("set size",),
    "7 classes, action costs": ("c0 slope", "c3 specificity", "c4 specificity", "c5 specificity", "head sensitivity"),
    "20 classes, 3 of the rarest": ("accuracy", "medium specificity"),
}
SCENARIOS += tuple(
    replace(each, name=f"{each.name}: a closer look", effort=10, alone=_CLOSE[each.name])
    for each in SCENARIOS
    if each.name in _CLOSE
)


def draw(scenario, patients, rng):
    """A first model, an equal one and a better one, on the same new patients."""
    sizes = np.where(scenario.uneven & (rng.random(patients) < 0.1), 20, 1)
    groups, m = np.repeat(np.arange(patients), sizes), len(scenario.mix)
    targets = rng.choice(m, len(groups), p=scenario.prevalence)
    if not scenario.mixed:
        targets = targets[sizes.cumsum() - 1][groups]
    shown = np.eye(m)[np.where((rng.random(patients) < scenario.deceptive)[groups], 0, targets)]
    traits = {}
    if scenario.subgroups:
        traits["site"] = np.array(["common", "rare"], dtype=object)[(rng.random(patients) < 0.3).astype(int)][groups]
    labels = Labels(("",) * len(groups), scenario.classes, targets, groups, "patient", traits=traits)

    def noise():
        return 0.8**0.5 * rng.normal(size=(patients, m))[groups] + 0.2**0.5 * rng.normal(size=(len(groups), m))

    shared, models = scenario.alike**0.5 * noise(), []
    for signal in (scenario.signal, scenario.signal, 1.2 * scenario.signal):
        evidence = signal * shown + shared + (1 - scenario.alike) ** 0.5 * noise()
        models.append(_cases(scenario, labels, scenario.sharpness * signal * evidence))
    return models


def _cases(scenario, labels, logits):
    probabilities, costs = softmax(logits + np.log(scenario.prevalence), axis=1), scenario.cost_table()
    decisions = costs.expected(probabilities, scenario.prevalence).argmin(axis=1)
    calls = logits.argmax(axis=1) if costs.has_actions else decisions
    predictions = Predictions(labels.ids, labels.classes, probabilities, sets=softmax(logits, axis=1) > 0.1)
    return Cases(labels, predictions, costs, calls, decisions)
