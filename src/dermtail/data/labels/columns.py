"""Finding the classes in label tables: a label column, or one column a class."""

from collections.abc import Mapping, Sequence

import pandas as pd

from dermtail import notes
from dermtail.data.labels.joining import Key, KeyedTable, all_columns
from dermtail.data.names import column_key, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, listing

LABEL_COLUMNS = (
    *("label", "dx", "diagnosis", "diagnostic", "class", "target", "category", "benign_malignant"),
    *(f"diagnosis_{level}" for level in range(1, 6)),
)

_WORDS = {"true": "1", "false": "0", "": "0"}
_MARKS = (
    _WORDS | dict.fromkeys(("x", "×", "✓", "✔", "✗", "✘", "yes", "y"), "1") | dict.fromkeys(("no", "n", "-", "–"), "0")
)
_ISIC_2017 = ("melanoma", "seborrheic_keratosis")
_ISIC_2020 = ("diagnosis", "target", "benign_malignant")


def find_classes(joined: Sequence[KeyedTable], label_column: str | None) -> tuple[dict[Key, str], list[str]]:
    """Each labelled image's class and, for one column a class, the order of the columns."""
    names: dict[Key, str] = {}
    order: list[str] = []
    for keyed in joined:
        table = keyed.table
        if column := _label_column(table, label_column):
            cells = table.cells[column]
        elif not label_column and (marked := _one_column_a_class(table, len(joined) == 1)) is not None:
            cells = marked.idxmax(axis="columns").astype(str)
            order += [column for column in marked.columns if name_key(column) not in map(name_key, order)]
        else:
            continue
        if len(empty := cells.index[cells == ""].unique()):
            notes.warn(f"{table.path.name}, row {listing(empty)}: the label is empty.")
        for key, name in keyed.values(cells, "label").items():
            earlier = names.setdefault(key, name)
            if earlier != name and name_key(earlier) != name_key(name):
                raise DermtailError(
                    f"{table.path}, row {cells.index[keyed.keys.index(key)]}, labels '{'/'.join(key)}' as '{name}', "
                    f"and an earlier table as '{earlier}'. Correct one, or choose a column with --label-column."
                )
    if not names:
        raise DermtailError(
            f"Found no labels in {listing(keyed.table.path for keyed in joined)}"
            f"{f' under the name {label_column!r}' if label_column else ''}. The columns are: {all_columns(joined)}. "
            "Name the right one with --label-column."
        )
    ordered = set(map(name_key, order))
    return names, order if all(name_key(name) in ordered for name in set(names.values())) else []


def _label_column(table: Table, asked: str | None) -> str | None:
    found = table.matching([asked] if asked else LABEL_COLUMNS)
    if not found:
        return None
    text = f"Labels come from the column '{found[-1]}' of {table.path.name}."
    if _is_isic_2020(table, found):
        text += f" '{found[1]}' says the same, and '{found[0]}' is mostly unknown; --label-column takes another."
    elif len(found) > 1:
        columns = {name: table.cells[name].map(name_key) for name in found}
        sizes = (
            f"{name} has {cells[cells != ''].nunique():,} classes and {(cells == '').sum():,} empty rows"
            for name, cells in columns.items()
        )
        raise DermtailError(
            f"{table.path}: {listing(found)} could each be the label ({'; '.join(sizes)}). Choose with --label-column."
        )
    notes.remark(text)
    return found[-1]


def _is_isic_2020(table: Table, found: list[str]) -> bool:
    """A diagnosis that is mostly unknown, and two columns that agree on what is malignant."""
    if list(map(column_key, found)) != list(map(column_key, _ISIC_2020)):
        return False
    diagnosis, target, kind = (table.cells[name].map(name_key) for name in found)
    return bool(
        diagnosis.isin(["unknown", ""]).mean() > 0.5 and ((_as_numbers(target) == 1) == (kind == "malignant")).all()
    )


def _one_column_a_class(table: Table, strict: bool) -> pd.DataFrame | None:
    """The columns of 0 and 1 as booleans, if they mark one class in each row; or else those of X and blank."""
    found = _marked_columns(table, strict, _WORDS)
    if found is None and (found := _marked_columns(table, strict, _MARKS)) is not None:
        notes.remark(f"In {table.path.name}, a mark such as X or yes gives the class: {listing(found.columns)}.")
    return found


def _marked_columns(table: Table, strict: bool, words: Mapping[str, str]) -> pd.DataFrame | None:
    numbers = table.cells.apply(_as_numbers, words=words)
    yes, valid = numbers == 1, numbers.isin([0, 1])
    # A column with a stray value still counts, so that the value is named and its class does not vanish.
    strays = (~valid).sum()
    few = (strays < 0.2 * len(valid)) | ((strays == 1) & (len(valid) > 2))
    flags = [column for column in table.columns if few[column] and yes[column].any()]
    if len(pair := table.matching(_ISIC_2017)) == 2 and set(flags) <= set(pair):
        notes.remark(f"{table.path.name} has the columns of ISIC 2017, so a row of zeros is a nevus.")
        flags, written = [*pair, "nevus"], (table.cells[pair] != "").any(axis="columns")
        yes, valid = yes.assign(nevus=~yes[pair].any(axis="columns") & written), valid.assign(nevus=True)
    marks = yes[flags].sum(axis="columns")
    if len(flags) < 2 or not (strict or (marks == 1).mean() > 0.9):
        return None
    wrong = marks.index[(marks != 1) | ~valid[flags].all(axis="columns")].unique()
    if len(wrong):
        wanted = "one 1 and otherwise 0" if words is _WORDS else "one mark in each row"
        raise DermtailError(
            f"{table.path}, row {listing(wrong)}: the columns {listing(flags)} must hold {wanted}. "
            "Correct the rows, add a column for a class that has none, or name a label column with --label-column."
        )
    return yes[flags]


def _as_numbers(cells: "pd.Series[str]", words: Mapping[str, str] = _WORDS) -> "pd.Series[float]":
    """NaN for a cell that is no number, truth value or blank."""
    codes, values = pd.factorize(cells)
    plain = pd.Series(values, dtype=str).str.lower().replace(dict(words)).str.replace(",", ".")
    return pd.Series(pd.to_numeric(plain, errors="coerce").to_numpy(float)[codes], cells.index)
