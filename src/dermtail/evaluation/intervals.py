"""A figure with its 95% limits, and the two distributions that the limits are read from."""

import math
from dataclasses import dataclass

from scipy.special import betaincinv, stdtrit

TAIL = 0.025
FEW = 30
"""A subgroup of fewer groups than this is marked as too small to judge."""


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval.

    Attributes:
        value: The figure, or NaN where it is undefined.
        low: The lower limit, or NaN where the figure has no sound interval.
        high: The upper limit, likewise.
        exact: Whether it is the exact binomial interval, which a share has when each of its groups is one image.
    """

    value: float
    low: float
    high: float
    exact: bool = False


UNDEFINED = Estimate(math.nan, math.nan, math.nan)


def without_interval(value: float) -> Estimate:
    return Estimate(value, math.nan, math.nan)


def beta_limit(mean: float, variance: float) -> float:
    """The lower limit of the beta distribution with this mean and variance."""
    if mean <= 1e-12 or variance >= mean * (1 - mean):
        return 0.0
    size = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * size, (1 - mean) * size, TAIL))


def student_reach(variance: float, freedom: float) -> float:
    """The half width of Student's interval."""
    return float(stdtrit(freedom, 1 - TAIL)) * math.sqrt(variance)


def independent_difference(own: Estimate, baseline: Estimate) -> Estimate:
    """``own − baseline``, with the distances to the limits added in quadrature. Too wide if the two rise together."""
    gap = own.value - baseline.value
    below = math.hypot(own.value - own.low, baseline.high - baseline.value)
    above = math.hypot(own.high - own.value, baseline.value - baseline.low)
    return Estimate(gap, gap - below, gap + above)
