"""Fitting the fusion of each pattern of inputs, on every held-out row that has those inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.errors import listing
from dermtail.fusion.costs import Costs
from dermtail.fusion.patterns import Pattern, choose_patterns, having, input_patterns
from dermtail.fusion.rules import Fusion, Rule, fit_fusion, fold_fusions
from dermtail.notes import Notes
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent

_LEAST_GROUPS = 30
"""Fewer lesions or patients can't weigh several inputs against each other."""


@dataclass(frozen=True)
class PatternFit:
    """A pattern, the held-out ``rows`` that fitted it, and for each fold of those the fusion that did not see it."""

    pattern: Pattern
    rows: Ints
    folds: Sequence[tuple[Bools, Fusion]]

    def crossed(self, held_out: Stack, costs: Costs) -> Predictions:
        """The ``rows`` of the stack, each from a fusion that was fitted without its group."""
        own = held_out.take(self.rows).of_members(self.pattern.members)
        pieces, order = [], []
        for held, fusion in self.folds:
            rows = np.flatnonzero(held).tolist()
            order += rows
            pieces.append(fusion.predict([own.labels.ids[row] for row in rows], [own.probabilities[held]], costs))
        return Predictions.join(pieces).take(np.argsort(order))


def fit_patterns(held_out: Stack, costs: Costs, rule: Rule, notes: Notes, progress: Progress) -> list[PatternFit]:
    """The other inputs of a row are withheld, so a pattern is calibrated even if no training case came that way.

    All the patterns get one class mix. So that an input is absent is never taken as a clue to the class.
    """
    labels, present = held_out.labels, held_out.present()
    patterns, fits = input_patterns(list(present)), []
    counts = np.maximum(labels.counts(), 0.5)
    mix: Floats | None = counts / counts.sum() if len(patterns) > 1 else None
    for done, inputs in enumerate(patterns):
        if len(patterns) > 1:
            progress(Step("Fusing each pattern of inputs", done, len(patterns)))
        rows = np.flatnonzero(having(inputs, present))
        groups = len(np.unique(labels.groups[rows]))
        if len(inputs) > 1 and groups < min(_LEAST_GROUPS, len(np.unique(labels.groups))):
            notes.warn(
                f"Only {groups} held-out {labels.unit}s have {listing(inputs)} together, too few to fuse these. A case "
                "that has them all is predicted from some of them."
            )
            continue
        members = tuple(at for at, name in enumerate(held_out.member_inputs) if name in inputs)
        own = held_out.take(rows).of_members(members)
        arguments = (own.probabilities, own.labels.targets, own.labels.groups, costs, rule)
        shown = progress if len(patterns) == 1 and rule == "auto" else silent
        folds, fusion = list(fold_fusions(*arguments, progress=shown)), fit_fusion(*arguments, shown)
        if mix is not None:
            folds, fusion = [(held, each.for_mix(mix)) for held, each in folds], fusion.for_mix(mix)
        fits.append(PatternFit(Pattern(inputs, members, fusion), rows, folds))
    if len(patterns) > 1:
        progress(Step("Fusing each pattern of inputs", len(patterns), len(patterns)))
    return fits


def cross_predict(fits: Sequence[PatternFit], held_out: Stack, costs: Costs) -> Predictions:
    """Every held-out row, under the pattern of its own inputs."""
    chosen = choose_patterns([fit.pattern for fit in fits], held_out.present())
    pieces, order = [], []
    for at in np.unique(chosen).tolist():
        own = np.flatnonzero(chosen[fits[at].rows] == at)
        pieces.append(fits[at].crossed(held_out, costs).take(own))
        order += fits[at].rows[own].tolist()
    return Predictions.join(pieces).take(np.argsort(order))
