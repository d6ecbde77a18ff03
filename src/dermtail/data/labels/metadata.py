"""What label tables say about the patients, for breaking results down."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dermtail.data.labels.joining import NO_VALUE, Key, KeyedTable, all_columns
from dermtail.data.names import column_key, name_key
from dermtail.errors import DermtailError

_FITZPATRICK = (
    *("skin_type", "fitzpatrick", "fitzpatrick_skin_type", "fitspatrick", "fitzpatrick_scale", "fitzpatrick_type"),
    *("fitzpatrick_score", "fitzpatrick_phototype", "fitzpatrick_skin_tone", "fst", "phototype", "skin_phototype"),
    *("fitzpatrick_centaur", "dermatologist_fitzpatrick_skin_type_label_1", "skin_type_fitzpatrick"),
)
_SKIN_SCALES = (
    ("skin_tone", "skin_color", "skin_colour"),
    ("skin_tone_class",),
    _FITZPATRICK,
    ("monk_skin_tone", "monk", "monk_scale", "monk_skin_tone_scale", "mst", "monk_skin_tone_label_us"),
)
SUBGROUP_COLUMNS = {
    "sex": ("sex", "gender"),
    "age": ("age", "age_approx", "age_years", "age_band"),
    "site": ("site", "localization", "anatom_site_general", "anatom_site_general_challenge", "anatom_site", "region"),
    "skin tone": tuple(name for names in _SKIN_SCALES for name in names),
}
MOST_LEVELS = 50

_AGE_BANDS = {"0 to 29": 0, "30 to 44": 30, "45 to 59": 45, "60 to 74": 60, "75 and over": 75}
_NO_LEVEL = NO_VALUE - {"none"}  # "None" is an answer, as to a question about immunosuppression.
_NOT_GIVEN = re.compile(
    r"(age |other or )?(unknown|unspecified)|missing|none (identified|selected)|nr|nd"
    r"|not (known|given|stated|reported|recorded|specified|available|assessed)"
)
_OLDEST = 130
_FITZPATRICK_CODES = (0, 7, 8, 9, 88, 98, 99, 999)
_FITZPATRICK_TYPES = ("I", "II", "III", "IV", "V", "VI")
_TONES = ("very light", "light", "medium light", "medium dark", "dark", "very dark")
SEXES = {"f": "female", "m": "male"}


class Trait(str):
    """A trait's name, as JSON has it. Its ``heading`` also names the column, where the name doesn't give the scale."""

    heading: str
    column: str


def trait_heading(name: str) -> str:
    return name.heading if isinstance(name, Trait) else name


def named_level(trait: str, level: str) -> str:
    """A skin tone's number with its name, since the scales run different ways. Any other level is as it was."""
    column = trait.column if isinstance(trait, Trait) else trait
    if kind_of(column) != "skin tone":
        return level
    scale, types = same_scale(column), _FITZPATRICK_TYPES
    number = types.index(level.upper()) + 1 if level.upper() in types else int(level) if level.isdecimal() else -1
    if scale == _FITZPATRICK and 1 <= number <= 6:
        return f"Fitzpatrick {types[number - 1]} ({_TONES[number - 1]})"
    if scale == ("skin_tone_class",) and level.isdecimal() and number <= 5:
        return f"{level} ({_TONES[5 - number]})"
    if "monk" in scale and level.isdecimal() and 1 <= number <= 10:
        return f"Monk {level} ({'light' if number <= 3 else 'medium' if number <= 6 else 'dark'})"
    return level


def kind_of(column: str) -> str:
    """``age``, ``sex``, ``site`` or ``skin tone`` for a well-known column; otherwise nothing."""
    return next((kind for kind, names in SUBGROUP_COLUMNS.items() if column_key(column) in map(column_key, names)), "")


