"""The decision: the choice with the least expected cost, under the class mix and the promises of one use.

The ONNX graph (``model/graph.py``) and the page (``web/page/costs.js``) restate it, and tests hold them to this.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.errors import DermtailError
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.conformal import CalibrationSet, Floor, fit_floors, net_costs, set_thresholds
from dermtail.fusion.costs import Costs, error_costs
from dermtail.predictions.table import Predictions


@dataclass(frozen=True)
class DecisionRule:
    """Decides from probabilities that are calibrated for the class mix ``calibrated_for``.

    Where that is ``None`` they are only scores, as under the paper's rules, and the top one is taken whatever the
    costs. ``prevalence`` is another class mix to decide for. ``floors`` shift the decisions, and ``diagnosis_floors``
    the diagnoses beside actions, to reach the sensitivities ``levels``. ``thresholds`` give the prediction sets,
    which the prevalence doesn't change.
    """

    costs: Costs
    calibrated_for: Floats | None
    prevalence: Floats | None = None
    floors: Sequence[Floor] = ()
    diagnosis_floors: Sequence[Floor] = ()
    levels: Mapping[str, float] = field(default_factory=dict)
    thresholds: Floats | None = None

    @property
    def mix(self) -> Floats | None:
        """The class mix that the tabled probabilities assume; ``None`` with no calibration."""
        if self.calibrated_for is None or self.prevalence is None:
            return self.calibrated_for
        return self.prevalence

    def matrix(self) -> Floats:
        """``[true class, choice]``: the tabled probabilities times this are the expected costs."""
        if self.mix is None:
            return -np.eye(len(self.costs.classes))
        return self.costs.matrix(self.mix)

    def choose(self, probabilities: Floats) -> Ints:
        """Each row's position in ``costs.choices``; in a tie, the first."""
        if not np.isfinite(probabilities).all():
            raise DermtailError(
                "Some probabilities are not numbers, so nothing is decided. Check where they came from."
            )
        return net_costs(self.floors, probabilities, self._expected_costs(probabilities)).argmin(axis=1)

    def tabulate(self, ids: Sequence[str], probabilities: Floats) -> Predictions:
        """The rows with their decisions and sets. Beside actions, the diagnoses are those for balanced accuracy."""
        diagnoses = self._diagnosis_rule()._names(probabilities) if self.costs.has_actions else None
        sets = None if self.thresholds is None else probabilities >= self.thresholds
        decisions = self._names(probabilities)
        moved = self._moved(probabilities)
        return Predictions(tuple(ids), self.costs.classes, moved, decisions, diagnoses, sets, floors=self.levels)

    def with_floors(self, held_out: CalibrationSet, levels: Mapping[str, float]) -> "DecisionRule":
        """The rule that finds at least these shares of the named classes."""

        def fitted(rule: DecisionRule) -> list[Floor]:
            return fit_floors(held_out, rule._expected_costs(held_out.probabilities), rule.costs, levels)

        diagnosis_floors = fitted(self._diagnosis_rule()) if self.costs.has_actions else []
        floors = fitted(self)
        named = {self.costs.classes[floor.target]: level for floor, level in zip(floors, levels.values(), strict=True)}
        return replace(self, floors=floors, diagnosis_floors=diagnosis_floors, levels=named)

    def with_sets(self, held_out: CalibrationSet, coverage: float) -> "DecisionRule":
        """The rule whose sets hold each class this often."""
        return replace(self, thresholds=set_thresholds(held_out, coverage))

    def _diagnosis_rule(self) -> "DecisionRule":
        return replace(self, costs=error_costs(self.costs.classes, balanced=True), floors=self.diagnosis_floors)

    def _names(self, probabilities: Floats) -> tuple[str, ...]:
        return tuple(self.costs.choices[at] for at in self.choose(probabilities))

    def _moved(self, probabilities: Floats) -> Floats:
        if self.calibrated_for is None or self.prevalence is None:
            return probabilities
        return change_prevalence(probabilities, self.calibrated_for, self.prevalence)

    def _expected_costs(self, probabilities: Floats) -> Floats:
        if self.calibrated_for is None:
            return -probabilities
        if self.costs.balanced:  # The prevalence cancels. Leaving it out keeps rounding from turning a tie.
            return self.costs.expected(probabilities, self.calibrated_for)
        return self.costs.expected(self._moved(probabilities), self.calibrated_for)
