"""Reading labels from tables: a label column, or one column a class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dermtail.data.labels import Labels, make_labels
from dermtail.data.names import IdIndex, id_key, name_key
from dermtail.data.tables import Table, read_table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.notes import Notes

LABEL_COLUMNS = ("label", "dx", "diagnosis", "diagnostic", "class", "target", "category")
GROUP_COLUMNS = {"patient": ("patient_id", "patient"), "lesion": ("lesion_id", "lesion")}

_YES, _NO = r"(?i)1([.,]0*)?(e[+-]?0+)?|true", r"(?i)0([.,]0*)?(e[+-]?0+)?|false|"
# What statistics packages write in an empty cell. Taken as a name, it would tie strangers into one patient.
_NO_GROUP = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?"}


@dataclass(frozen=True)
class Columns:
    """The user's word on which column is which; ``None`` is found by its name."""

    id: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class _Source:
    """A table, and the name and key of the image in each of its rows."""

    table: Table
    ids: list[str]
    keys: list[tuple[str, ...]]

    def values(self, cells: "pd.Series[str]", what: str) -> dict[tuple[str, ...], str]:
        """One value an image; rows that repeat an image must agree."""
        first: dict[tuple[str, ...], tuple[int, str]] = {}
        for row, image, key, value in zip(cells.index, self.ids, self.keys, cells, strict=True):
            if value and name_key((earlier := first.setdefault(key, (row, value)))[1]) != name_key(value):
                raise DermtailError(
                    f"{self.table.path}, rows {earlier[0]} and {row}: '{image}' has the {what} '{earlier[1]}' "
                    f"and the {what} '{value}'. Correct or remove one of the rows."
                )
        return {key: value for key, (_, value) in first.items()}


def read_labels(paths: Sequence[StrPath], columns: Columns, by: str, notes: Notes) -> Labels:
    """Join the tables on their image ids. ``by`` is the unit to group by, or ``auto`` for the widest one known."""
    tables = [read_table(path) for path in paths]
    if columns.id and not any(table.id_column(columns.id) for table in tables):
        tables[0].column(columns.id)
    sources: list[_Source] = []
    for table in tables:
        sources.append(_source(table, columns.id, sources))
    ids = {key: image for source in sources[::-1] for key, image in zip(source.keys, source.ids, strict=True)}
    names, order = _classes(sources, columns.label, notes)
    if unlabelled := [ids[key] for key in ids if key not in names]:
        notes.warn(f"{len(unlabelled):,} images have no label and are left out: {listing(unlabelled, 5)}.")
    keys = list(names)
    unit, groups = _groups(sources, keys, columns.group, by)
    if groups and (alone := groups.count("")):
        notes.warn(f"{alone:,} images have no {unit} id. Each counts as a {unit} of its own.")
    return make_labels([ids[key] for key in keys], list(names.values()), groups, unit, order)


def _source(table: Table, id_column: str | None, earlier: list[_Source]) -> _Source:
    """An image that an earlier table has keeps its key from there, however this table writes its id."""
    column = table.id_column(id_column) or table.id_column()
    if column is None:
        raise DermtailError(
            f"{table.path}: no column names the images. Its columns are: {listing(table.columns, 30)}. "
            "Name the right one with --id-column."
        )
    ids = table.filled(column)
    known = {key: image for source in earlier for key, image in zip(source.keys, source.ids, strict=True)}
    keys, index = list(known), IdIndex(list(known.values()), listing(source.table.path for source in earlier))
    return _Source(table, ids, [id_key(image) if (at := index.find(image)) is None else keys[at] for image in ids])


