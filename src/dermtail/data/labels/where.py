"""``--where``: keeping the rows of label tables that match."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.labels.joining import Key, KeyedTable
from dermtail.data.names import as_names, column_key, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, listing

Where = str | Sequence[str] | Mapping[str, object]
"""Texts ``COLUMN=VALUE`` and ``COLUMN!=VALUE``, or each column's value or list of values."""

_WRITTEN = re.compile(r"(?P<column>[^=]*?)(?P<sign>!=|==?)(?P<value>.*)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0")


@dataclass(frozen=True)
class Condition:
    """A row matches if its cell is one of the ``values`` or, when ``negated``, none of them."""

    column: str
    values: tuple[str, ...]
    negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{' or '.join(self.values)}"

    def holds(self, cell: str) -> bool:
        return (_value_key(cell) in map(_value_key, self.values)) != self.negated


def parse_where(where: Where) -> tuple[Condition, ...]:
    """The values that are given for one column are alternatives."""
    conditions: dict[tuple[str, bool], Condition] = {}
    for column, negated, value in _terms(where):
        earlier = conditions.get((column_key(column), negated), Condition(column, (), negated))
        conditions[column_key(column), negated] = replace(earlier, values=(*earlier.values, value))
    return tuple(conditions.values())


def matching_rows(table: Table, conditions: Sequence[Condition]) -> Bools:
    """A condition on a column that the table lacks holds for every row."""
    rows = np.ones(len(table.cells), dtype=bool)
    for condition in conditions:
        for column in table.matching([condition.column])[:1]:
            rows = (
                rows & table.cells[column].isin(list(filter(condition.holds, table.cells[column].unique()))).to_numpy()
            )
    return rows


def keep_matching(joined: Sequence[KeyedTable], conditions: Sequence[Condition]) -> tuple[list[KeyedTable], list[str]]:
    """The tables with only the images that meet every condition, and the ids of the other images."""
    if not conditions:
        return list(joined), []
    ids = {key: image for keyed in joined[::-1] for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    matches = [matching_rows(keyed.table, conditions) for keyed in joined]
    kept = set(ids)
    for condition in conditions:
        listed, matched = set[Key](), set[Key]()
        for keyed, rows in zip(joined, matches, strict=True):
            if keyed.table.matching([condition.column]):
                listed.update(keyed.keys)
                matched.update(keyed.keys[row] for row in np.flatnonzero(rows).tolist())
        if condition.holds(""):  # An image that no table with this column lists has an empty cell.
            matched |= ids.keys() - listed
        kept &= matched
    described = " and ".join(map(str, conditions))
    if not kept:
        raise DermtailError(f"No image has {described}. Leave out a condition of --where.")
    notes.remark(f"{len(kept):,} of {len(ids):,} images have {described}. The others are left out, as asked.")
    own = [
        rows & np.array([key in kept for key in each.keys], bool) for each, rows in zip(joined, matches, strict=True)
    ]
    narrowed = [keyed.take(np.flatnonzero(rows)) for keyed, rows in zip(joined, own, strict=True) if rows.any()]
    return narrowed, [image for key, image in ids.items() if key not in kept]


def _terms(where: Where) -> list[tuple[str, bool, str]]:
    """Each column, whether it is negated, and one value."""
    terms = []
    if isinstance(where, Mapping):
        for column, given in where.items():
            values = list(given) if isinstance(given, list | tuple | set) else [given]
            if not values:
                raise DermtailError(f"--where gives the column '{column}' no value. Give at least one.")
            terms += [(column.strip(), False, str(value).strip()) for value in values]
        return terms
    for text in as_names(where):
        found = _WRITTEN.fullmatch(text)
        if not found or not column_key(found["column"]) or found["column"].endswith(("<", ">")):
            raise DermtailError(f"--where {text}: write it as COLUMN=VALUE or COLUMN!=VALUE, such as sex=female.")
        terms.append((found["column"].strip(), found["sign"] == "!=", found["value"].strip()))
    return terms


def _value_key(cell: str) -> str:
    """Whatever its case and spacing. ``80.0`` is ``80``, as tables from pandas have it; ``007`` is not ``7``."""
    key = name_key(cell)
    whole = _WHOLE_NUMBER.fullmatch(key)
    return whole[1] if whole else key


def check_conditions(conditions: Sequence[Condition], tables: Sequence[Table]) -> None:
    """Refuse a column or a value that no table has, which would otherwise keep or drop rows unnoticed."""
    for condition in conditions:
        columns = [table.cells[name] for table in tables for name in table.matching([condition.column])[:1]]
        if not columns:
            choices = listing(dict.fromkeys(name for table in tables for name in table.columns), 30)
            raise DermtailError(f"--where {condition}: no table has that column. Choose from: {choices}.")
        known = {_value_key(cell): cell for cells in columns for cell in cells.unique() if cell}
        if absent := [value for value in condition.values if value and _value_key(value) not in known]:
            choices, hint = listing(sorted(known.values()), 20), " Repeat --where for each value." * ("," in absent[0])
            raise DermtailError(f"--where {condition}: no row has '{absent[0]}'. Choose from: {choices}.{hint}")
