"""What label tables say of each image: its class, whether it is a cancer, and its place in their own split."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.labels.joining import NO_VALUE, Key, KeyedTable, all_columns
from dermtail.data.labels.malignant import malignancy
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
_MALIGNANCY_COLUMNS = (
    *("benign_malignant", "malignant_benign", "malignancy", "malignant", "is_malignant"),
    *("diagnosis_1", "three_partition_label"),
)
_PART = re.compile(r"(?:(train(?:ing)?)|(val(?:id|idation)?|dev)|(test(?:ing)?|holdout))(?:set|data|\d)?")


def find_classes(joined: Sequence[KeyedTable], label_column: str | None) -> tuple[dict[Key, str], list[str]]:
    """Each labelled image's class and, for one column a class, the order of the columns."""
    names: dict[Key, str] = {}
    order: list[str] = []
    for keyed in joined:
        table = keyed.table
        if column := _label_column(table, label_column):
            cells = table.cells[column]
            if not label_column and column_key(column) in ("class", "category"):
                _refuse_rival(table, cells, f"'{column}'")
        elif not label_column and (marked := _one_column_a_class(table, len(joined) == 1)) is not None:
            cells = marked.idxmax(axis="columns").astype(str)
            _refuse_rival(table, cells, f"the marks under {listing(marked.columns)}")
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


def part_number(name: str) -> int:
    """0, 1 or 2 for a name of the training, validation or test set, and -1 for any other."""
    return (found.lastindex or 0) - 1 if (found := _PART.fullmatch(column_key(name))) else -1


def find_parts(joined: Sequence[KeyedTable], keys: Sequence[Key]) -> Ints | None:
    """The tables' own split: the column ``split``, or any that holds only names such as ``train`` and ``test``."""
    found: dict[Key, str] = {}
    for keyed in joined:
        table = keyed.table
        own = [name for name in table.columns if all(part_number(cell) >= 0 for cell in table.cells[name] if cell)]
        columns = table.matching(["split"]) or [name for name in own if (table.cells[name] != "").any()]
        if len(columns) > 1:
            notes.warn(f"{table.path.name} has several splits ({listing(columns)}). Rename one 'split' to use it.")
        elif columns:
            found |= keyed.values(table.cells[columns[0]], "split")
    numbers = {name: part_number(name) for name in set(found.values())}
    if odd := sorted(name for name, number in numbers.items() if number < 0):
        notes.warn(f"The column 'split' holds {listing(odd, 5)}. That is not train, val or test, and is ignored.")
    return _per_row([numbers.get(found.get(key, ""), -1) for key in keys])


def find_malignant(joined: Sequence[KeyedTable], keys: Sequence[Key]) -> Ints | None:
    """What a column such as ``benign_malignant`` says, in words or as 1 and 0."""
    found: dict[Key, float] = {}
    for keyed in joined:
        for column in keyed.table.matching(_MALIGNANCY_COLUMNS)[:1]:
            cells = keyed.table.cells[column]
            words = {cell.lower(): said for cell in cells.unique() if (said := malignancy(cell)) is not None}
            numbers = _as_numbers(cells, {**_MARKS, "": "", **{cell: f"{said:d}" for cell, said in words.items()}})
            if numbers.dropna().isin([0, 1]).all():  # Other numbers are grades, or codes that can't be read.
                found |= dict(zip(keyed.keys, numbers.fillna(-1).tolist(), strict=True))
    return _per_row([int(found.get(key, -1)) for key in keys])


def _per_row(numbers: list[int]) -> Ints | None:
    return np.array(numbers, dtype=np.int64) if max(numbers) >= 0 else None


def _refuse_rival(table: Table, guessed: "pd.Series[str]", place: str) -> None:
    """Refuse classes that are no known diagnoses, beside a column of known ones that cuts across them."""
    if any(malignancy(name) is not None for name in guessed.unique()):
        return
    for name in table.columns:
        cells = table.cells[name]
        values = [cell for cell in cells.unique() if name_key(cell) not in NO_VALUE]
        is_diagnosis = 1 < len(values) < min(len(cells), 100) and all(malignancy(each) is not None for each in values)
        if is_diagnosis and cells.groupby(guessed.to_numpy()).nunique().max() > 1:
            raise DermtailError(
                f"{table.path}: {place} and '{name}' could each be the label. Choose a column with --label-column, "
                f"or remove '{name}'."
            )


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
