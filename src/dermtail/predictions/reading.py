"""Reading any tool's table of predictions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Floats
from dermtail.data.labels.joining import GROUP_COLUMNS
from dermtail.data.names import check_class_count, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import TableInput, as_table
from dermtail.data.tables.table import ID_COLUMNS, Table, read_table
from dermtail.errors import DermtailError, listing
from dermtail.predictions.columns import class_names, positive_class, probability_columns, sum_tolerance
from dermtail.predictions.table import FLOORS, OTHER_COLUMNS, SET_SEPARATOR, Predictions, lacks_column, warning_column

Value = TypeVar("Value")

_NOTES = ("lacks", "lacks_inputs", "warning", "image_warning")


@dataclass(frozen=True)
class Expected:
    """What the reader is told: the true ``classes``, their ``other_names``, and whether costs may price actions."""

    classes: Sequence[str] = ()
    other_names: Sequence[str] = ()
    actions: bool = False


def read_predictions(given: TableInput, encodings: Encodings = UTF8, expected: Expected | None = None) -> Predictions:
    return as_predictions(read_table(as_table(given, "predictions"), encodings), expected or Expected())


def row_kind(table: Table) -> str:
    return "lesion" if table.key_column() in table.matching(GROUP_COLUMNS["lesion"]) else "image"


def as_predictions(table: Table, expected: Expected) -> Predictions:
    """Any tool's table. The named columns of numbers that add up to 1 are the classes."""
    ids = table.unique_ids()
    classes, probabilities = _classes(table, expected)
    diagnoses = _diagnoses(table, classes, probabilities, expected.actions)

    def optional(name: str, read: Callable[[str], Value]) -> Value | None:
        found = table.matching([name])
        return read(found[0]) if found else None

    return Predictions(
        ids=tuple(ids),
        classes=tuple(classes),
        probabilities=probabilities,
        decisions=optional("decision", lambda column: tuple(table.filled(column))),
        diagnoses=diagnoses,
        sets=optional("set", lambda column: _sets(table, column, classes)),
        seen=optional("seen", lambda column: _seen(table, column)),
        warnings=optional(warning_column(classes), lambda column: tuple(table.cells[column])),
        floors=optional(FLOORS, lambda column: _floors(table, column)) or {},
        per=row_kind(table),
        lacks=optional(lacks_column(classes), lambda column: tuple(table.cells[column])),
    )


def is_prediction_file(path: Path, isic: bool) -> bool:
    """Whether a file has the shape that ``predict`` writes. A table of only 0 and 1 may be somebody's labels."""
    with notes.gathering(quiet=True):
        table = read_predictions(path)
    return bool(table.decisions) or (isic and not np.isin(table.probabilities, (0, 1)).all())


def _classes(table: Table, expected: Expected) -> tuple[list[str], Floats]:
    path, known = table.path, [*expected.classes, *expected.other_names]
    ours = {table.key_column(), *table.matching([*ID_COLUMNS, *OTHER_COLUMNS])}
    # A column without a name is a data frame's index.
    named = [name for name in table.columns if name not in ours and not name.startswith("(column ")]
    columns = _without_lacks(table, [name for name in table.number_columns() if name in named])
    check_class_count(len(columns), path)
    try:
        probabilities = _probabilities(table, columns)
    except DermtailError:
        found = probability_columns(table, columns, known) if columns else None
        if found is None or (len(found) == 1 and len(expected.classes) != 2):
            raise
        columns, probabilities = found, table.numbers(found)
    if others := [name for name in named if name not in (*columns, *table.matching(_NOTES))]:
        notes.remark(f"{path.name}: passed over, as no class's probabilities: {listing(others)}.")
    if len(columns) == 1:
        classes, positive = list(expected.classes), positive_class(columns[0], expected.classes, path)
        notes.warn(
            f"The one column of {path.name}, '{columns[0]}', is taken as the probability of {classes[positive]}."
        )
        return classes, np.where(np.arange(2) == positive, probabilities, np.maximum(1 - probabilities, 0))
    if (classes := class_names(columns, known)) != columns:
        notes.remark(f"{path.name}: what the columns' names share is dropped, so '{columns[0]}' is {classes[0]}.")
    return classes, probabilities


def _without_lacks(table: Table, columns: list[str]) -> list[str]:
    """The columns of numbers, less the one of missing inputs: those may have names such as ``0`` and ``1``."""
    named = [column for column in table.matching(["lacks"]) if column in columns]
    if not named:
        return columns
    if beside_class := table.matching([lacks_column(named)]):
        return [column for column in columns if column not in beside_class]
    others = [column for column in columns if column not in named]
    try:
        own = table.numbers(named).sum(axis=1)
    except DermtailError:
        return others
    totals, tolerance = table.numbers(others).sum(axis=1), sum_tolerance(len(columns))
    if (abs(totals - 1) > tolerance).any():
        return columns
    # A column of zeros fits both readings. dermtail writes the classes before the decision, and its notes after.
    is_late = any(table.columns.index(each) < table.columns.index(named[0]) for each in table.matching(["decision"]))
    return others if is_late or (abs(totals + own - 1) > tolerance).any() else columns


