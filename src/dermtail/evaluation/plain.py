"""Results as JSON and pandas take them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import pandas as pd

from dermtail.evaluation.intervals import Estimate


def plain(value: Any) -> Any:
    """Each figure as a number or ``None``. Its limits, or ``None``, stand under its name in ``intervals``."""
    if isinstance(value, Estimate):
        value = value.value
    if isinstance(value, float) and math.isnan(value):
        return None
    if is_dataclass(value):
        items = {field.name: getattr(value, field.name) for field in fields(value)}
        estimates = {name: each for name, each in items.items() if isinstance(each, Estimate)}
        limits = {name: None if math.isnan(each.low) else [each.low, each.high] for name, each in estimates.items()}
        return plain(items) | {"intervals": limits}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def estimates_frame(result: object) -> pd.DataFrame:
    """A row for each figure, under its path, such as ``per_class.MEL.sensitivity``."""

    def rows(value: object, *path: str) -> Iterator[tuple[str, float, float, float]]:
        if isinstance(value, Estimate):
            yield ".".join(path), value.value, value.low, value.high
        elif is_dataclass(value) or isinstance(value, dict):
            for name, item in (value if isinstance(value, dict) else vars(value)).items():
                yield from rows(item, *path, name)

    return pd.DataFrame(rows(result), columns=["figure", "value", "low", "high"]).set_index("figure")


def side_by_side(results: Mapping[str, object | None]) -> pd.DataFrame:
    """The columns have two levels: each result's name, and then ``value``, ``low`` and ``high``."""
    return pd.concat({name: estimates_frame(each) for name, each in results.items() if each}, axis="columns")
