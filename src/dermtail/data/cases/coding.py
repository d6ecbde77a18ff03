"""Metadata as numbers: a value or a category's position for each field, and NaN where it is missing."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.labels.joining import NO_VALUE
from dermtail.data.labels.metadata import SEXES, kind_of, means_unknown
from dermtail.data.names import column_key, name_key
from dermtail.errors import DermtailError, listing

MOST_CATEGORIES = 100
REACH = 4.0
"""A number counts as lying at most this many standard deviations from the mean."""

_EMPTY = (NO_VALUE - {"none"}) | {"<na>", "nat", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Field:
    """``name`` is what the user asked for, and ``column`` where it was found. A number has no ``categories``."""

    name: str
    column: str
    categories: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0

    def code(self, value: object) -> float:
        """NaN for a value that is missing, is no number where one is needed, or is an unknown category."""
        kind = kind_of(self.column)
        if not self.categories:
            return _number(value, kind)
        keys = [level(category, kind) for category in self.categories]
        return keys.index(key) if (key := level(value, kind)) in keys else math.nan

    def doubt(self, value: object) -> str | None:
        """Why a value that is given is not used as it stands."""
        if not level(value, kind_of(self.column)):
            return None
        if math.isnan(number := self.code(value)):
            cause = "a category that training never saw" if self.categories else "no plain number"
            return f"is {cause}, and counts as missing"
        if not self.categories and abs(number - self.centre) > REACH * self.scale:
            return "is far outside the values in training, and counts as the nearest plausible one"
        return None


@dataclass(frozen=True)
class MetadataCoding:
    fields: tuple[Field, ...] = ()

    def __call__(self, values: Mapping[str, object]) -> Floats:
        """``[field]`` from one case's values, under the fields' names."""
        return np.array([field.code(values.get(field.name)) for field in self.fields], np.float32)

    def by_column(self, values: Mapping[str, object]) -> dict[str, list[object]]:
        """One case's values under the fields' columns, from either name of a field. Any other name is warned of."""
        names = {column_key(each): field.column for field in self.fields for each in (field.column, field.name)}
        if unknown := [str(key) for key in values if column_key(str(key)) not in names]:
            known = listing(field.name for field in self.fields) or "none"
            notes.warn(f"The model has no metadata {listing(unknown)}, so that is not used. It has: {known}.")
        return {names[column_key(str(key))]: [value] for key, value in values.items() if str(key) not in unknown}

    def code_all(self, ids: Sequence[str], by_field: Mapping[str, Sequence[object]]) -> Floats:
        """``[case, field]``, with one warning for each field and kind of doubt."""
        coded = np.empty((len(ids), len(self.fields)), np.float32)
        for at, field in enumerate(self.fields):
            cells = list(map(_text, by_field[field.name]))
            codes = {cell: field.code(cell) for cell in set(cells)}
            doubts = {cell: field.doubt(cell) for cell in codes}
            coded[:, at] = [codes[cell] for cell in cells]
            doubted: dict[str, list[int]] = defaultdict(list)
            for row, cell in enumerate(cells):
                if doubt := doubts[cell]:
                    doubted[doubt].append(row)
            for doubt, rows in doubted.items():
                values = listing(dict.fromkeys(f"'{cells[row]}'" for row in rows), 5)
                notes.warn(f"For {listing((ids[row] for row in rows), 3)}, '{field.name}' {doubt}: {values}.")
        return coded


def fit_field(name: str, column: str, cells: Sequence[object]) -> Field:
    """From the training cases' cells. A column that is mostly numbers is a number; skin tone is always a category."""
    kind = kind_of(column)
    counts = Counter(_text(cell) for cell in cells if level(cell, kind))
    if len({level(cell, kind) for cell in counts}) < 2:
        raise DermtailError(f"--metadata {name}: the training cases have fewer than two values of it. Leave it out.")
    numbers = np.repeat([_number(cell, kind) for cell in counts], list(counts.values()))
    if kind != "skin tone" and np.isfinite(numbers).mean() > 0.5:
        notes.remark(f"The metadata '{name}' is the column '{column}', as a number.", public=True)
        return Field(name, column, centre=float(np.nanmean(numbers)), scale=float(np.nanstd(numbers)) or 1.0)
    spellings = {level(cell, kind): cell for cell, _ in counts.most_common()[::-1]}
    if len(spellings) > MOST_CATEGORIES:
        raise DermtailError(
            f"--metadata {name}: {len(spellings):,} categories are more than the limit of {MOST_CATEGORIES}. "
            "Merge some, or leave it out."
        )
    notes.remark(f"The metadata '{name}' is the column '{column}', as {len(spellings)} categories.", public=True)
    return Field(name, column, tuple(spellings[key] for key in sorted(spellings)))


def level(value: object, kind: str) -> str:
    """What all the ways of writing one value share; empty for a missing one."""
    key = name_key(_text(value))
    if key in _EMPTY or means_unknown(key, math.nan, kind):
        return ""
    if _NUMBER.fullmatch(key) and not _MAYBE_THOUSANDS.fullmatch(key):
        number = float(key.replace(",", "."))
        return "" if kind in ("age", "skin tone") and number < 0 else repr(number)
    return SEXES.get(key, key) if kind == "sex" else " ".join(key.replace("_", " ").split())


def _number(value: object, kind: str) -> float:
    key = level(value, kind)
    return float(key) if _NUMBER.fullmatch(key) and "," not in key else math.nan


def _text(value: object) -> str:
    return "" if value is None else str(value).replace("−", "-")
