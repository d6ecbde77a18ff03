"""Figures as people read them, in the report and on the terminal."""

import math

from dermtail.evaluation.intervals import Estimate


def number(value: float) -> str:
    """A cost: whole above 100, and otherwise to three digits."""
    return f"{value + 0.0:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def figure(value: float, cost: bool = False) -> str:
    if math.isnan(value):
        return "undefined"
    return number(value) if cost else f"{value:.3f}"


def interval(estimate: Estimate, cost: bool = False) -> str:
    """``low to high``, with a dagger where the interval is exact."""
    if math.isnan(estimate.value):
        return ""
    return f"{figure(estimate.low, cost)} to {figure(estimate.high, cost)}{'†' * estimate.exact}"
