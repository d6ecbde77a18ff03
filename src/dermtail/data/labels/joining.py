"""Lining label tables up by image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.names import IMAGE_SUFFIXES, IdIndex, column_key, id_key, id_keys, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, counted, listing

_ID_ENDINGS = ("_id", "", "_no", "_nr", "_number", "_code")
GROUP_COLUMNS = {
    "patient": (
        *(name + end for name in ("patient", "subject", "participant", "person") for end in _ID_ENDINGS),
        "mrn",
    ),
    "lesion": tuple(f"lesion{end}" for end in _ID_ENDINGS[:-1]),
}

# What statistics packages write in an empty cell. Taken as a name, it would tie strangers into one patient.
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "unk", "-", "?"}

_BETWEEN_FILES = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\s*[;,|\s]\s*", re.IGNORECASE)
_NO_PHOTOGRAPH = re.compile(r"mask|seg|thumb|url|link|orig|source|annot|label")

Key = tuple[str, ...]


@dataclass(frozen=True)
class KeyedTable:
    """A table, and the name and key of the image in each of its rows. ``column`` is the one that it is joined on."""

    table: Table
    column: str
    ids: list[str]
    keys: list[Key]
    of_lesions: bool = False

    def take(self, rows: Ints) -> "KeyedTable":
        table = replace(self.table, cells=self.table.cells.iloc[rows])
        return replace(self, table=table, ids=[self.ids[row] for row in rows], keys=[self.keys[row] for row in rows])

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
    joined: list[KeyedTable] = []
    others = []
    for table in tables:
        if columns := _image_columns(table, id_column):
            joined.append(_of_images(table, columns, joined))
        else:
            others.append(table)
    return joined + [_of_lesions(table, joined, group_column) for table in others]


def _images_in(cell: str) -> list[str]:
    """A cell may list several files."""
    return list(filter(None, _BETWEEN_FILES.sub("\\1\0", cell).split("\0"))) if "." in cell else [cell] * bool(cell)


def all_columns(joined: Sequence[KeyedTable]) -> str:
    return listing(dict.fromkeys(column for keyed in joined for column in keyed.table.columns), 30)


def group_names(cells: "pd.Series[str]") -> "pd.Series[str]":
    names = cells.map({cell: name_key(cell) for cell in cells.unique()})
    return names.where(~names.isin(NO_VALUE), "")


def _image_columns(table: Table, asked: str | None) -> list[str]:
    """The column of ids with its numbered fellows, such as ``image_2``; or else those that hold files' names."""
    if asked and (named := table.id_column(asked)):
        return [named]
    column, files = table.id_column(), []
    for name in table.columns:
        cells = (cell for cell in table.cells[name] if cell and name_key(cell) not in NO_VALUE)
        if next(cells, "").lower().endswith(IMAGE_SUFFIXES) and not _NO_PHOTOGRAPH.search(name.lower()):
            files.append(name)
    stem = re.escape(column_key(column)) if column else "(image|img|photo)"
    numbered = [name for name in table.columns if re.fullmatch(rf"{stem}\d(id|path|name|file)?", column_key(name))]
    if column is None:
        return numbered or files
    ids = table.cells[column]
    if column_key(column) == "id" or ids.str.isdigit().all():  # Such ids may only count the rows.
        for name in files:
            if [id_key(cell)[-1] for cell in table.cells[name]] != [id_key(cell)[-1] for cell in ids]:
                raise DermtailError(
                    f"{table.path}: '{column}' and '{name}' could each name the images. Choose with --id-column, "
                    "or remove the other."
                )
    return [column, *numbered]


def _of_images(table: Table, columns: list[str], earlier: list[KeyedTable]) -> KeyedTable:
    """A row is repeated for each of its images. An image that an earlier table has keeps its key from there."""
    named = [_images_in(cell) for cell in table.names(columns[0]).tolist()]
    for column in columns[1:]:
        for own, cell in zip(named, table.names(column).tolist(), strict=True):
            stems = [id_key(image)[-1] for image in own]
            own += [
                each for each in _images_in(cell) if name_key(each) not in NO_VALUE and id_key(each)[-1] not in stems
            ]
    if not all(named):
        replace(table, cells=table.cells[[not own for own in named]]).filled(columns[0])
    ids = [image for own in named for image in own]
    keys = id_keys(ids)
    if earlier:
        known = {key: image for keyed in earlier for key, image in zip(keyed.keys, keyed.ids, strict=True)}
        theirs, index = list(known), IdIndex(list(known.values()), listing(keyed.table.path for keyed in earlier))
        keys = [own if at is None else theirs[at] for own, at in zip(keys, map(index.find, ids), strict=True)]
    cells = table.cells.loc[table.cells.index.repeat(list(map(len, named)))]
    return KeyedTable(replace(table, cells=cells), columns[0], ids, keys)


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
        repeated = replace(table, cells=table.cells.iloc[pairs.row_lesion.to_numpy()])
        own = keyed.take(pairs.row_image.to_numpy())
        return KeyedTable(repeated, table.matching(shared[0])[0], own.ids, own.keys, of_lesions=True)
    raise DermtailError(
        f"{table.path}: no column names the images. Its columns are: {listing(table.columns, 30)}. Name the right "
        "one with --id-column or, if its rows are lesions, also give the table that lists each lesion's images."
    )
