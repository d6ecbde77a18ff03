"""Lining label tables up by image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.names import IdIndex, id_keys, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, counted, listing

GROUP_COLUMNS = {
    unit: (f"{unit}_id", unit, f"{unit}_no", f"{unit}_nr", f"{unit}_number") for unit in ("patient", "lesion")
}

# What statistics packages write in an empty cell. Taken as a name, it would tie strangers into one patient.
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "unk", "-", "?"}

Key = tuple[str, ...]


@dataclass(frozen=True)
class KeyedTable:
    """A table, and the name and key of the image in each of its rows."""

    table: Table
    ids: list[str]
    keys: list[Key]

    def take(self, rows: Ints) -> "KeyedTable":
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        return KeyedTable(table, [self.ids[row] for row in rows], [self.keys[row] for row in rows])

    def values(self, cells: "pd.Series[str]", what: str) -> dict[Key, str]:
        """One value an image; rows that repeat an image must agree."""
        first: dict[Key, str] = {}
        written = cells.tolist()
        for at, (key, value) in enumerate(zip(self.keys, written, strict=True)):
            earlier = first.setdefault(key, value) if value else ""
            if earlier != value and name_key(earlier) != name_key(value):
                start = list(zip(self.keys, written, strict=True)).index((key, earlier))
                raise DermtailError(
                    f"{self.table.path}, rows {cells.index[start]} and {cells.index[at]}: '{self.ids[at]}' has the "
                    f"{what} '{earlier}' and the {what} '{value}'. Correct or remove one of the rows."
                )
        return first


def line_up(tables: Sequence[Table], id_column: str | None, group_column: str | None) -> list[KeyedTable]:
    """Tables of images first; then any table of lesions, with each row repeated for its lesion's images."""
    if id_column and not any(table.id_column(id_column) for table in tables):
        tables[0].column(id_column)
    columns = [table.id_column(id_column) or table.id_column() for table in tables]
    joined: list[KeyedTable] = []
    for table, column in zip(tables, columns, strict=True):
        if column:
            joined.append(_of_images(table, column, joined))
    others = [table for table, column in zip(tables, columns, strict=True) if not column]
    return joined + [_of_lesions(table, joined, group_column) for table in others]


def all_columns(joined: Sequence[KeyedTable]) -> str:
    return listing(dict.fromkeys(column for keyed in joined for column in keyed.table.columns), 30)


def group_names(cells: "pd.Series[str]") -> "pd.Series[str]":
    names = cells.map({cell: name_key(cell) for cell in cells.unique()})
    return names.where(~names.isin(NO_VALUE), "")


def _of_images(table: Table, column: str, earlier: list[KeyedTable]) -> KeyedTable:
    """An image that an earlier table has keeps its key from there, however this table writes its id."""
    ids = table.filled(column)
    if not earlier:
        return KeyedTable(table, ids, id_keys(ids))
    known = {key: image for keyed in earlier for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    keys, index = list(known), IdIndex(list(known.values()), listing(keyed.table.path for keyed in earlier))
    return KeyedTable(
        table,
        ids,
        [own if at is None else keys[at] for own, at in zip(id_keys(ids), map(index.find, ids), strict=True)],
    )


def _of_lesions(table: Table, joined: list[KeyedTable], group_column: str | None) -> KeyedTable:
    kinds = [*GROUP_COLUMNS.values(), *([(group_column,)] if group_column else [])]
    for keyed in joined:
        if not (shared := [names for names in kinds if table.matching(names) and keyed.table.matching(names)]):
            continue
        images, lesions = (
            pd.DataFrame({at: group_names(each.cells[each.matching(names)[0]]) for at, names in enumerate(shared)})
            .assign(row=range(len(each.cells)))
            .loc[lambda frame: (frame != "").all(axis="columns")]
            for each in (keyed.table, table)
        )
        pairs = images.merge(lesions, on=list(range(len(shared))), suffixes=("_image", "_lesion"))
        if pairs.empty:
            raise DermtailError(f"{table.path} and {keyed.table.path} share no lesion. Write the ids alike in both.")
        if unused := len(table.cells) - pairs.row_lesion.nunique():
            subject = counted(unused, f"row of {table.path.name} has", f"rows of {table.path.name} have")
            notes.warn(f"{subject} no image in {keyed.table.path.name}.")
        rows = pairs.row_image.tolist()
        repeated = replace(table, cells=table.cells.iloc[pairs.row_lesion.to_numpy()])
        return KeyedTable(repeated, [keyed.ids[row] for row in rows], [keyed.keys[row] for row in rows])
    raise DermtailError(
        f"{table.path}: no column names the images. Its columns are: {listing(table.columns, 30)}. Name the right "
        "one with --id-column or, if its rows are lesions, also give the table that lists each lesion's images."
    )
