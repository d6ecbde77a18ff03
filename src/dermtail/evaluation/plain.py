"""Results as JSON takes them."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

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
