"""Reading any tool's table of predictions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from os.path import commonprefix
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Bools, Floats
from dermtail.data.labels.joining import GROUP_COLUMNS
from dermtail.data.labels.malignant import is_malignant_name, malignancy
from dermtail.data.names import among, check_class_count, column_key, name_key, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import TableInput, as_table
from dermtail.data.tables.table import ID_COLUMNS, Table, read_table
from dermtail.errors import DermtailError, listing
from dermtail.predictions.table import (
    CANCERS,
    FLOORS,
    OTHER_COLUMNS,
    REFERRAL,
    SET_SEPARATOR,
    SPARE_NAMES,
    UNFAMILIAR,
    Predictions,
    Referral,
    own_column,
)

Value = TypeVar("Value")

_NOTES = tuple(name for pair in SPARE_NAMES.items() for name in pair)
ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), True) | dict.fromkeys(("no", "n", "false", "0", "0.0"), False)
_PREDICTED = re.compile(r"decision|(y|top1?)?pred(icted|iction)?(label|class|dx|diagnosis)?|top1?(label|class)")
_PLAIN_WORDS = {"target", "p", "prob", "proba", "probability", "score", "pred", "prediction", "risk", "y", "malignant"}
_TRUE_AND_FALSE = (("1", "0"), ("1.0", "0.0"), ("1", "-1"), ("true", "false"), ("yes", "no"), ("positive", "negative"))


@dataclass(frozen=True)
class Expected:
    """The true ``classes``, their ``other_names``, whether costs may price actions, and the truth's own column."""

    classes: Sequence[str] = ()
    other_names: Sequence[str] = ()
    actions: bool = False
    label_column: str | None = None


def read_predictions(given: TableInput, encodings: Encodings = UTF8, expected: Expected | None = None) -> Predictions:
    return as_predictions(read_table(as_table(given, "predictions"), encodings), expected or Expected())


def row_kind(table: Table) -> str:
    return "lesion" if table.key_column() in table.matching(GROUP_COLUMNS["lesion"]) else "image"


def as_predictions(table: Table, expected: Expected) -> Predictions:
    """Any tool's table. The named columns of numbers that add up to 1 are the classes."""
    ids = table.unique_ids()
    ours = {table.key_column(), *table.matching([*ID_COLUMNS, *OTHER_COLUMNS]), *_note_columns(table)}
    # A column without a name is a data frame's index.
    named = [name for name in table.columns if name not in ours and not name.startswith("(column ")]
    numeric = [name for name in table.number_columns() if name in named]
    used, classes, probabilities = _probabilities(table, numeric, expected)
    decision = table.matching(["decision"]) or _other_decisions(table, classes, probabilities, expected)
    if others := [name for name in named if name not in (*used, *decision, *table.matching(_NOTES))]:
        notes.remark(f"{table.path.name}: ignored, as no class's probabilities: {listing(others)}.")

    def optional(name: str, read: Callable[[str], Value]) -> Value | None:
        found = table.matching([name])
        return read(found[0]) if found and found[0] not in used else None

    return Predictions(
        ids=tuple(ids),
        classes=tuple(classes),
        probabilities=probabilities,
        decisions=tuple(table.filled(decision[0])) if decision else None,
        diagnoses=_diagnoses(table, classes, probabilities, expected.actions),
        sets=optional("set", lambda column: _sets(table, column, classes)),
        seen=optional("seen", lambda column: _seen(table, column)),
        warnings=optional(own_column("warning", classes), lambda column: tuple(table.cells[column])),
        floors=optional(FLOORS, lambda column: _floors(table, column)) or {},
        per=row_kind(table),
        malignant=optional(CANCERS, lambda column: _cancers(table, column, classes)) or (),
        lacks=optional(own_column("lacks", classes), lambda column: tuple(table.cells[column])),
        risk=optional(own_column("risk", classes), lambda name: table.numbers([name])[:, 0] if name in ours else None),
        refer=optional(own_column("refer", classes), lambda column: _yes_or_no(table, column)),
        referral=optional(REFERRAL, lambda column: _referral(table, column)),
    )


