"""Whether probabilities mean what they say: calibration slope and intercept, and the bins of a reliability plot."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.intervals import NO_STATISTIC, Estimate, Statistic
from dermtail.evaluation.metrics import confidence_bins
from dermtail.evaluation.strata import Grouping

FLOOR = 1e-6
"""An exact 0 has no logarithm. It is raised to this, or to its class's least other probability if that is lower."""
LEAST_GROUPS = 10
"""A slope has an interval only with this many effective groups inside and outside the largest class."""

_MOST_STEPS = 40
_NEARLY_SURE = 1 - 1e-4


@dataclass(frozen=True)
class Bin:
    """``n`` images whose mean probability is ``stated``, and how often the event was ``observed`` among them."""

    stated: float
    n: int
    observed: Estimate


def reliability(stated: Floats, happened: Bools, groups: Ints) -> list[Bin]:
    """The bins of equal width that hold any image. All three arguments are ``[row]``."""
    bins, found = confidence_bins(stated), []
    for at in np.flatnonzero(np.bincount(bins)):
        rows = bins == at
        observed = Grouping(groups[rows]).whole.share(happened[rows]).estimate()
        found.append(Bin(float(stated[rows].mean()), int(rows.sum()), observed))
    return found


def both_sides(table: Floats, columns: Bools) -> Floats:
    """``[2, row]``: the probability outside and inside some ``columns`` of a ``[row, class]`` table."""
    inside = table[:, columns].sum(axis=1)
    outside = 1 - inside
    # Next to 1 a number has lost the digits that the other columns still hold.
    sure = np.flatnonzero(inside > _NEARLY_SURE)
    others = table[sure][:, ~columns].sum(axis=1)
    outside[sure] = np.where(others > 0, others, outside[sure])
    return np.stack([outside, inside])


def states_risks(probabilities: Floats) -> bool:
    """Whether any probability lies between 0 and 1. A reader's calls are all one or the other."""
    return bool(((probabilities > 0) & (probabilities < 1)).any())


def _logarithms(probabilities: Floats) -> Floats:
    """Of ``[class, row]`` probabilities. A rounded table's zeros get ``FLOOR``; an underflow's stay the lowest."""
    floors = probabilities.min(axis=1, keepdims=True, where=probabilities > 0, initial=FLOOR)
    return np.log(np.maximum(probabilities, floors))


def coefficient(probabilities: Floats, targets: Ints, grouping: Grouping, free_slope: bool) -> Statistic:
    """The calibration slope, or else the intercept, of ``[class, row]`` probabilities, with a sandwich variance.

    The slope is ``b`` of the best fit ``softmax(a[class] + b · log p)`` over the classes that occur: 1 if calibrated,
    and less if overconfident. The intercept is the last ``a`` with ``b`` held at 1: above 0 if that risk is too low.
    """
    counts = np.bincount(targets, minlength=len(probabilities))
    present = counts > 0
    if present.sum() < 2 or not states_risks(probabilities):
        return NO_STATISTIC
    fit = _Fit(_logarithms(probabilities[present]), (present.cumsum() - 1)[targets], free_slope)
    if not fit.converge():
        return NO_STATISTIC
    influence = grouping.whole.influence(fit.row_influence() * len(targets))
    largest = targets == counts.argmax()
    sides = (grouping.stratum(largest), grouping.stratum(~largest))
    fewer, size = min(sides, key=lambda side: side.n), min(side.size for side in sides)
    variance = float(influence @ influence)
    # The sandwich is too small in a sample that lacks a confident mistake, above all one about a large group.
    # So the variance is at least the model's own, for rows that are correlated by a half within a group.
    expected = float(fit.covariance[-1, -1]) * (1 + fewer.n / fewer.size) / 2
    # Where few groups carry the variance, it is itself uncertain.
    carriers = variance**2 / max(float((influence**2) @ (influence**2)), 1e-300)
    return Statistic(
        value=float(fit.coefficients[-1]),
        influence=influence,
        size=min(size, carriers),
        blind=max(expected - variance, 0.0),
        symmetric=True,
        # Withholding an intercept's interval from small counts would keep just the samples with too many positives.
        sound=size >= LEAST_GROUPS or not free_slope,
    )


