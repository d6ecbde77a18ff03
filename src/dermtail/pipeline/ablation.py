"""Withholding each input of a new model in turn: what it adds, and how calibration and coverage fare without it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.schema import METADATA
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.input_scores import COVERAGE, InputScores, gain_of, score_inputs
from dermtail.fusion.conformal import CalibrationSet, set_thresholds
from dermtail.fusion.costs import Costs
from dermtail.fusion.pattern_fits import PatternFit
from dermtail.fusion.patterns import choose_patterns, having
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions

_LEAST_CASES, _MOST_GAPS = 10, 8

Predict = Callable[[PatternFit, Stack], tuple[Ints, Predictions]]
"""The rows of a stack that have a pattern's inputs, and their predictions with sets."""


@dataclass(frozen=True)
class Ablation:
    """``lacks`` has, under each case's id, the modalities and fields that it came without."""

    fits: Sequence[PatternFit]
    held_out: Stack
    costs: Costs
    lacks: Mapping[str, tuple[str, ...]]

    def of_held_out(self, without_field: Mapping[str, Stack]) -> list[InputScores]:
        """``without_field`` has the same stack as the members give it with one field of the metadata hidden."""
        return self._scores(self.held_out, without_field, self._crossed)

    def of_test(self, test: Stack, without_field: Mapping[str, Stack]) -> list[InputScores]:
        return self._scores(test, without_field, self._fitted)

    def _scores(self, stack: Stack, without_field: Mapping[str, Stack], predict: Predict) -> list[InputScores]:
        """Where a case is one image of several possible kinds, each modality is a study of its own."""
        inputs = list(stack.present())
        modalities = [name for name in inputs if name != METADATA]
        if stack.labels.per == "lesion" or len(modalities) == 1:
            return self._withholding(inputs, stack, without_field, predict)
        found = []
        for modality in modalities:
            own = replace(self, fits=[fit for fit in self.fits if modality in fit.pattern.inputs])
            scores = own._withholding(
                [name for name in inputs if name in (modality, METADATA)], stack, without_field, predict
            )
            found += [replace(each, modality=modality) for each in scores]
        return found

    def _withholding(
        self, names: Sequence[str], stack: Stack, without_field: Mapping[str, Stack], predict: Predict
    ) -> list[InputScores]:
        first, labels = self.fits[0], stack.labels
        present = {name: has for name, has in stack.present().items() if name in names}
        fits = [fit for fit in self.fits if having(fit.pattern.inputs, present).any()]
        tables = {fit.pattern.inputs: predict(fit, stack) for fit in fits}
        trials = [(tuple(name for name in present if name not in inputs), *each) for inputs, each in tables.items()]
        full = tables.get(first.pattern.inputs)
        if full and METADATA in first.pattern.inputs:
            trials += [((field,), *predict(first, hidden)) for field, hidden in without_field.items()]
        found = []
        for lacks, rows, table in trials:
            scores = score_inputs(make_cases(labels.take(rows), table, self.costs), lacks, withheld=True)
            if lacks and full and len(first.pattern.inputs) == len(present):
                shared = labels.take(full[0])
                without = make_cases(shared, table.take(np.searchsorted(rows, full[0])), self.costs)
                scores = replace(scores, gain=gain_of(make_cases(shared, full[1], self.costs), without))
            found.append(scores)
        chosen = choose_patterns([fit.pattern for fit in self.fits], present)
        for lacks, own in self._gaps(labels, present).items():
            rows, table = tables[self.fits[chosen[own[0]]].pattern.inputs]
            cases = make_cases(labels.take(own), table.take(np.searchsorted(rows, own)), self.costs)
            found.append(score_inputs(cases, lacks, withheld=False))
        return found

    def _gaps(self, labels: Labels, present: Mapping[str, Bools]) -> dict[tuple[str, ...], Ints]:
        """The rows of the commonest ways in which cases came incomplete."""
        rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
        pictured = np.any([has for name, has in present.items() if name != METADATA], axis=0)
        for row, case in enumerate(labels.ids):
            if self.lacks[case] and pictured[row]:
                rows[self.lacks[case]].append(row)
        commonest = sorted(rows, key=lambda lacks: -len(rows[lacks]))[:_MOST_GAPS]
        return {lacks: np.array(rows[lacks]) for lacks in commonest if len(rows[lacks]) >= _LEAST_CASES}

    def _crossed(self, fit: PatternFit, stack: Stack) -> tuple[Ints, Predictions]:
        """Each fold's sets get their thresholds from the other folds."""
        table, known = fit.crossed(stack, self.costs), fit.crossed(self.held_out, self.costs).probabilities
        sets = np.empty(table.probabilities.shape, dtype=bool)
        for held, _ in fit.folds:
            sets[held] = table.probabilities[held] >= self._thresholds(fit.rows[~held], known[~held])
        return fit.rows, replace(table, sets=sets)

    def _fitted(self, fit: PatternFit, stack: Stack) -> tuple[Ints, Predictions]:
        rows = np.flatnonzero(having(fit.pattern.inputs, stack.present()))
        thresholds = self._thresholds(fit.rows, fit.crossed(self.held_out, self.costs).probabilities)
        rule, own = replace(fit.pattern.fusion.decision_rule(self.costs), thresholds=thresholds), stack.take(rows)
        return rows, rule.tabulate(own.labels.ids, fit.pattern.probabilities(own.folds))

    def _thresholds(self, rows: Ints, probabilities: Floats) -> Floats:
        known = CalibrationSet(self.held_out.labels.take(rows), probabilities)
        with notes.gathering(quiet=True):
            return set_thresholds(known, COVERAGE)
