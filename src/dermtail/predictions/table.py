"""The predictions table: where training ends, and where fusion, scoring and reports begin."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.joining import GROUP_COLUMNS
from dermtail.data.names import among, check_class_count, column_key, name_key, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.table import ID_COLUMNS, Table, read_table, write_table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath

_FLOORS = "min_sensitivity"
_OTHER_COLUMNS = ("image", "decision", "diagnosis", "set", "seen", _FLOORS)
SET_SEPARATOR = "|"
UNFAMILIAR = "unfamiliar image"


@dataclass(frozen=True)
class Predictions:
    """``probabilities`` is ``[image, class]``.

    ``decisions`` names a class or an action for each image; a table from another tool may have none. ``diagnoses``
    names a class for each image, and is kept only beside decisions that can be actions. ``sets`` is
    ``[image, class]``, true for the classes in each image's prediction set. ``seen`` says how the model knew each
    image from its training, by ``content`` or by ``id``, and is empty for a new one. ``failures`` says why each
    unreadable file has no row. ``warnings`` is empty for each image that is like the training ones, and ``None`` if
    the model can't tell. ``floors`` holds the least sensitivity by class that the decisions were shifted to reach.

    ``per`` says what a row is: an ``image`` or a ``lesion``. ``lacks`` names the model's inputs that each row did not
    have, such as ``close-up|age``.
    """

    ids: tuple[str, ...]
    classes: tuple[str, ...]
    probabilities: Floats
    decisions: tuple[str, ...] | None = None
    diagnoses: tuple[str, ...] | None = None
    sets: Bools | None = None
    seen: tuple[str, ...] | None = None
    failures: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] | None = None
    floors: Mapping[str, float] = field(default_factory=dict)
    per: str = "image"
    lacks: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Predictions":
        def pick(column: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(column[row] for row in rows)

        return Predictions(
            pick(self.ids),
            self.classes,
            self.probabilities[rows],
            self.decisions and pick(self.decisions),
            self.diagnoses and pick(self.diagnoses),
            None if self.sets is None else self.sets[rows],
            self.seen and pick(self.seen),
            warnings=self.warnings and pick(self.warnings),
            floors=self.floors,
            per=self.per,
            lacks=self.lacks and pick(self.lacks),
        )

    @staticmethod
    def join(pieces: Sequence["Predictions"]) -> "Predictions":
        """The rows of several tables with the same columns."""
        sets = [piece.sets for piece in pieces if piece.sets is not None]
        return Predictions(
            tuple(image for piece in pieces for image in piece.ids),
            pieces[0].classes,
            np.concatenate([piece.probabilities for piece in pieces]),
            tuple(name for piece in pieces for name in piece.decisions or ()) or None,
            tuple(name for piece in pieces for name in piece.diagnoses or ()) or None,
            np.concatenate(sets) if sets else None,
            seen=tuple(mark for piece in pieces for mark in piece.seen or ()) or None,
            warnings=tuple(text for piece in pieces for text in piece.warnings or ()) or None,
            floors={name: level for piece in pieces for name, level in piece.floors.items()},
            per=pieces[0].per,
            lacks=tuple(text for piece in pieces for text in piece.lacks or ()) or None,
        )

    def without_unused(self, known: Sequence[str]) -> "Predictions":
        """The probabilities alone, less any column of zeros that names no known class, such as ISIC's ``UNK``."""
        kept = self.probabilities.any(axis=0) | np.array(among(self.classes, known))
        classes = tuple(compress(self.classes, kept))
        bare = replace(self, decisions=None, diagnoses=None, sets=None, floors={})
        return replace(bare, classes=classes, probabilities=self.probabilities[:, kept])

    def mapped(self, class_map: ClassMap) -> "Predictions":
        """Merged classes add their probabilities. Decisions are renamed, and not made again."""
        if not class_map.renames:
            return self
        classes, places = class_map.merge(self.classes)
        new = {name_key(old): classes[at] for old, at in zip(self.classes, places, strict=True)}

        def renamed(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
            return names and tuple(new.get(name_key(name), name) for name in names)

        # A floor promises nothing of a merged class, so it then keeps the name that it was set for.
        alone = {old: name for old, name in new.items() if list(new.values()).count(name) == 1}
        return replace(
            self,
            classes=classes,
            probabilities=class_map.summed(self.probabilities, self.classes),
            decisions=renamed(self.decisions),
            diagnoses=renamed(self.diagnoses),
            sets=None if self.sets is None else class_map.summed(self.sets.astype(float), self.classes) > 0,
            floors={alone.get(name_key(name), name): level for name, level in self.floors.items()},
        )

    def calls(self) -> Ints:
        """The class called for each image: the diagnosis, else the decision, else the first largest probability."""
        if names := self.diagnoses or self.decisions:
            return np.array(positions(names, self.classes), dtype=np.int64)
        return np.asarray(self.probabilities.argmax(axis=1))

    def unfamiliar(self) -> list[str]:
        """The images that are unlike the training ones."""
        return [image for image, text in zip(self.ids, self.warnings or (), strict=False) if text == UNFAMILIAR]

    def to_frame(self) -> pd.DataFrame:
        """The table as it is written: ``image`` or ``lesion_id``, one column a class, ``decision`` and any notes."""
        frame = pd.DataFrame(self.probabilities, columns=list(self.classes))
        frame.insert(0, "lesion_id" if self.per == "lesion" else "image", list(self.ids))
        for name, column in (("decision", self.decisions), ("diagnosis", self.diagnoses)):
            if column:
                frame[name] = list(column)
        if self.floors:
            frame[_FLOORS] = SET_SEPARATOR.join(f"{name}={level:g}" for name, level in self.floors.items())
        if self.sets is not None:
            frame["set"] = [SET_SEPARATOR.join(compress(self.classes, row)) for row in self.sets]
        if self.lacks is not None:
            frame[_lacks_column(self.classes)] = list(self.lacks)
        if self.seen is not None:
            frame["seen"] = list(self.seen)
        if self.warnings is not None:
            frame[warning_column(self.classes)] = list(self.warnings)
        return frame

    def write(self, path: StrPath) -> None:
        frame = self.to_frame()
        write_table(Path(path), list(frame.columns), frame.itertuples(index=False))


def warning_column(classes: Sequence[str]) -> str:
    return "image_warning" if "warning" in map(column_key, classes) else "warning"


def _lacks_column(classes: Sequence[str]) -> str:
    return "lacks_inputs" if "lacks" in map(column_key, classes) else "lacks"


def check_class_names(classes: tuple[str, ...]) -> None:
    """A class can't share its name with another column of the predictions table."""
    if taken := [name for name in classes if column_key(name) in map(column_key, (*_OTHER_COLUMNS, *ID_COLUMNS))]:
        raise DermtailError(f"A class is named '{taken[0]}', as a column of the predictions is. Rename it with --map.")


def read_predictions(path: StrPath, encodings: Encodings = UTF8) -> Predictions:
    """Read any tool's table. Every named column of numbers but the image is a class."""
    table = read_table(path, encodings)
    ids = table.unique_ids()
    others = {table.key_column(), *table.matching([*ID_COLUMNS, *_OTHER_COLUMNS])}
    # A column without a name is a data frame's index.
    classes = [name for name in table.number_columns() if name not in others and not name.startswith("(column ")]
    if len(classes) < 2:
        raise DermtailError(f"{path} needs a column of probabilities for each class. It has: {listing(table.columns)}.")
    check_class_count(len(classes), path)
    probabilities = _probabilities(table, classes)
    for column in table.matching(["diagnosis", "decision"])[:1]:
        _check_calls(table, column, classes)
    decisions, diagnoses = (
        tuple(table.filled(found[0])) if (found := table.matching([name])) else None
        for name in ("decision", "diagnosis")
    )
    sets = _sets(table, found[0], classes) if (found := table.matching(["set"])) else None
    seen = _seen(table, found[0]) if (found := table.matching(["seen"])) else None
    warnings = tuple(table.cells[found[0]]) if (found := table.matching([warning_column(classes)])) else None
    floors = _floors(table, found[0]) if (found := table.matching([_FLOORS])) else {}
    lacks = tuple(table.cells[found[0]]) if (found := table.matching([_lacks_column(classes)])) else None
    per = "lesion" if table.key_column() in table.matching(GROUP_COLUMNS["lesion"]) else "image"
    bare = Predictions(tuple(ids), tuple(classes), probabilities, decisions, diagnoses, sets, seen)
    return replace(bare, warnings=warnings, floors=floors, per=per, lacks=lacks)


def is_prediction_file(path: Path, isic: bool) -> bool:
    """Whether a file has the shape that ``predict`` writes. A table of only 0 and 1 may be somebody's labels."""
    table = read_predictions(path)
    return bool(table.decisions) or (isic and not np.isin(table.probabilities, (0, 1)).all())


def sum_tolerance(n_classes: int) -> float:
    """How far from 1 a row may add up: what rounding to two decimals can do to it."""
    return min(0.005 * n_classes + 1e-6, 0.5)


def _probabilities(table: Table, classes: list[str]) -> Floats:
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


def _check_calls(table: Table, column: str, classes: list[str]) -> None:
    names = table.filled(column)
    if None in (found := positions(names, classes)):
        at = found.index(None)
        raise DermtailError(
            f"{table.path}, row {table.cells.index[at]}: the {column} '{names[at]}' is none of the classes "
            f"({listing(classes)}). Correct it or, if the decisions are actions, add a 'diagnosis' column."
        )
