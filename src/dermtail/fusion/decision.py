"""The decision: the choice with the least expected cost, under the prevalence and the guarantees of one use.

The ONNX graph (``model/graph.py``) restates it, as the page (``web/page/costs.js``) does for edited costs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.errors import DermtailError
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.conformal import CalibrationSet, Floor, fit_floors, net_costs, set_thresholds
from dermtail.fusion.costs import Costs, default_costs
from dermtail.predictions.table import Predictions, Referral


@dataclass(frozen=True)
class DecisionRule:
    """Decides from probabilities that are calibrated for the prevalence ``calibrated_for``.

    Where that is ``None`` they are only scores, as under the paper's rules, and the top one is taken whatever the
    costs. ``prevalence`` is another prevalence to decide for. ``floors`` shift the decisions, and ``diagnosis_floors``
    the diagnoses beside actions, to reach their sensitivities. ``thresholds`` give the prediction sets,
    which the prevalence doesn't change. ``referral`` has the threshold on the risk of cancer.
    """

    costs: Costs
    calibrated_for: Floats | None
    prevalence: Floats | None = None
    floors: Sequence[Floor] = ()
    diagnosis_floors: Sequence[Floor] = ()
    thresholds: Floats | None = None
    referral: Referral | None = None

    @property
    def mix(self) -> Floats | None:
        """The prevalence that the tabled probabilities assume; ``None`` with no calibration."""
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
        """The rows with their decisions and sets. Beside actions, the diagnoses are those of the default costs."""
        diagnoses = self._diagnosis_rule()._names(probabilities) if self.costs.has_actions else None
        sets = None if self.thresholds is None else probabilities >= self.thresholds
        decisions = self._names(probabilities)
        moved = self.moved(probabilities)
        classes = self.costs.classes
        levels = {classes[floor.target]: floor.level for floor in self.floors}
        table = Predictions(tuple(ids), classes, moved, decisions, diagnoses, sets, floors=levels)
        return table.with_cancers(self.costs.cancers, self.referral)

    def with_floors(self, held_out: CalibrationSet, levels: Mapping[str, float]) -> "DecisionRule":
        """The rule that finds at least these shares of the named classes."""

        def fitted(rule: DecisionRule) -> list[Floor]:
            return fit_floors(held_out, rule._expected_costs(held_out.probabilities), rule.costs, levels)

        floors = fitted(self)
        try:
            diagnosis_floors = fitted(self._diagnosis_rule()) if self.costs.has_actions else []
        except DermtailError:  # Classes can share an action, but not a diagnosis.
            notes.remark("The sensitivity floors hold for the actions. The diagnoses can't meet them too.", public=True)
            diagnosis_floors = []
        return replace(self, floors=floors, diagnosis_floors=diagnosis_floors)

    def with_sets(self, held_out: CalibrationSet, coverage: float) -> "DecisionRule":
        """The rule whose sets hold each class this often."""
        return replace(self, thresholds=set_thresholds(held_out, coverage))

    def _diagnosis_rule(self) -> "DecisionRule":
        return replace(self, costs=default_costs(self.costs.classes, self.costs.cancers), floors=self.diagnosis_floors)

    def _names(self, probabilities: Floats) -> tuple[str, ...]:
        return tuple(self.costs.choices[at] for at in self.choose(probabilities))

    def moved(self, probabilities: Floats) -> Floats:
        """To the prevalence that is decided for."""
        if self.calibrated_for is None or self.prevalence is None:
            return probabilities
        return change_prevalence(probabilities, self.calibrated_for, self.prevalence)

    def _expected_costs(self, probabilities: Floats) -> Floats:
        """``[row, choice]``. Under ``cancer-first``, a benign class is infinitely costly for a probable cancer."""
        if self.calibrated_for is None:
            return -probabilities
        moved = self.moved(probabilities)
        # Under balanced costs the prevalence cancels. Leaving it out keeps rounding from turning a tie.
        expected = self.costs.expected(probabilities if self.costs.balanced else moved, self.calibrated_for)
        if (cancer := self.costs.guarded()).any():
            expected[np.ix_(probable_cancers(moved, cancer), ~cancer)] = np.inf
        return expected


def probable_cancers(probabilities: Floats, cancer: Bools) -> Bools:
    """The rows that are more likely a cancer than not. ``cancer`` is ``[class]``."""
    return np.asarray(probabilities[:, cancer].sum(axis=1) > 0.5)
