"""Figures as people read them, in the report and on the terminal."""

import math
from collections.abc import Mapping

import numpy as np

from dermtail.evaluation.intervals import FEW, Estimate

NOT_ADJUSTED = (
    "The intervals are not adjusted for multiple comparisons: between equally good models, up to one in twenty "
    "excludes zero by chance."
)


def digits(value: float, count: int = 3) -> str:
    """To so many significant digits, and never with an exponent."""
    return np.format_float_positional(round(value, 10) + 0.0, count, fractional=False, trim="-")


def number(value: float) -> str:
    """A cost: whole above 100, and otherwise to three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else digits(value)


def percent(share: float, count: int = 3) -> str:
    """Only all and none read as 100% and 0%."""
    text = digits(100 * share, count)
    if 0 < share < 1e-5:
        return "under 0.001%"
    if text == "100" and share < 1:
        return f"over {digits(100 - 10 ** (2 - count), count)}%"
    return f"{text}%"


def chance(share: float) -> str:
    """One case's probability."""
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{100 * share:.1f}%"


def figure(value: float, cost: bool = False, signed: bool = False) -> str:
    if math.isnan(value):
        return "undefined"
    text = number(value) if cost else f"{round(value, 3) + 0.0:.3f}"
    return f"+{text}" if signed and value > 0 else text


def interval(estimate: Estimate, cost: bool = False, signed: bool = False) -> str:
    """``low to high``; empty for a figure that has no interval."""
    if any(map(math.isnan, (estimate.value, estimate.low, estimate.high))):
        return ""
    low, high = estimate.low, estimate.high
    if cost and abs(low) < 1e-4 * abs(high):  # Beside the other limit, its digits would be noise.
        low = 0.0
    return f"{figure(low, cost, signed)} to {figure(high, cost, signed)}"


def plural(noun: str) -> str:
    """The heading of a column that counts them."""
    return f"{noun.capitalize()}s"


def intervals_sentence(unit: str) -> str:
    return f"Intervals are 95%, and count each {unit} once. A figure that has no sound interval is printed without one."


def too_small_sentence(unit: str) -> str:
    return f"* Too small to judge: fewer than {FEW} {unit}s."


def floors_sentence(floors: Mapping[str, float]) -> str:
    levels = ", ".join(f"{percent(level, 6)} for {name}" for name, level in floors.items())
    return f"The decisions come from a sensitivity floor (--min-sensitivity) of {levels}, not from the costs alone."
