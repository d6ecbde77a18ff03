"""Choosing a way by grouped cross-validation on the local cases, and the learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.adaptation.ways import RECALIBRATED, TUNED, UNCHANGED, Adapted, Clinic
from dermtail.data.apportion import apportion
from dermtail.data.arrays import Floats, Ints
from dermtail.evaluation.adaptation import Choice, CurvePoint, WayTrial
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.intervals import Estimate, student_reach
from dermtail.evaluation.sample import Sample
from dermtail.fusion.calibration import floored_log, normalised
from dermtail.fusion.costs import Costs, error_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.patterns import having
from dermtail.fusion.trials import FOLDS, standard_error
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step

_LEAST_GAIN = 0.005
"""In log loss. A smaller one is not worth a less simple model, however sure it is."""
_SHARES = (0.25, 0.5)
_DONE = {
    UNCHANGED: "The model is left as it was, apart from its prevalence and the thresholds of its sets and warnings",
    RECALIBRATED: "The model is recalibrated",
    TUNED: "The model's heads are tuned",
}


@dataclass(frozen=True)
class Crossed:
    """Each fold of the local rows, and the adaptation that was fitted without it."""

    clinic: Clinic
    folds: Sequence[tuple[Ints, Adapted]]

    def predictions(self, costs: Costs, pattern: int | None = None) -> Predictions | None:
        """Every row; or the rows that have the inputs of one ``pattern``, if there are any."""
        labels, present = self.clinic.labels, self.clinic.dataset.inputs.present()
        pieces, order = [], []
        for held, adapted in self.folds:
            rows = held if pattern is None else held[having(adapted.patterns[pattern].inputs, present)[held]]
            if len(rows):
                probabilities = self.clinic.probabilities(adapted, rows, pattern)
                pieces.append(DecisionRule(costs, adapted.mix).tabulate(labels.take(rows).ids, probabilities))
                order += rows.tolist()
        return Predictions.join(pieces).take(np.argsort(order)) if pieces else None

    def members(self) -> Floats:
        """``[row, member, class]``, each row as its own fold's adaptation has it."""
        pieces = [np.mean(self.clinic.of_members(adapted, held), axis=0) for held, adapted in self.folds]
        return np.concatenate(pieces)[np.argsort(np.concatenate([held for held, _ in self.folds]))]

    def numbers(self) -> Ints:
        """Each row's fold, from 1."""
        numbers = np.zeros(len(self.clinic.labels), int)
        for number, (held, _) in enumerate(self.folds, 1):
            numbers[held] = number
        return numbers

    def balanced(self) -> Predictions:
        table = self.predictions(error_costs(self.clinic.labels.classes, balanced=True))
        assert table is not None
        return table


def choose_way(clinic: Clinic, progress: Progress) -> tuple[Choice, Crossed]:
    """A way replaces a simpler one only if its log loss is lower by more than a standard error."""
    labels, ways = clinic.labels, clinic.ways()
    folds, costs = apportion(labels.targets, labels.groups, [1] * FOLDS, 0), error_costs(labels.classes, balanced=True)
    crossed, tables, trials, best, steps = {}, {}, [], ways[0], len(ways) + len(_SHARES)
    for done, way in enumerate(ways):
        progress(Step("Trying each way", done, steps))
        crossed[way] = _cross(clinic, way, folds, 1.0)
        table = tables[way] = crossed[way].balanced()
        loss, score = _losses(table, clinic), Sample.of(make_cases(labels, table, costs)).balanced_accuracy().estimate()
        if way == best:
            trials.append(WayTrial(way, float(loss.mean()), score))
            continue
        gains = _losses(tables[best], clinic) - loss
        error = standard_error(gains, labels.groups)
        trials.append(WayTrial(way, float(loss.mean()), score, best, float(gains.mean()), error))
        if gains.mean() > max(error, _LEAST_GAIN):
            best = way
    richest, smaller = ways[-1], {}
    for done, share in enumerate(_SHARES, len(ways)):
        progress(Step("Trying each way", done, steps))
        smaller[share] = _cross(clinic, richest, folds, share).balanced()
    progress(Step("Trying each way", steps, steps))
    curve = [_point(clinic, richest, share, table) for share, table in (smaller | {1.0: tables[richest]}).items()]
    outlook = _outlook(clinic, smaller[_SHARES[-1]], tables[richest], curve)
    return Choice(best, _reason(best, trials, clinic), trials, curve, outlook), crossed[best]


def _cross(clinic: Clinic, way: str, folds: Ints, share: float) -> Crossed:
    """Each fold is predicted from a ``share`` of the groups in the others."""
    labels, fitted = clinic.labels, []
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds != fold)
        if share < 1:
            rows = rows[apportion(labels.targets[rows], labels.groups[rows], [share, 1 - share], fold) == 0]
        fitted.append((np.flatnonzero(folds == fold), clinic.adapt(way, rows)))
    return Crossed(clinic, fitted)


def _losses(table: Predictions, clinic: Clinic) -> Floats:
    """Under the prevalence of each row's own source."""
    rows = np.arange(len(table))
    return -floored_log(normalised(table.probabilities * clinic.mix_ratios(rows))[rows, clinic.labels.targets])


def _point(clinic: Clinic, way: str, share: float, table: Predictions) -> CurvePoint:
    groups = round(share * len(np.unique(clinic.labels.groups)) * (1 - 1 / FOLDS))
    labels, losses = clinic.labels, _losses(table, clinic)
    cases = make_cases(labels, table, error_costs(labels.classes, balanced=True))
    accuracy, loss = Sample.of(cases).balanced_accuracy().estimate(), float(losses.mean())
    reach = student_reach(standard_error(losses, labels.groups) ** 2, len(np.unique(labels.groups)) - 1)
    return CurvePoint(way, groups, loss, accuracy.value, Estimate(loss, max(loss - reach, 0), loss + reach), accuracy)


def _reason(way: str, trials: Sequence[WayTrial], clinic: Clinic) -> str:
    if clinic.added:
        return f"{_DONE[way]}, since nothing else can learn a new class."
    trial = next(each for each in trials if each.way == way)
    if trial.against is None:
        return f"{_DONE[way]}: no other way clearly lowered its cross-validated log loss."
    text = (
        f"{_DONE[way]}: its cross-validated log loss is {trial.gain:.3f} below that of the {trial.against} model, "
        f"with a standard error of {trial.standard_error:.3f}."
    )
    return text if trial is trials[-1] else f"{text} Tuning its heads brought no clear gain on that."


def _outlook(clinic: Clinic, half: Predictions, whole: Predictions, curve: Sequence[CurvePoint]) -> str:
    gains = _losses(half, clinic) - _losses(whole, clinic)
    error = standard_error(gains, clinic.labels.groups)
    text = (
        f"From {curve[-2].groups:,} to {curve[-1].groups:,} {clinic.labels.unit}s, the {curve[-1].way} model's "
        f"log loss changed by {-gains.mean():+.3f}, with a standard error of {error:.3f}."
    )
    if gains.mean() > max(2 * error, _LEAST_GAIN):
        return f"More labels would probably help. {text}"
    return f"These labels don't show that more would help. {text}"