def means_unknown(key: str, number: float, column: str) -> bool:
    """Whether a cell of a well-known column is a table's code for "not known". ``number`` is NaN for text."""
    kind = kind_of(column)
    if kind and _NOT_GIVEN.fullmatch(key.replace("_", " ")):
        return True
    if kind == "age":
        return number < 0 or number > _OLDEST
    if kind == "skin tone":  # MILK10k's darkest tone is 0, and Monk's scale runs to 10.
        return number < 0 or number >= 99 or (same_scale(column) == _FITZPATRICK and number in _FITZPATRICK_CODES)
    return False


def same_scale(column: str) -> Sequence[str]:
    """The names of a column's scale of skin tone."""
    return next(names for names in _SKIN_SCALES if column_key(column) in map(column_key, names))


def find_traits(joined: Sequence[KeyedTable], keys: Sequence[Key], asked: Sequence[str]) -> dict[str, list[str]]:
    """Each image's level of the traits ``asked`` for or, with none, of the well-known ones that the tables have."""
    traits = {}
    for name in asked or SUBGROUP_COLUMNS:
        kind = kind_of(name)
        own = _cells(joined, [name])
        if kind == "skin tone" and not (asked and own):
            found = _by_scale(joined, name)
        else:
            found = {name: own or _cells(joined, SUBGROUP_COLUMNS.get(kind, ()))}
        if asked and not any(found.values()):
            raise DermtailError(
                f"--by {name}: no table has values in such a column. Choose from: {all_columns(joined)}."
            )
        for trait, cells in found.items():
            written = [cells.get(key, "") for key in keys]
            column = trait.column if isinstance(trait, Trait) else name
            levels = _spelled(_levels(sorted(set(written)), column), Counter(written))
            if cells and len(set(levels.values())) <= MOST_LEVELS:
                traits[trait] = [levels[cell] for cell in written]
            elif asked:
                raise DermtailError(
                    f"--by {name}: the column has more than {MOST_LEVELS} values. Put them in bands first."
                )
    return traits


def _by_scale(joined: Sequence[KeyedTable], name: str) -> dict[str, dict[Key, str]]:
    """Skin tones are never merged across scales: MILK10k's runs from dark to light, and Fitzpatrick's the other way."""
    scales = [names for names in _SKIN_SCALES if _cells(joined, names)]
    found: dict[str, dict[Key, str]] = {}
    for names in scales:
        column = next(column for keyed in joined for column in keyed.table.matching(names))
        heading = name if column_key(column) == column_key(name) else f"{name} ({column})"
        trait = Trait(name if names == scales[0] else heading)
        trait.heading, trait.column = heading, column
        found[trait] = _cells(joined, names)
    return found


def _cells(joined: Sequence[KeyedTable], names: Sequence[str]) -> dict[Key, str]:
    return {
        key: cell
        for keyed in joined[::-1]
        for column in keyed.table.matching(names)[:1]
        for key, cell in zip(keyed.keys, keyed.table.cells[column].tolist(), strict=True)
        if cell
    }


def _levels(cells: list[str], column: str) -> dict[str, str]:
    """The level that each way of writing a cell stands for."""
    numbers = pd.to_numeric(pd.Series(map(name_key, cells), dtype=str).str.replace(",", "."), errors="coerce")
    levels, kind = {}, kind_of(column)
    for cell, number in zip(cells, numbers, strict=True):
        if (key := name_key(cell)) in _NO_LEVEL or means_unknown(key, number, column):
            levels[cell] = "unknown"
        elif not np.isfinite(number):
            levels[cell] = SEXES.get(key, key) if kind == "sex" else key
        elif kind == "age":
            levels[cell] = [band for band, start in _AGE_BANDS.items() if number >= start][-1]
        else:
            levels[cell] = key.removesuffix(".0").removesuffix(",0")
    return levels


def _spelled(levels: dict[str, str], counts: Counter[str]) -> dict[str, str]:
    """Each level in its commonest spelling. A band, ``unknown`` and the ``female`` of ``F`` are dermtail's words."""
    spellings: dict[str, str] = {}
    for cell in sorted(levels, key=lambda cell: -counts[cell]):
        if name_key(cell) == levels[cell] != "unknown":
            spellings.setdefault(levels[cell], cell)
    return {cell: spellings.get(level, level) for cell, level in levels.items()}