def is_prediction_file(path: Path, isic: bool) -> bool:
    """Whether a file has just the columns that ``predict`` writes, in its order, and with its kinds of value.

    A table of only 0 and 1 may be somebody's labels, and so may a ``diagnosis`` beside decisions that are no actions.
    """
    with notes.gathering(quiet=True):
        table = read_table(path)
        read = as_predictions(table, Expected())
    numbers, marks = table.columns[1 : 1 + len(read.classes)], table.columns[1 + len(read.classes) :]
    if not marks:
        return isic and not np.isin(read.probabilities, (0, 1)).all()
    order = iter(
        ("decision", "diagnosis", *_NOTES[:4], FLOORS, "set", *_NOTES[4:6], "seen", *_NOTES[6:], REFERRAL, CANCERS)
    )
    if tuple(numbers) != read.classes or not all(name in order for name in marks) or not read.decisions:
        return False
    if "diagnosis" in marks and all(among(read.decisions, read.classes)):
        return False
    allowed = {"seen": ("", "content", "id", "photograph"), own_column("warning", read.classes): ("", UNFAMILIAR)}
    return all(table.cells[name].isin(allowed[name]).all() for name in marks if name in allowed)


def sum_tolerance(n_classes: int) -> float:
    """How far rounding to two decimals can take a row's sum from 1."""
    return min(0.005 * n_classes + 1e-6, 0.5)


def adds_up(values: Floats) -> Bools:
    return np.asarray(abs(values.sum(axis=1) - 1) <= sum_tolerance(values.shape[1]))


def _probabilities(table: Table, numeric: list[str], expected: Expected) -> tuple[list[str], list[str], Floats]:
    """The columns that are used, of the ``numeric`` ones; the classes; and ``[row, class]``."""
    check_class_count(len(numeric), table.path)
    known = [*expected.classes, *expected.other_names]
    try:
        is_plain = len(numeric) > 1 and adds_up(table.numbers(numeric)).all()
    except DermtailError:
        is_plain = False
    columns = numeric if is_plain else _likely_columns(table, numeric, expected)
    if len(columns) < 2 and (len(expected.classes) != 2 or not columns):
        raise DermtailError(
            f"{table.path} needs a column of probabilities for each class. It has: {listing(table.columns)}."
        )
    values = table.numbers(columns)
    if len(outside := np.argwhere((values < 0) | (values > 1 + 1e-6))):
        row, column = outside[0]
        raise DermtailError(
            f"{table.path}, row {table.cells.index[row]}, '{columns[column]}': {values[row, column]:g} is not between "
            "0 and 1. Turn logits or percentages into probabilities, and remove columns that are not classes."
        )
    if len(columns) == 1:
        return columns, list(expected.classes), _of_two_classes(table, columns[0], values, expected)
    if (classes := _class_names(columns, known)) != columns:
        notes.remark(f"{table.path.name}: what the columns' names share is dropped, so '{columns[0]}' is {classes[0]}.")
    if not adds_up(values).all():
        _check_separate_scores(table, classes, values, expected)
    return columns, classes, values


def _likely_columns(table: Table, numeric: list[str], expected: Expected) -> list[str]:
    """Those that add up to 1, else those with fractions. One that names a class is not dropped for a bad cell."""
    values = table.cells[numeric].apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
    is_named = pd.Series(among(numeric, [*expected.classes, *expected.other_names]), numeric, bool)
    is_valid = ((values >= 0) & (values <= 1 + 1e-6)).all()
    has_fractions = ((values > 0) & (values < 1)).mean() > 0.5
    if not numeric or (~is_valid & (is_named | (has_fractions & values.isna().any()))).any():
        return numeric
    task = [name for name in table.matching([expected.label_column or ""]) if has_fractions.get(name)]
    if task and not is_named.any():
        return task
    is_flag = values.isin([0, 1]).all() & (values == 1).any()  # Beside other numbers, it may be the truth.
    valid, fractions = values.loc[:, is_valid], values.loc[:, is_valid & ~is_flag]
    # A score such as the confidence is also between 0 and 1. The weights that make every row 1 leave it out.
    weights = np.linalg.lstsq(fractions.to_numpy(float), np.ones(len(values)))[0]
    for choice in (valid, fractions, values.loc[:, is_named], fractions.loc[:, weights > 0.5]):
        keeps_the_named = set(is_named.index[is_named]) <= set(choice.columns)
        if choice.shape[1] > 1 and keeps_the_named and adds_up(choice.to_numpy(float)).all():
            return list(choice.columns)
    return [name for name in numeric if name in fractions or is_named[name]] or numeric


