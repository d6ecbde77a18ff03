"""From a model's probabilities to its table of predictions, under the costs and promises of one use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.errors import DermtailError
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.conformal import CalibrationSet, apply_floors, fit_floors, set_thresholds
from dermtail.fusion.costs import Costs
from dermtail.fusion.rules import Fusion, tabulate
from dermtail.notes import Notes
from dermtail.predictions.table import SET_SEPARATOR, Predictions


@dataclass(frozen=True)
class Policy:
    """``prevalence`` replaces the calibration's class mix. ``coverage`` and ``min_sensitivity`` need ``held_out``.

    Sets compare the probabilities under the calibration's mix, so the prevalence doesn't change them.
    """

    fusion: Fusion
    costs: Costs
    prevalence: Floats | None = None
    coverage: float | None = None
    min_sensitivity: Mapping[str, float] = field(default_factory=dict)
    held_out: CalibrationSet | None = None

    def apply(self, ids: Sequence[str], probabilities: Floats, notes: Notes) -> Predictions:
        def decide(costs: Costs) -> Ints:
            floors = []
            if self.held_out is not None:
                expected = self._expected(self.held_out.probabilities, costs)
                floors = fit_floors(self.held_out, expected, costs, self.min_sensitivity, notes)
            return apply_floors(floors, probabilities, self._expected(probabilities, costs))

        predictions = tabulate(ids, self._moved(probabilities), self.costs, decide)
        if self.coverage is None or self.held_out is None:
            return predictions
        if any(SET_SEPARATOR in name for name in self.costs.classes):
            raise DermtailError(f"A class has '{SET_SEPARATOR}' in its name, which divides a set. Rename the class.")
        return replace(predictions, sets=probabilities >= set_thresholds(self.held_out, self.coverage, notes))

    def mix(self) -> Floats | None:
        """The class mix that the probabilities assume; ``None`` under a rule that has no calibration."""
        if self.fusion.calibration is None:
            return None
        return np.array(self.fusion.calibration.prevalence) if self.prevalence is None else self.prevalence

    def matrix(self) -> Floats:
        """``[true class, choice]``: the probabilities times this are what the decision makes least."""
        return -np.eye(len(self.costs.classes)) if (mix := self.mix()) is None else self.costs.matrix(mix)

    def _moved(self, probabilities: Floats) -> Floats:
        if self.prevalence is None or self.fusion.calibration is None:
            return probabilities
        return change_prevalence(probabilities, np.array(self.fusion.calibration.prevalence), self.prevalence)

    def _expected(self, probabilities: Floats, costs: Costs) -> Floats:
        # In a balanced table the prevalence cancels. Leaving it out keeps rounding from turning a tie.
        return self.fusion.expected_costs(probabilities if costs.balanced else self._moved(probabilities), costs)
