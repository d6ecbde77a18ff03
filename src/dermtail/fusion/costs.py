"""What each decision costs for each true class. Every objective is such a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.names import name_key, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import TableInput, TablePlace, as_table
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, listing
from dermtail.fusion.severity import papers_order, severity_costs

CANCER_FIRST = "cancer-first"
MACRO_F1 = "macro-f1"
NAMED_COSTS = (CANCER_FIRST, "balanced", "accuracy", "csaf-a", "csaf-b")


@dataclass(frozen=True)
class Costs:
    """``values[true class][choice]``. A choice is a class or an action; classes come first, in their own order.

    A ``balanced`` table divides each row by its class's prevalence, whichever prevalence is in force. With
    ``rewards``, the values are those of a reward table, negated. ``cancers`` are the model's malignant classes, if they
    are known. The costs ``cancer-first`` are the balanced ones, but a probable cancer must get a cancer.
    """

    name: str
    classes: tuple[str, ...]
    choices: tuple[str, ...]
    values: tuple[tuple[float, ...], ...]
    balanced: bool = False
    rewards: bool = False
    cancers: tuple[str, ...] = ()

    @property
    def has_actions(self) -> bool:
        return self.choices != self.classes

    @property
    def suits_cs_af(self) -> bool:
        """CS-AF is defined for a square table of positive costs."""
        return not self.has_actions and bool(np.min(self.values) > 0)

    def with_cancers(self, cancers: Sequence[str], calibrated: bool = True) -> "Costs":
        """Scores that are not ``calibrated`` can't tell a probable cancer, so the default is then ``balanced``."""
        name = "balanced" if self.name == CANCER_FIRST and not calibrated else self.name
        return replace(self, name=name, cancers=tuple(cancers))

    def guarded(self) -> Bools:
        """``[choice]``: where these classes are together more likely than not, the decision is one of them."""
        cancers = self.cancers or malignant_classes(self.classes)
        return np.array([self.name == CANCER_FIRST and choice in cancers for choice in self.choices])

    def matrix(self, prevalence: Floats) -> Floats:
        values = np.array(self.values, dtype=float)
        if not self.balanced:
            return values
        return values / np.where(prevalence > 0, prevalence, np.inf)[:, None]

    def best_choices(self) -> tuple[str, ...]:
        """For each class, what to decide if that class is certain."""
        return tuple(self.choices[at] for at in np.argmin(self.values, axis=1))

    def expected(self, probabilities: Floats, prevalence: Floats) -> Floats:
        """``[row, choice]``: ``Σ_c q(c) · cost[c, d]``. The decision is the least."""
        return probabilities @ self.matrix(prevalence)


def error_costs(classes: Sequence[str], balanced: bool) -> Costs:
    """Every error costs 1 or, if ``balanced``, 1 / prevalence of the true class."""
    values = as_rows(1 - np.eye(len(classes)))
    return Costs("balanced" if balanced else "accuracy", tuple(classes), tuple(classes), values, balanced)


def default_costs(classes: Sequence[str], cancers: Sequence[str] = ()) -> Costs:
    return replace(error_costs(classes, balanced=True), name=CANCER_FIRST, cancers=tuple(cancers))


def load_objective(
    cost: TableInput | None, classes: Sequence[str], rewards: TableInput | None, encodings: Encodings
) -> Costs:
    """The costs that a model decides by. ``macro-f1`` is a stand-in until it is tuned on validation rows."""
    if cost is None and rewards is None:
        return default_costs(classes)
    if rewards is None and str(cost).lower() == MACRO_F1:
        return replace(error_costs(classes, balanced=True), name=MACRO_F1)
    return load_costs(cost, classes, rewards, encodings)


def load_costs(
    cost: TableInput | None, classes: Sequence[str], rewards: TableInput | None = None, encodings: Encodings = UTF8
) -> Costs:
    """The costs that go by a name, or those in a table, in the order of ``classes``; by default, ``balanced``."""
    if rewards is not None:
        if cost is not None:
            raise DermtailError("Both costs and rewards were given. Give --cost or --rewards, not both.")
        side, top, values = _read(place := as_table(rewards, "rewards"), classes, encodings)
        return replace(align_costs(place.name, side, top, 0 - values, classes), rewards=True)
    name = "balanced" if cost is None else str(cost).lower()
    if name == CANCER_FIRST:
        return default_costs(classes)
    if name in ("balanced", "accuracy"):
        return error_costs(classes, balanced=name == "balanced")
    if name == MACRO_F1:
        raise DermtailError(
            f"The costs '{MACRO_F1}' are tuned on a model's validation rows, so give them to train, fuse or predict. "
            "Scoring always reports the macro F1 of a table's decisions."
        )
    if name in NAMED_COSTS:
        order = papers_order(classes)
        return align_costs(name, order, order, severity_costs(len(order), name[-1]), classes)
    assert cost is not None
    if isinstance(place := as_table(cost, "costs"), Path) and not place.exists():
        raise DermtailError(
            f"The cost '{cost}' is neither a file nor one of: {listing([*NAMED_COSTS, MACRO_F1])}. Correct it."
        )
    return align_costs(place.name, *_read(place, classes, encodings), classes)


def _read(path: TablePlace, classes: Sequence[str], encodings: Encodings) -> tuple[list[str], list[str], Floats]:
    table = read_table(path, encodings, typed=True)
    side, top = table.by_class(classes)
    return side, top, table.numbers(top, may_be_thousands=bool(table.delimiter))


def align_costs(name: str, side: Sequence[str], top: Sequence[str], values: Floats, classes: Sequence[str]) -> Costs:
    """Match a table's rows and columns to ``classes`` by name. A column that names none of its rows is an action."""
    side_keys = [name_key(row) for row in side]
    if twice := [row for row, key in zip(side, side_keys, strict=True) if side_keys.count(key) > 1]:
        raise DermtailError(f"{name} has more than one row for '{twice[0]}'. Keep one of them.")
    rows = positions(classes, side)
    if absent := [each for each, row in zip(classes, rows, strict=True) if row is None]:
        raise DermtailError(
            f"{name} has no row for {listing(absent)}; its rows are {listing(side)}. "
            "The first column must name every true class."
        )
    if spare := [row for at, row in enumerate(side) if at not in rows]:
        notes.remark(f"{name}: {listing(spare)} are not among the classes, so their costs are not used.")
    choices = {each: at for each, at in zip(classes, positions(classes, top), strict=True) if at is not None}
    if 0 < len(choices) < len(classes):
        raise DermtailError(
            f"{name} has columns for some classes, but none for {listing(c for c in classes if c not in choices)}; "
            f"its columns are {listing(top)}. Give every class a column, spelled as in its row."
        )
    choices |= {column: at for at, column in enumerate(top) if name_key(column) not in side_keys}
    if len(choices) < 2:
        raise DermtailError(f"{name} leaves nothing to decide. Give it a column for each class or action.")
    costs = Costs(name, tuple(classes), tuple(choices), as_rows(values[np.array(rows)][:, list(choices.values())]))
    if odd := [
        each for at, each in enumerate(classes) if each in choices and min(costs.values[at]) < costs.values[at][at]
    ]:
        notes.warn(
            f"{name}: for {listing(odd)}, another decision is better than the right one. "
            "With --cost lower is better, and with --rewards higher is."
        )
    elif costs.has_actions:
        best = ", ".join(f"{each}: {choice}" for each, choice in zip(classes, costs.best_choices(), strict=True))
        notes.remark(f"By {name}, the best decision for each class is {best}.")
    return costs


def as_rows(values: Floats) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, values.tolist()))
