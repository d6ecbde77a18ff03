"""Macro F1 as an objective: the cost table under which the least expected cost gives the most of it."""

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.costs import MACRO_F1, Costs, as_rows
from dermtail.fusion.decision import DecisionRule

_ROUNDS = 40


def macro_f1_costs(
    classes: tuple[str, ...], probabilities: Floats, mix: Floats, new_mix: Floats | None = None
) -> Costs:
    """From validation ``[row, class]`` probabilities, calibrated for ``mix``; for use under ``new_mix``, if given.

    With ``D`` the share of the rows that are a class plus the share called so, one more call of it changes its F1 in
    proportion to ``(2p − F1) / D``. So calling class t class d costs ``(2 − F1_t) / D_t + F1_d / D_d``. The table and
    the F1s that it gives are found in turn. Hits are counted by their probabilities, and not by the labels: the few
    lesions of a rare class would make its F1 a matter of luck.
    """
    weights = np.full(len(probabilities), 1 / len(probabilities))
    if new_mix is not None:
        weights = probabilities @ (new_mix / mix)
        weights, probabilities = weights / weights.sum(), change_prevalence(probabilities, mix, new_mix)
    shares = np.maximum(weights @ probabilities, 1e-9)
    hits, called = shares / 2, shares
    for _ in range(_ROUNDS):
        costs = _table(classes, 2 * hits / (shares + called), shares + called)
        calls: Ints = DecisionRule(costs, shares).choose(probabilities)
        found = np.bincount(calls, weights * probabilities[np.arange(len(calls)), calls], len(classes))
        # Small steps, since one row more or less moves a rare class's counts far.
        hits, called = 0.7 * hits + 0.3 * found, 0.7 * called + 0.3 * np.bincount(calls, weights, len(classes))
    return costs


def _table(classes: tuple[str, ...], f1: Floats, totals: Floats) -> Costs:
    values = ((2 - f1) / totals)[:, None] + f1 / totals
    np.fill_diagonal(values, 0)
    return Costs(MACRO_F1, classes, classes, as_rows(values))
