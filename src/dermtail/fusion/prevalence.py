"""The prevalence where a model is to be used."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from dermtail.data.arrays import Floats, Ints
from dermtail.data.names import among, positions
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import NamedFrame, TableInput, TablePlace, as_table
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, listing

Prevalence: TypeAlias = TableInput | Mapping[str, float]

_MOST_ROUNDS = 1000


def counted_mix(counts: Ints) -> Floats:
    """The classes' shares. One that never occurs counts as half a case, so that it can still be decided."""
    floored = np.maximum(counts, 0.5)
    return np.asarray(floored / floored.sum())


def estimate_mix(probabilities: Floats, assumed: Floats) -> Floats:
    """The likeliest prevalence of unlabelled rows, from probabilities for the mix ``assumed``.

    It is the expectation-maximisation of Saerens and others (2002).
    """
    likelihoods, mix = probabilities / assumed, assumed
    for _ in range(_MOST_ROUNDS):
        before, mix = mix, mix * ((1 / (likelihoods @ mix)) @ likelihoods) / len(likelihoods)
        if abs(mix - before).max() < 1e-6:
            break
    return mix


def load_prevalence(prevalence: Prevalence, classes: Sequence[str], encodings: Encodings = UTF8) -> Floats:
    """Shares in the order of ``classes``, from shares, percentages or counts."""
    if isinstance(prevalence, Mapping):
        source, names, values = "The prevalence", list(map(str, prevalence)), np.array(list(prevalence.values()), float)
    else:
        place = as_table(prevalence, "prevalence")
        source, (names, values) = str(place), _read(place, classes, encodings)
    found = positions(classes, names)
    if None in found or len(names) != len(classes):
        raise DermtailError(f"{source} lists {listing(names)}. It must list each of {listing(classes)} once.")
    if len(empty := np.flatnonzero(~((values > 0) & np.isfinite(values)))):
        raise DermtailError(
            f"{source} gives {names[empty[0]]} {values[empty[0]]:g}. Give every class a number above 0."
        )
    if values.max() < 1 and abs(values.sum() - 1) > 0.02:
        raise DermtailError(f"{source}: the shares add up to {values.sum():.3g}, not 1. Correct them, or give counts.")
    return values[np.array(found)] / values.sum()


def _read(path: TablePlace, classes: Sequence[str], encodings: Encodings) -> tuple[list[str], Floats]:
    """A row for each class; or a column for each, with one row."""
    table = read_table(path, encodings, typed=True)
    table = replace(table, cells=table.cells.apply(_without_percent_signs))
    may_be_thousands = not isinstance(path, NamedFrame)
    if len(table.cells) == 1 and all(among(classes, table.columns)):
        return table.columns, table.numbers(table.columns, may_be_thousands)[0]
    names, columns = table.by_class(classes)
    if len(columns) != 1 or any(among(classes, table.columns)):
        raise DermtailError(f"{path} must have the header class,prevalence and then one row for each class.")
    return names, table.numbers(columns, may_be_thousands)[:, 0]


def _without_percent_signs(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells.str.rstrip("% \xa0") if cells.str.endswith("%").all() else cells
