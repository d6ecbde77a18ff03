"""Prediction tables from any tool, as the members of a fusion. They are joined by id and by class name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from dermtail.data.arrays import Floats
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.names import IdIndex, among, name_key, positions
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import NamedFrame, TableInput, TablePlace, as_table
from dermtail.data.tables.table import TABLE_SUFFIXES
from dermtail.errors import DermtailError, listing
from dermtail.files import is_litter
from dermtail.predictions.reading import Expected, adds_up, read_predictions
from dermtail.predictions.table import Predictions

MemberTable: TypeAlias = TableInput | Predictions
MemberInputs: TypeAlias = MemberTable | Sequence[MemberTable] | Mapping[str, MemberTable]


def as_members(given: MemberInputs) -> list[TablePlace]:
    """A table in memory is named by its key in a dictionary, or else by its position, as ``member-1``."""
    if isinstance(given, Mapping):
        named = {str(name): table for name, table in given.items()}
        if files := [name for name, table in named.items() if isinstance(table, str | Path)]:
            raise DermtailError(f"The member '{files[0]}' is a path. Give files in a list, which names them.")
    else:
        tables = (
            [given]
            if isinstance(given, str | PathLike | Predictions | pd.DataFrame | pd.Series | NamedFrame)
            else given
        )
        named = {f"member-{number}": table for number, table in enumerate(tables, 1)}
    places = []
    for name, table in named.items():
        place = as_table(table.to_frame() if isinstance(table, Predictions) else table, "predictions")
        places.append(place if isinstance(place, Path) else NamedFrame(name, place.frame))
    return places


def find_tables(places: Sequence[TablePlace], but: Sequence[object] = ()) -> dict[str, TablePlace]:
    """The tables, and those directly inside the folders except ``but``, under their members' names.

    A member is named after its file or, where files share a name, after its folder.
    """
    paths = [place for place in places if isinstance(place, Path)]
    files: dict[Path, Path] = {}
    left_out = {Path(path).resolve() for path in but if isinstance(path, str | Path)}
    for path in paths:
        if not path.exists():
            raise DermtailError(f"{path} does not exist. Check the path.")
        inside = [path] if path.is_file() else [file for file in sorted(path.iterdir()) if _is_table(file)]
        if not inside:
            raise DermtailError(f"{path} holds no tables ({', '.join(TABLE_SUFFIXES)}). Give tables of predictions.")
        files |= {file.resolve(): file for file in inside if path.is_file() or file.resolve() not in left_out}
    stems = Counter(name_key(file.stem) for file in files.values())
    named: dict[str, TablePlace] = {place.name: place for place in places if isinstance(place, NamedFrame)}
    for file in files.values():
        name = file.stem if stems[name_key(file.stem)] == 1 else file.absolute().parent.name
        if name_key(name) in map(name_key, named):
            raise DermtailError(f"{file} has the same member's name as another table. Rename one, or leave it out.")
        named[name] = file
    if not named:
        raise DermtailError("There are no tables of predictions. Give one for each member.")
    return {name: named[name] for name in sorted(named)}


def tables_of(members: Sequence[str], found: Mapping[str, TablePlace]) -> list[TablePlace]:
    """The table of each member, from what ``find_tables`` found. Other tables are ignored."""
    at = positions(members, list(found))
    if lacking := [name for name, place in zip(members, at, strict=True) if place is None]:
        raise DermtailError(
            f"There is no table for the member {listing(lacking)}; the tables given are {listing(found)}. "
            "Give one for each member, named as it was when the model was fused."
        )
    files = list(found.values())
    return [files[place] for place in at if place is not None]


def read_members(
    files: Sequence[TablePlace],
    classes: Sequence[str],
    encodings: Encodings,
    class_map: ClassMap,
    open_ended: bool = False,
) -> tuple[tuple[str, ...], tuple[str, ...], Floats]:
    """The ids, the classes and ``[row, member, class]``. Every table must have every row and every class.

    With ``open_ended``, other classes to which the tables give any probability follow ``classes``.
    """
    expected = Expected(classes, list(class_map.renames), actions=True)
    tables = {file: read_predictions(file, encodings, expected=expected).mapped(class_map) for file in files}
    if open_ended:
        others = {name_key(name): name for table in tables.values() for name in _other_classes(table, classes)}
        classes = [*classes, *(others[key] for key in sorted(others))]
    ids = max(tables.values(), key=len).ids
    members = [aligned(table, ids, classes, file) for file, table in tables.items()]
    # A fusion takes distributions, so a member with a separate score for each class is scaled to one.
    members = [each if adds_up(each).all() else each / each.sum(axis=1, keepdims=True) for each in members]
    return ids, tuple(classes), np.stack(members, axis=1)


def aligned(table: Predictions, ids: Sequence[str], classes: Sequence[str], source: object) -> Floats:
    """``[row, class]`` in the order of ``ids`` and ``classes``."""
    columns = positions(classes, table.classes)
    if lacking := [name for name, at in zip(classes, columns, strict=True) if at is None]:
        raise DermtailError(
            f"{source} has no column for the class {listing(lacking)}; its classes are {listing(table.classes)}. "
            "Every member must give a probability for every class."
        )
    if others := _other_classes(table, classes):
        raise DermtailError(f"{source} has the class {listing(others)}, which the model lacks. Use the same classes.")
    if table.ids == tuple(ids):
        return table.probabilities[:, np.array(columns)]
    rows = IdIndex(table.ids, source).locate(ids, "row", "Every member must have a row for every image.")
    return table.probabilities[np.ix_(np.array(rows, int), np.array(columns))]


def _other_classes(table: Predictions, classes: Sequence[str]) -> list[str]:
    used = table.without_unused(classes).classes
    return [name for name, known in zip(used, among(used, classes), strict=True) if not known]


def _is_table(file: Path) -> bool:
    # "~$" starts the lock file of a workbook that is open in Excel.
    return file.is_file() and file.suffix.lower() in TABLE_SUFFIXES and not (is_litter(file.name) or "~$" in file.name)
