"""Which columns of another tool's table are the classes' probabilities, and which class each is."""

from collections.abc import Sequence
from itertools import product, takewhile

import numpy as np
import pandas as pd

from dermtail.data.arrays import Floats
from dermtail.data.labels.malignant import is_malignant_name
from dermtail.data.names import among, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError

_PLAIN_WORDS = {"target", "p", "prob", "proba", "probability", "score", "pred", "prediction", "risk", "y", "malignant"}


def sum_tolerance(n_classes: int) -> float:
    """How far from 1 a row may add up: what rounding to two decimals can do to it."""
    return min(0.005 * n_classes + 1e-6, 0.5)


def probability_columns(table: Table, numeric: list[str], known: Sequence[str]) -> list[str] | None:
    """Those of the ``numeric`` columns that add up to 1, or the only one that can be a probability; else ``None``.

    A column that names a ``known`` class, or that mostly holds fractions, is not dropped for a bad cell.
    """
    values = table.cells[numeric].apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
    is_named = pd.Series(among(numeric, known), numeric)
    is_valid = ((values >= 0) & (values <= 1 + 1e-6)).all()
    has_fractions = ((values > 0) & (values < 1)).mean() > 0.5
    if (~is_valid & (is_named | (has_fractions & values.isna().any()))).any():
        return None
    is_flag = values.isin([0, 1]).all() & (values == 1).any()
    valid, fractions = values.loc[:, is_valid], values.loc[:, is_valid & ~is_flag]
    # A score such as the confidence is also between 0 and 1. The weights that make every row 1 leave it out.
    weights = np.linalg.lstsq(fractions.to_numpy(float), np.ones(len(values)))[0]
    for choice in (valid, fractions, values.loc[:, is_named], fractions.loc[:, weights > 0.5]):
        keeps_the_named = set(is_named.index[is_named]) <= set(choice.columns)
        if choice.shape[1] > 1 and keeps_the_named and _adds_up(choice.to_numpy(float)):
            return list(choice.columns)
    lone = valid if len(numeric) == 1 else fractions  # Beside other numbers, a column of 0 and 1 may be the truth.
    return list(lone.columns) if lone.shape[1] == 1 and is_named.sum() <= 1 else None


def class_names(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """The columns' names; without the start and the end that they share, if that alone makes them the known classes."""
    if any(among(columns, known)):
        return list(columns)
    start, end = _shared_start(columns), _shared_start([name[::-1] for name in columns])
    cuts = (
        [name[first : len(name) - last].strip() for name in columns]
        for first, last in product(range(start + 1), range(end + 1))
    )
    best = max(cuts, key=lambda names: sum(among(names, known)))
    return best if sum(among(best, known)) > 1 and len(set(map(name_key, best))) == len(best) else list(columns)


def positive_class(column: str, classes: Sequence[str], source: object) -> int:
    """Which of two ``classes`` a lone column is the probability of: the one that it names, or 1, or the cancer."""
    words = name_key(column).replace("_", " ").replace("(", " ").replace(")", " ").split()
    is_plain = set(words) <= _PLAIN_WORDS
    if not {"no", "non", "not"} & set(words):
        for is_meant in (
            among(classes, [column]),
            among(classes, words),
            among(classes, ["1", "1.0", "true", "yes", "positive"] if is_plain or is_malignant_name(column) else []),
            [is_malignant_name(name) and is_plain for name in classes],
        ):
            if sum(is_meant) == 1:
                return is_meant.index(True)
    raise DermtailError(
        f"{source} has one column of probabilities, '{column}', which could be those of {' or of '.join(classes)}. "
        "Name it after its class."
    )


def _shared_start(names: Sequence[str]) -> int:
    return len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))))


def _adds_up(values: Floats) -> bool:
    return bool((abs(values.sum(axis=1) - 1) <= sum_tolerance(values.shape[1])).all())