def _classes(
    sources: list[_Source], label_column: str | None, notes: Notes
) -> tuple[dict[tuple[str, ...], str], list[str]]:
    """Each labelled image's class and, for one column a class, the order of the columns."""
    names: dict[tuple[str, ...], str] = {}
    order: list[str] = []
    for source in sources:
        table = source.table
        found = table.matching([label_column] if label_column else LABEL_COLUMNS)
        if len(found) > 1:
            raise DermtailError(f"{table.path}: {listing(found)} could each be the label. Choose with --label-column.")
        if found:
            cells = table.cells[found[0]]
            notes.remark(f"Labels come from the column '{found[0]}' of {table.path.name}.")
        elif not label_column and (marked := _one_column_a_class(table, strict=len(sources) == 1)) is not None:
            cells = marked.idxmax(axis="columns").astype(str)
            order += [column for column in marked.columns if name_key(column) not in map(name_key, order)]
        else:
            continue
        if len(empty := cells.index[cells == ""]):
            notes.warn(f"{table.path.name}, row {listing(empty)}: the label is empty.")
        for key, name in source.values(cells, "label").items():
            if name_key(names.setdefault(key, name)) != name_key(name):
                raise DermtailError(
                    f"{table.path} labels '{'/'.join(key)}' as '{name}', and an earlier table as '{names[key]}'. "
                    "Correct one of them, or choose a column with --label-column."
                )
    if not names:
        raise DermtailError(
            f"Found no labels in {listing(source.table.path for source in sources)}"
            f"{f' under the name {label_column!r}' if label_column else ''}. The columns are: "
            f"{listing((column for source in sources for column in source.table.columns), 30)}. "
            "Name the right one with --label-column."
        )
    ordered = set(map(name_key, order))
    return names, order if all(name_key(name) in ordered for name in set(names.values())) else []


def _one_column_a_class(table: Table, strict: bool) -> pd.DataFrame | None:
    """The 0/1 columns as booleans, if they mark one class in each row."""
    yes = table.cells.apply(lambda cells: cells.str.fullmatch(_YES))
    valid = yes | table.cells.apply(lambda cells: cells.str.fullmatch(_NO))
    # A column with a stray value still counts, so that the value is named and its class does not vanish.
    flags = [column for column in table.columns if valid[column].mean() > 0.8 and yes[column].any()]
    marks = yes[flags].sum(axis="columns")
    if len(flags) < 2 or not (strict or (marks == 1).mean() > 0.9):
        return None
    wrong = marks.index[(marks != 1) | ~valid[flags].all(axis="columns")]
    if len(wrong):
        raise DermtailError(
            f"{table.path}, row {listing(wrong)}: the columns {listing(flags)} must hold one 1 and otherwise 0. "
            "Correct the rows, add a column for a class that has none, or name a label column with --label-column."
        )
    return yes[flags]


def _groups(
    sources: list[_Source], keys: list[tuple[str, ...]], group_column: str | None, by: str
) -> tuple[str, list[str] | None]:
    def known(names: Sequence[str], unit: str) -> list[str] | None:
        found: dict[tuple[str, ...], str] = {}
        for source in sources:
            for column in source.table.matching(names)[:1]:
                cells = source.table.cells[column].map(name_key)
                found |= source.values(cells.where(~cells.isin(_NO_GROUP), ""), unit)
        if found and not any(key in found for key in keys):
            raise DermtailError(f"No labelled image has a {unit} id. Write the images' ids alike in all the tables.")
        return [found.get(key, "") for key in keys] if found else None

    def require(groups: list[str] | None, column: str) -> list[str]:
        if groups is None:
            columns = listing((column for source in sources for column in source.table.columns), 30)
            raise DermtailError(
                f"No label table has values under '{column}'. The columns are: {columns}. "
                "Name the one to group by with --group-column."
            )
        return groups

    if group_column:
        unit = by if by in GROUP_COLUMNS else next((u for u in GROUP_COLUMNS if u in group_column.lower()), "group")
        return unit, require(known([group_column], unit), group_column)
    if by in GROUP_COLUMNS:
        require(known(GROUP_COLUMNS[by], by), GROUP_COLUMNS[by][0])
    patients, lesions = (known(names, unit) for unit, names in GROUP_COLUMNS.items())
    if patients is None:
        return ("lesion", lesions) if lesions else ("image", None)
    if lesions is None:
        return "patient", patients
    # Lesion numbers may start again with each patient, and a lesion's other rows may know a missing patient.
    owners: dict[str, set[str]] = defaultdict(set)
    for patient, lesion in zip(patients, lesions, strict=True):
        if patient and lesion:
            owners[lesion].add(patient)
    patients = [patient or min(owners[lesion], default="") for patient, lesion in zip(patients, lesions, strict=True)]
    pairs = [f"{patient}\0{lesion}" if lesion else "" for patient, lesion in zip(patients, lesions, strict=True)]
    if by == "lesion":
        return "lesion", pairs
    return "patient", [patient or pair for patient, pair in zip(patients, pairs, strict=True)]