def _check_separate_scores(table: Table, classes: list[str], values: Floats, expected: Expected) -> None:
    """Rows that don't add up to 1 are taken as they are if each class has its own score, as from sigmoids."""
    uneven, sums = np.flatnonzero(~adds_up(values)), values.sum(axis=1)
    known = among(classes, [*expected.classes, *expected.other_names])
    others = [name for name, is_known in zip(classes, known, strict=True) if not is_known and malignancy(name) is None]
    if len(uneven) <= max(1, len(values) / 20):
        remedy = "Correct the row, or add any missing class."
    elif sum(known) < max(2, len(expected.classes)):
        remedy = (
            "Give each true class a column of its name, and add any missing class. "
            "If the columns are separate tasks, score each with --label-column, or in a table of its own."
        )
    elif others:
        remedy = f"Remove {listing(others)} or, if that is a class, add --map '{others[0]}={others[0]}'."
    elif sums[uneven].max() < 1 or sums.min() == 0:
        remedy = "Add the column of the class that is missing."
    else:
        notes.warn(
            f"The rows of {table.path.name} don't add up to 1, so each column is taken as its own class's score. The "
            "largest is the predicted class. Calibration and expected costs mean little for such scores."
        )
        return
    raise DermtailError(
        f"{table.path}, row {table.cells.index[uneven[0]]}: the probabilities of {listing(classes)} add up to "
        f"{sums[uneven[0]]:.3g}, not 1. {remedy}"
    )


