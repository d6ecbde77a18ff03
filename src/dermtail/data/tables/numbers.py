"""Numbers as people and programs write them in a table's cells."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from dermtail.data.arrays import Floats

_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_CHARACTERS = b"0123456789.eE+-"


class NumberError(ValueError):
    """The cell at ``position`` can't be taken as a number."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(message)
        self.position = position


def parse_numbers(cells: list[str], thousands_marks: str) -> Floats:
    """Finite numbers, with a decimal point or a decimal comma.

    A mark in ``thousands_marks`` is refused unless some cell shows that it is the decimal one.
    """
    text = "".join(cells)
    if "−" in text:
        cells = [cell.replace("−", "-") for cell in cells]
    for mark in thousands_marks:
        if mark in text and all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in cells if mark in cell):
            at = next(at for at, cell in enumerate(cells) if mark in cell)
            raise NumberError(at, f"'{cells[at]}' could be thousands or a decimal. Write it as 1000, or as 1.0.")
    if "," in text:
        cells = [cell.replace(",", ".") for cell in cells]
    # Python alone would also take 1_000 and other scripts' digits. Where there are none, it needs no second opinion.
    if not text.replace("−", "-").replace(",", ".").encode(errors="replace").translate(None, _PLAIN_CHARACTERS):
        with suppress(ValueError):
            values = np.fromiter(map(float, cells), float, len(cells))
            if np.isfinite(values).all():
                return values
    column = pd.Series(cells, dtype=str)
    finite = np.isfinite(pd.to_numeric(column, errors="coerce").to_numpy(float))
    if not finite.all():
        at = int(finite.argmin())
        raise NumberError(at, f"'{cells[at]}' is not a number. Write a plain number there.")
    return column.to_numpy(float)
