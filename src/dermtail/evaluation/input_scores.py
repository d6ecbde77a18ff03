"""How a model does on cases that lack some of its inputs, and what those inputs add."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dermtail.evaluation.cases import Cases
from dermtail.evaluation.differences import differences
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.scores import score

COVERAGE = 0.9
"""The level of the prediction sets that are scored here."""


@dataclass(frozen=True)
class Gain:
    """With every input, less without some, on the same ``n`` cases."""

    n: int
    balanced_accuracy: Estimate
    macro_f1: Estimate
    auroc: Estimate
    brier: Estimate


@dataclass(frozen=True)
class InputScores:
    """``n`` cases that lack the named inputs: because they were ``withheld``, or because they came so.

    ``coverage`` is the share of them whose set holds their class. ``least_covered`` names the class with the lowest.
    Where a case is one image, ``modality`` names the kind that these are.
    """

    lacks: tuple[str, ...]
    withheld: bool
    n: int
    balanced_accuracy: Estimate
    macro_f1: Estimate
    calibration_slope: Estimate
    calibration_error: Estimate
    coverage: float
    least_covered: str
    least_coverage: Estimate
    set_size: Estimate | None
    gain: Gain | None = None
    modality: str | None = None


def score_inputs(cases: Cases, lacks: Sequence[str], withheld: bool) -> InputScores:
    """The predictions must have sets."""
    scores = score(_without_subgroups(cases), cases.labels.counts(), ())
    covered = {name: each.coverage for name, each in scores.per_class.items() if each.n and each.coverage}
    least = min(covered, key=lambda name: covered[name].value)
    return InputScores(
        lacks=tuple(lacks),
        withheld=withheld,
        n=scores.n,
        balanced_accuracy=scores.balanced_accuracy,
        macro_f1=scores.macro_f1,
        calibration_slope=scores.calibration_slope,
        calibration_error=scores.calibration_error,
        coverage=sum(scores.per_class[name].n * each.value for name, each in covered.items()) / scores.n,
        least_covered=least,
        least_coverage=covered[least],
        set_size=scores.set_size,
    )


def gain_of(with_all: Cases, without: Cases) -> Gain:
    found = differences(_without_subgroups(without), _without_subgroups(with_all), without.labels.counts(), ())
    return Gain(found.n, found.balanced_accuracy, found.macro_f1, found.auroc, found.brier)


def _without_subgroups(cases: Cases) -> Cases:
    return replace(cases, labels=replace(cases.labels, traits={}))