def _probabilities(table: Table, classes: list[str]) -> Floats:
    if len(classes) < 2:
        raise DermtailError(
            f"{table.path} needs a column of probabilities for each class. It has: {listing(table.columns)}."
        )
    values = table.numbers(classes)
    if len(outside := np.argwhere((values < 0) | (values > 1 + 1e-6))):
        row, column = outside[0]
        raise DermtailError(
            f"{table.path}, row {table.cells.index[row]}, '{classes[column]}': {values[row, column]:g} is not between "
            "0 and 1. Turn logits or percentages into probabilities, and remove columns that are not classes."
        )
    if len(uneven := np.flatnonzero(abs(values.sum(axis=1) - 1) > sum_tolerance(len(classes)))):
        raise DermtailError(
            f"{table.path}, row {table.cells.index[uneven[0]]}: the probabilities of {listing(classes)} add up to "
            f"{values[uneven[0]].sum():.3g}, not 1. Add any missing class, or divide each row by its sum."
        )
    return values


def _sets(table: Table, column: str, classes: list[str]) -> Bools:
    sets = np.zeros((len(table.cells), len(classes)), dtype=bool)
    for cell in table.cells[column].unique():
        rows = (table.cells[column] == cell).to_numpy()
        for at in positions(cell.split(SET_SEPARATOR) if cell else [], classes):
            if at is None:
                raise DermtailError(
                    f"{table.path}, row {table.cells.index[rows.argmax()]}: the set '{cell}' is not a list of classes "
                    f"joined by '{SET_SEPARATOR}'. Correct it, or remove the column."
                )
            sets[rows, at] = True
    return sets


def _floors(table: Table, column: str) -> dict[str, float]:
    """From cells such as ``MEL=0.95|BCC=0.9``. Where rows differ, each class has its lowest level."""
    floors: dict[str, float] = {}
    for cell in filter(None, table.cells[column].unique()):
        found = re.findall(rf"(.+?)=(\d*\.?\d+(?:e-\d+)?)(?:{re.escape(SET_SEPARATOR)}|$)", cell)
        if not found:
            raise DermtailError(
                f"{table.path}, '{column}': '{cell}' is not a floor such as MEL=0.95. Correct it, or remove the column."
            )
        for name, level in found:
            floors[name] = min(float(level), floors.get(name, 1.0))
    return floors


def _seen(table: Table, column: str) -> tuple[str, ...]:
    return tuple("" if mark in ("no", "false", "0") else mark for mark in table.cells[column].str.lower())


def _diagnoses(table: Table, classes: list[str], probabilities: Floats, has_costs: bool) -> tuple[str, ...] | None:
    """The column ``diagnosis``, if it names classes. Beside actions without one, the likeliest classes stand in."""
    decisions, diagnoses = table.matching(["decision"]), table.matching(["diagnosis"])
    odd_diagnosis = _first_stranger(table, diagnoses[0], classes) if diagnoses else None
    if diagnoses and not odd_diagnosis:
        return tuple(table.cells[diagnoses[0]])
    if decisions:
        called = positions(table.filled(decisions[0]), classes)
        if odd_decision := _first_stranger(table, decisions[0], classes):
            if odd_diagnosis:
                raise DermtailError(f"{odd_diagnosis} Beside actions, that column must hold the model's own calls.")
            if not has_costs and any(at is not None for at in called):  # A few strangers among classes may be slips.
                raise DermtailError(f"{odd_decision} Correct it or, if it is an action, give its costs with --cost.")
            notes.remark(f"{table.path.name} has actions and no 'diagnosis', so each row's likeliest class is scored.")
            likeliest = probabilities.argmax(axis=1).tolist()
            return tuple(classes[top if at is None else at] for at, top in zip(called, likeliest, strict=True))
    if odd_diagnosis:
        notes.warn(f"{odd_diagnosis} So that column is not the model's call, and is passed over.")
    return None


def _first_stranger(table: Table, column: str, classes: list[str]) -> str | None:
    """A sentence on the first cell that names no class."""
    names = table.cells[column].tolist()
    if None not in (found := positions(names, classes)):
        return None
    at = found.index(None)
    place = f"{table.path}, row {table.cells.index[at]}"
    return f"{place}: the {column} '{names[at]}' is none of the classes ({listing(classes)})."