def _class_names(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns' names; without the start and the end that they share, if that alone makes them the known classes."""
    if any(among(columns, known)):
        return list(columns)
    start, end = len(commonprefix(columns)), len(commonprefix([name[::-1] for name in columns]))  # noqa: RUF071
    cuts = (
        [name[first : len(name) - last].strip() for name in columns]
        for first, last in product(range(start + 1), range(end + 1))
    )
    best = max(cuts, key=lambda names: sum(among(names, known)))
    return best if sum(among(best, known)) > 1 and len(set(map(name_key, best))) == len(best) else list(columns)


def _of_two_classes(table: Table, column: str, scores: Floats, expected: Expected) -> Floats:
    """From one column: the probability of the class that it names, of the decision, or of 1 or the cancer."""
    classes, words = expected.classes, re.split(r"[_() ]+", name_key(column))
    if column_key(column) == "confidence" and (decision := table.matching(["decision"])):
        meant = np.array(positions(table.filled(decision[0]), classes))
    elif sum(named := among(classes, [column, *words])) == 1 and not {"no", "non", "not"} & set(words):
        meant = np.array([named.index(True)])
    else:
        meant = np.array([_positive_class(table, column, set(words) - {""} <= _PLAIN_WORDS, scores[:, 0], expected)])
    if None in meant:
        raise DermtailError(f"{table.path}: each decision must be {' or '.join(classes)}. Correct the others.")
    whose = classes[meant[0]] if len(meant) == 1 else "the decision"
    notes.warn(f"The one column of {table.path.name}, '{column}', is taken as the probability of {whose}.")
    return np.where(np.arange(2) == meant[:, None], scores, np.maximum(1 - scores, 0))


def _positive_class(table: Table, column: str, is_plain: bool, scores: Floats, expected: Expected) -> int:
    """The class 1, or the cancer, unless the column's name or another column speaks against that."""
    classes = expected.classes
    is_plain = is_plain or column_key(column) == column_key(expected.label_column or "")
    pairs = _TRUE_AND_FALSE if is_plain or is_malignant_name(column) else ()
    true = [pair[0] for pair in pairs if all(among(classes, pair))]
    is_meant = among(classes, true) if true else [is_plain and is_malignant_name(name) for name in classes]
    doubt = f"could be those of {' or of '.join(classes)}" if sum(is_meant) != 1 else ""
    for name in table.columns:
        cells = table.cells[name]
        if name == column or not 0 < cells.nunique() <= 2 or not (cells != "").all():
            continue
        names_classes = all(among(list(cells.unique()), classes))
        marked = np.array(among(cells.tolist(), [each for each, meant in zip(classes, is_meant, strict=True) if meant]))
        own, rest = scores[marked], scores[~marked]
        if scores.min() >= 0.5 and (names_classes or cells.nunique() == 2):
            doubt = f"are never below 0.5, and may be those of the class under '{name}'"
        elif names_classes and len(own) and len(rest):
            disagree = own.min() < rest.max() if _PREDICTED.fullmatch(column_key(name)) else own.mean() < rest.mean()
            doubt = f"disagree with the classes under '{name}'" if disagree else doubt
    if doubt:
        raise DermtailError(
            f"{table.path} has one column of probabilities, '{column}', which {doubt}. If they are one class's, name "
            "the column after it. If they are the predicted class's, name it 'confidence', and that class 'decision'."
        )
    return is_meant.index(True)


def _note_columns(table: Table) -> list[str]:
    """dermtail writes these after the classes and the decision. Elsewhere such a name is a class, or the score."""
    after = [table.columns.index(name) for name in table.matching(["decision"])]
    return [name for name in table.matching(_NOTES) if after and table.columns.index(name) > after[0] > 2]


def _other_decisions(table: Table, classes: list[str], probabilities: Floats, expected: Expected) -> list[str]:
    """A column such as ``prediction``, where it names classes and some are not the likeliest."""
    for name in table.columns:
        if expected.classes and _PREDICTED.fullmatch(column_key(name)) and not _first_stranger(table, name, classes):
            chosen = probabilities[np.arange(len(probabilities)), np.array(positions(table.filled(name), classes))]
            if (differs := chosen < probabilities.max(axis=1)).mean() > 0.5:
                raise DermtailError(
                    f"{table.path}: in most rows, '{name}' is not the likeliest class. Check the headings of the "
                    f"probabilities. If they are right, rename '{name}' to 'decision'."
                )
            if differs.any():
                notes.warn(f"{table.path.name}: '{name}' is not always the likeliest class, and is the decision.")
                return [name]
    return []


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


def _yes_or_no(table: Table, column: str) -> Bools:
    answers = table.cells[column].str.lower().map(ANSWERS)
    if len(odd := answers.index[answers.isna()]):
        raise DermtailError(
            f"{table.path}, row {odd[0]}: '{column}' is '{table.cells[column][odd[0]]}'. Write yes or no in every row."
        )
    return answers.to_numpy(bool)


def _referral(table: Table, column: str) -> Referral | None:
    """Rows of several models have no one threshold."""
    first, *others = table.cells[column].unique()
    found = re.fullmatch(r"target=(0\.\d+)\|threshold=(\d\.?\d*(?:e-\d+)?)\|promised=(0\.?\d*)", first)
    if others or not found:
        notes.warn(f"{table.path.name}: '{column}' does not hold one rule as predict writes it, and is ignored.")
        return None
    return Referral(*map(float, found.groups()))


def _cancers(table: Table, column: str, classes: list[str]) -> tuple[str, ...]:
    """Every row has the same list. A class's own name may hold the separator."""
    first, *others = (f"{SET_SEPARATOR}{cell}{SET_SEPARATOR}" for cell in table.cells[column].unique())
    found = tuple(name for name in classes if f"{SET_SEPARATOR}{name}{SET_SEPARATOR}" in first)
    if others or sorted(SET_SEPARATOR.join(found)) != sorted(first[1:-1]):
        raise DermtailError(
            f"{table.path}: every row of '{column}' must list the same classes, joined by '{SET_SEPARATOR}' and "
            "spelled as in the header. Correct it, or remove the column and give --malignant."
        )
    return found


def _seen(table: Table, column: str) -> tuple[str, ...]:
    return tuple("" if mark in ("no", "false", "0") else mark for mark in table.cells[column].str.lower())


def _diagnoses(table: Table, classes: list[str], probabilities: Floats, has_costs: bool) -> tuple[str, ...] | None:
    """The column ``diagnosis``, if it names classes. Beside actions without one, the likeliest classes stand in."""
    decisions, diagnoses = table.matching(["decision"]), table.matching(["diagnosis"])
    odd_diagnosis = _first_stranger(table, diagnoses[0], classes) if diagnoses else None
    if diagnoses and not odd_diagnosis:
        is_early = decisions and table.columns.index(diagnoses[0]) < table.columns.index(decisions[0])
        if is_early and (has_costs or _first_stranger(table, decisions[0], classes)):
            raise DermtailError(
                f"{table.path}: the column 'diagnosis' could be the truth or the model's predicted class. "
                "Remove it if it is the truth, and otherwise move it after 'decision'."
            )
        return tuple(table.cells[diagnoses[0]])
    if decisions:
        called = positions(table.filled(decisions[0]), classes)
        if odd_decision := _first_stranger(table, decisions[0], classes):
            if odd_diagnosis:
                raise DermtailError(f"{odd_diagnosis} Beside actions, that column must hold the predicted classes.")
            if not has_costs and any(at is not None for at in called):  # A few strangers among classes may be slips.
                raise DermtailError(f"{odd_decision} Correct it or, if it is an action, give its costs with --cost.")
            notes.remark(f"{table.path.name} has actions and no 'diagnosis', so each row's likeliest class is scored.")
            likeliest = probabilities.argmax(axis=1).tolist()
            return tuple(classes[top if at is None else at] for at, top in zip(called, likeliest, strict=True))
    if odd_diagnosis:
        notes.warn(f"{odd_diagnosis} So that column is ignored.")
    return None


def _first_stranger(table: Table, column: str, classes: list[str]) -> str | None:
    """A sentence on the first cell that names no class."""
    names = table.cells[column].tolist()
    if None not in (found := positions(names, classes)):
        return None
    at = found.index(None)
    place = f"{table.path}, row {table.cells.index[at]}"
    return f"{place}: the {column} '{names[at]}' is none of the classes ({listing(classes)})."
