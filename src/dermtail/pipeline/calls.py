"""Which columns of a predictions table are the model's own calls and decisions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.names import among, positions
from dermtail.fusion.costs import Costs
from dermtail.fusion.decision import DecisionRule
from dermtail.predictions.table import Predictions

_ERROR_RATIO = 4
"""A column with this many times fewer errors than the largest probability is taken for the truth."""
_ROUNDING = 1e-4


def without_truth(table: Predictions, targets: Ints, costs: Costs, source: str) -> Predictions:
    """The table less its ``diagnosis`` column, where that is not the model's: many tools keep the truth there."""
    names_classes = table.decisions is not None and None not in positions(table.decisions, table.classes)
    if names_classes and _too_right(table.decisions or (), table, targets):
        weighted = _has_own_marks(table) and _follow_from_weights(table.decisions or (), table)
        if not weighted:
            notes.warn(f"The column 'decision' of {source} is far better than its probabilities. Is it the truth?")
    if table.diagnoses is None:
        return table
    if names_classes and not (costs.has_actions and any(among(table.classes, costs.choices))):
        if positions(table.diagnoses, table.classes) != positions(table.decisions or (), table.classes):
            notes.warn(f"The column 'decision' of {source} is scored. Its 'diagnosis' differs, and is not used.")
        return replace(table, diagnoses=None)
    beside_actions = table.decisions is not None and not names_classes
    if not _too_right(table.diagnoses, table, targets):
        if table.decisions is None:
            notes.warn(
                f"The column 'diagnosis' of {source} is scored as the model's call. If it is the truth, remove it."
            )
        return table
    text = f"The column 'diagnosis' of {source} agrees with the truth far more often than its probabilities do"
    # Where the classes are separable, weights reproduce the truth too. So they excuse no column that is never wrong.
    if beside_actions and _errors(table.diagnoses, table, targets) and _follow_from_weights(table.diagnoses, table):
        if not _has_own_marks(table):
            notes.warn(
                f"{text}. A weighting of the probabilities reproduces it exactly, so it is scored as the model's call. "
                "If it is the truth, remove it."
            )
        return table
    scored = "The column 'decision'" if names_classes else "The largest probability"
    remedy = "If it is the model's call, rename it to 'decision'"
    if table.decisions is not None:
        remedy = "If it is the model's call, score a copy in which it replaces 'decision', without the actions' costs"
    notes.warn(f"{text}, so it is taken for the truth. {scored} is scored as the call. {remedy}.")
    table = replace(table, diagnoses=None)
    if beside_actions:
        return replace(table, diagnoses=tuple(table.classes[at] for at in table.probabilities.argmax(axis=1)))
    return table


def with_decisions(table: Predictions, costs: Costs, chosen: bool, source: str) -> Predictions:
    """The table, with decisions that the costs can price where it has none or no costs were ``chosen``."""
    names_classes = table.decisions is not None and None not in positions(table.decisions, table.classes)
    prices_only_actions = not any(among(table.classes, costs.choices))
    if costs.has_actions and (table.decisions is None or (names_classes and prices_only_actions)):
        lack = "decides on classes, which the costs don't price" if names_classes else "has no decisions"
        notes.remark(f"{source} {lack}, so each row gets the action with the least expected cost.")
        rule = DecisionRule(costs, calibrated_for=np.ones(len(table.classes)))  # Only balanced costs read the mix.
        decisions = tuple(costs.choices[at] for at in rule.choose(table.probabilities))
        return replace(table, decisions=decisions, diagnoses=tuple(table.classes[at] for at in table.calls()))
    if table.decisions and table.diagnoses and not chosen:
        notes.warn(
            "The decisions can be actions. Give their table with --cost or --rewards; only diagnoses are scored."
        )
        return replace(table, decisions=table.diagnoses)
    return table


def _errors(names: Sequence[str], table: Predictions, targets: Ints) -> int:
    return int(np.count_nonzero(np.array(positions(names, table.classes)) != targets))


def _too_right(names: Sequence[str], table: Predictions, targets: Ints) -> bool:
    """Whether the named classes are right too often to have come from the table's probabilities."""
    errors = int(np.count_nonzero(table.probabilities.argmax(axis=1) != targets))
    return errors > 0 and _ERROR_RATIO * _errors(names, table, targets) <= errors


def _has_own_marks(table: Predictions) -> bool:
    """Whether the table has a column that dermtail writes and other tools don't."""
    return bool(table.seen or table.warnings or table.floors or table.lacks) or table.sets is not None


def _follow_from_weights(names: Sequence[str], table: Predictions) -> bool:
    """Whether some weights ``w`` make every call ``argmax_c w_c · p_c``, as dermtail's own diagnoses are.

    A call of ``d`` needs ``log w_c − log w_d ≤ log p_d − log p_c``. Such bounds can all hold unless some cycle of
    them adds up to less than zero, which Floyd and Warshall's shortest paths find.
    """
    calls = np.array(positions(names, table.classes), dtype=np.int64)
    logs = np.log(np.maximum(table.probabilities, 1e-300))
    bounds = np.full((logs.shape[1], logs.shape[1]), np.inf)
    for called in np.unique(calls):
        own = logs[calls == called]
        bounds[called] = (own[:, [called]] - own).min(axis=0) + _ROUNDING
    for through in range(len(bounds)):
        bounds = np.minimum(bounds, bounds[:, [through]] + bounds[[through]])
        if (np.diagonal(bounds) < 0).any():
            return False
    return True