class _Fit:
    """Newton's method for the offsets of all classes but the first and then, if it is free, the slope."""

    def __init__(self, logs: Floats, targets: Ints, free_slope: bool) -> None:
        self._logs, self._targets, self._free_slope = logs, targets, free_slope
        self._counts = np.bincount(targets)
        self._true_logs = logs[targets, np.arange(len(targets))]
        # At a slope of 1, extreme probabilities leave no curvature to steer by.
        start = 10 / max(-float(logs.mean()), 10)
        self.coefficients = np.append(np.zeros(len(logs) - 1), [start] if free_slope else [])
        self.covariance = np.zeros((1, 1))
        self._fitted, self._loss = self._predict(self.coefficients)

    def converge(self) -> bool:
        """False where there is no best fit: the classes are perfectly separated, or all rows have one probability."""
        for _ in range(_MOST_STEPS):
            gradient, curvature = self._derivatives()
            if np.linalg.eigvalsh(curvature)[0] < 1e-12 * len(self._targets):
                return False
            self.covariance = np.asarray(np.linalg.inv(curvature), dtype=np.float64)
            step = self.covariance @ gradient
            if abs(step).max() < 1e-4:
                self.coefficients = self.coefficients + step
                return True
            self._descend(step * min(1.0, 5 / abs(step).max()))
        return False

    def row_influence(self) -> Floats:
        """``[row]``: how far each row moves the last coefficient."""
        offsets = np.append(0, self.covariance[-1, : len(self._logs) - 1])
        moves = offsets[self._targets] - offsets @ self._fitted
        if self._free_slope:
            moves += self.covariance[-1, -1] * (self._true_logs - (self._fitted * self._logs).sum(axis=0))
        return moves

    def _descend(self, step: Floats) -> None:
        fitted, loss = self._predict(self.coefficients + step)
        while loss > self._loss * (1 + 1e-12) and abs(step).max() > 1e-9:
            step = step / 2
            fitted, loss = self._predict(self.coefficients + step)
        self.coefficients, self._fitted, self._loss = self.coefficients + step, fitted, loss

    def _predict(self, coefficients: Floats) -> tuple[Floats, float]:
        """The ``[class, row]`` probabilities, and their negative log likelihood."""
        offsets = np.append(0, coefficients[: len(self._logs) - 1])
        scale = coefficients[-1] if self._free_slope else 1.0
        fitted = scale * self._logs + offsets[:, None]
        top = fitted.max(axis=0)
        fitted -= top
        totals = np.exp(fitted, out=fitted).sum(axis=0)
        fitted /= totals
        return fitted, float((np.log(totals) + top).sum() - scale * self._true_logs.sum() - offsets @ self._counts)

    def _derivatives(self) -> tuple[Floats, Floats]:
        """The log likelihood's gradient, and its negated second derivatives."""
        fitted = self._fitted[1:]
        expected = fitted.sum(axis=1)
        gradient, curvature = self._counts[1:] - expected, np.diag(expected) - fitted @ fitted.T
        if not self._free_slope:
            return gradient, curvature
        means = np.einsum("kn,kn->n", self._fitted, self._logs)
        centred = self._logs - means
        weighted = self._fitted * centred
        mixed = weighted[1:].sum(axis=1)
        own = np.einsum("kn,kn->", weighted, centred)
        whole = np.empty((len(self._logs), len(self._logs)))
        whole[:-1, :-1], whole[:-1, -1], whole[-1, :-1], whole[-1, -1] = curvature, mixed, mixed, own
        return np.append(gradient, (self._true_logs - means).sum()), whole
