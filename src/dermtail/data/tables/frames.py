"""Data frames in place of tables' files."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from dermtail.errors import DermtailError
from dermtail.files import StrPath

_SHOWN = 30


@dataclass(frozen=True, eq=False)
class NamedFrame:
    """``name`` is what messages call it."""

    name: str
    frame: pd.DataFrame

    def __str__(self) -> str:
        return self.name


TablePlace: TypeAlias = Path | NamedFrame
TableInput: TypeAlias = StrPath | pd.DataFrame | pd.Series | NamedFrame
TableInputs: TypeAlias = TableInput | Sequence[TableInput]


def as_table(given: TableInput, role: str) -> TablePlace:
    """``role`` says what the table holds, such as ``labels``."""
    if isinstance(given, NamedFrame):
        return given
    if isinstance(given, pd.Series):
        given = given.to_frame(role if given.name is None else given.name)
    if isinstance(given, pd.DataFrame):
        return NamedFrame(f"the data frame of {role}", given)
    if not isinstance(given, PathLike | str):
        raise DermtailError(f"Give the {role} as a table's path or as a data frame, not as a {type(given).__name__}.")
    return Path(given)


def as_tables(given: TableInputs, role: str) -> list[TablePlace]:
    if isinstance(given, str | PathLike | pd.DataFrame | pd.Series | NamedFrame | dict):
        return [as_table(given, role)]
    tables = [as_table(each, role) for each in given]
    return [
        NamedFrame(f"data frame {number} of {role}", each.frame)
        if isinstance(each, NamedFrame) and len(tables) > 1
        else each
        for number, each in enumerate(tables, 1)
    ]


def with_index(named: NamedFrame) -> pd.DataFrame:
    """The frame with text for its columns' names, and rows numbered from 0.

    The index becomes columns, unless it is an unnamed count of the rows, or repeats a column.
    """
    frame = named.frame
    if isinstance(frame.columns, pd.MultiIndex):
        raise DermtailError(f"The columns of {named} have several levels. Give each column one name.")
    index, columns = frame.index, [str(name).strip() for name in frame.columns]
    frame = frame.set_axis(columns, axis="columns").reset_index(drop=True)
    only_counts = index.name is None and pd.api.types.is_integer_dtype(index) and set(map(str, index)) != set(columns)
    for level in () if only_counts else reversed(range(index.nlevels)):
        name = _index_name(index.names[level], level, frame)
        if name not in columns:
            frame.insert(0, name, index.get_level_values(level).to_numpy())
    return frame


def cell_text(value: object) -> str:
    """As a CSV file would hold it. pandas turns whole numbers into floats wherever a column has a gap."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return "" if pd.api.types.is_scalar(value) and pd.isna(value) else str(value).strip()


def _index_name(name: object, level: int, frame: pd.DataFrame) -> str:
    """``id`` is the last name by which images are known, so an unnamed index serves only if no column does."""
    if name is not None:
        return str(name)
    return "id" if level == 0 and "id" not in frame.columns.str.lower() else f"(column {level + 1})"


def frame_html(frame: pd.DataFrame, *sentences: str) -> str:
    """For Jupyter. A long or wide frame shows only its ends."""
    table = frame.to_html(index=False, max_rows=_SHOWN, max_cols=_SHOWN, float_format="{:.3f}".format, border=0)
    paragraphs = "".join(f"<p>{escape(text)}</p>" for text in sentences)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'
