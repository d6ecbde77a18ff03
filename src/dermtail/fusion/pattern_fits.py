"""Fitting the fusion of each pattern of inputs, on every validation row that has those inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Ints
from dermtail.data.cases.schema import METADATA
from dermtail.errors import listing
from dermtail.fusion.calibration import FLOOR
from dermtail.fusion.costs import Costs
from dermtail.fusion.patterns import Pattern, choose_patterns, having, input_patterns
from dermtail.fusion.prevalence import counted_mix
from dermtail.fusion.rules import Fusion, Rule, crossed, fit_fusion, fold_fusions
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent

_LEAST_GROUPS = 30
"""Fewer lesions or patients can't weigh several inputs against each other, unless the inputs alone have few more."""


@dataclass(frozen=True)
class PatternFit:
    """A pattern, the validation ``rows`` that fitted it, and for each fold of those the fusion that did not see it."""

    pattern: Pattern
    rows: Ints
    folds: Sequence[tuple[Bools, Fusion]]

    def crossed(self, held_out: Stack, costs: Costs) -> Predictions:
        """The ``rows`` of the stack, each from a fusion that was fitted without its group."""
        own = held_out.take(self.rows).of_members(self.pattern.members)
        return crossed(self.folds, own.labels.ids, own.probabilities, costs)


def fit_patterns(
    held_out: Stack, costs: Costs, rule: Rule, progress: Progress, by_source: bool = True
) -> list[PatternFit]:
    """The other inputs of a row are withheld, so a pattern is calibrated even if no training case came that way.

    All the patterns get one prevalence. So that an input is absent is never taken as a clue to the class. Unless
    ``by_source``, several sources count as one data set.
    """
    labels, present = held_out.labels, held_out.present()
    patterns, fits = input_patterns(list(present), labels.per), []
    mix = counted_mix(labels.counts()) if len(patterns) > 1 else None
    for done, inputs in enumerate(patterns):
        if len(patterns) > 1:
            progress(Step("Fusing each pattern of inputs", done, len(patterns)))
        rows = np.flatnonzero(having(inputs, present))
        groups = len(np.unique(labels.groups[rows]))
        if len(inputs) > 1 and groups < min(_LEAST_GROUPS, _groups_at_most(inputs, held_out) / 2):
            notes.warn(
                f"Only {groups} validation {labels.unit}s have {listing(inputs)} together, too few to fuse these. A "
                "case that has them all is predicted from some of them.",
                public=True,
            )
            continue
        members = tuple(at for at, name in enumerate(held_out.member_inputs) if name in inputs)
        own = held_out.take(rows).of_members(members)
        arguments = (own.probabilities, own.labels.targets, own.labels.groups, costs, rule)
        shown = progress if len(patterns) == 1 and rule == "auto" else silent
        sources = own.labels.source_numbers() if by_source else None
        folds = list(fold_fusions(*arguments, progress=shown, sources=sources))
        fusion = fit_fusion(*arguments, shown, sources)
        if mix is not None:
            folds, fusion = [(held, each.for_mix(mix)) for held, each in folds], fusion.for_mix(mix)
        fits.append(PatternFit(Pattern(inputs, members, fusion), rows, folds))
    if len(patterns) > 1:
        progress(Step("Fusing each pattern of inputs", len(patterns), len(patterns)))
    return _best_first(fits, held_out, costs)


def _groups_at_most(inputs: Sequence[str], held_out: Stack) -> int:
    """The groups that have the commonest of these modalities."""
    present = held_out.present()
    return max(len(np.unique(held_out.labels.groups[present[name]])) for name in _modalities(inputs))


def _modalities(inputs: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in inputs if name != METADATA)


def _best_first(fits: list[PatternFit], held_out: Stack, costs: Costs) -> list[PatternFit]:
    """A case takes the first pattern that it fits. If none has all the modalities, the least loss goes first."""
    if _modalities(fits[0].pattern.inputs) == _modalities(list(held_out.present())):
        return fits
    losses = {}
    for fit in fits:
        if METADATA not in fit.pattern.inputs:
            targets, table = held_out.labels.targets[fit.rows], fit.crossed(held_out, costs)
            by_row = -np.log(np.maximum(table.probabilities[np.arange(len(targets)), targets], FLOOR))
            losses[fit.pattern.inputs] = np.average(by_row, weights=1 / np.bincount(targets)[targets])

    def rank(fit: PatternFit) -> tuple[int, float]:
        modalities = _modalities(fit.pattern.inputs)
        return -len(modalities), float(losses[modalities])

    return sorted(fits, key=rank)


def cross_predict(fits: Sequence[PatternFit], held_out: Stack, costs: Costs) -> Predictions:
    """Every validation row, under the pattern of its own inputs."""
    chosen = choose_patterns([fit.pattern for fit in fits], held_out.present())
    pieces, order = [], []
    for at in np.unique(chosen).tolist():
        own = np.flatnonzero(chosen[fits[at].rows] == at)
        pieces.append(fits[at].crossed(held_out, costs).take(own))
        order += fits[at].rows[own].tolist()
    return Predictions.join(pieces).take(np.argsort(order))
