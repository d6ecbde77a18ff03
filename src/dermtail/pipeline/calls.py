"""Which columns of a predictions table are the model's own predicted classes and decisions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.names import among, positions
from dermtail.errors import DermtailError
from dermtail.fusion.costs import Costs
from dermtail.fusion.decision import DecisionRule
from dermtail.predictions.table import Predictions


def without_truth(table: Predictions, targets: Ints, costs: Costs, source: str) -> Predictions:
    """The table less its ``diagnosis``, unless that stands beside actions: many tools keep the truth there."""
    likeliest = table.probabilities.argmax(axis=1)

    def equals(names: Sequence[str] | None, classes: Ints) -> bool:
        return positions(names or (), table.classes) == classes.tolist()

    scored = table.decisions if _names_classes(table) else table.diagnoses
    if np.count_nonzero(likeliest != targets) > 1 and table.decisions and equals(scored, targets):
        notes.warn(f"The predicted classes of {source} are never wrong, unlike its probabilities. Are they the truth?")
    if table.diagnoses is None:
        return table
    if table.decisions is None:
        if not (equals(table.diagnoses, targets) or equals(table.diagnoses, likeliest)):
            raise DermtailError(
                f"{source}: the column 'diagnosis' is neither the truth nor the likeliest class. Rename it to "
                "'decision' if the model predicted it, and otherwise remove it."
            )
        notes.remark(f"The column 'diagnosis' of {source} is ignored, and the likeliest class is scored.")
        return replace(table, diagnoses=None)
    if _names_classes(table) and not (costs.has_actions and any(among(table.classes, costs.choices))):
        if positions(table.diagnoses, table.classes) != positions(table.decisions, table.classes):
            notes.warn(f"The column 'decision' of {source} is scored. Its 'diagnosis' differs, and is not used.")
        return replace(table, diagnoses=None)
    if equals(table.diagnoses, targets) and not table.floors and _overlap(table.probabilities, targets):
        raise DermtailError(
            f"{source}: the column 'diagnosis' is never wrong, though the probabilities don't separate the classes. "
            "Remove it if it is the truth. Otherwise put it in place of 'decision', and give no costs of actions."
        )
    return table


def with_decisions(table: Predictions, costs: Costs, chosen: bool, source: str) -> Predictions:
    """The table, with decisions that the costs can price where it has none or no costs were ``chosen``."""
    names_classes = _names_classes(table)
    prices_only_actions = not any(among(table.classes, costs.choices))
    if costs.has_actions and (table.decisions is None or (names_classes and prices_only_actions)):
        lack = "decides on classes, which the costs don't price" if names_classes else "has no decisions"
        notes.remark(f"{source} {lack}, so each row gets the action with the least expected cost.")
        rule = DecisionRule(costs, calibrated_for=np.ones(len(table.classes)))  # Only balanced costs read prevalences.
        decisions = tuple(costs.choices[at] for at in rule.choose(table.probabilities))
        return replace(table, decisions=decisions, diagnoses=tuple(table.classes[at] for at in table.calls()))
    if table.decisions and table.diagnoses and not chosen:
        notes.warn(
            "The decisions can be actions. Give their table with --cost or --rewards; only diagnoses are scored.",
            public=True,
        )
        return replace(table, decisions=table.diagnoses)
    return table


def _overlap(probabilities: Floats, targets: Ints) -> bool:
    """Whether, for some two classes, no threshold on the ratio of their probabilities tells their rows apart."""
    present = np.unique(targets)
    logs = np.log(np.maximum(probabilities, 1e-300))
    least = np.array([(logs[targets == at][:, [at]] - logs[targets == at][:, present]).min(axis=0) for at in present])
    return bool((least + least.T < -1e-4).any())


def _names_classes(table: Predictions) -> bool:
    return table.decisions is not None and all(among(table.decisions, table.classes))
