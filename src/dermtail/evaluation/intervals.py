"""95% intervals that count lesions, not photographs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels

DRAWS = 1000
FEW = 30
"""A proportion that rests on fewer groups than this gets an exact interval."""


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval; all three are NaN where the figure is undefined.

    ``exact`` marks an interval that was worked out for a small sample instead of resampled.
    """

    value: float
    low: float
    high: float
    exact: bool = False


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


Figures = dict[str, Floats]


def resample(labels: Labels, statistics: Sequence[Callable[[Floats], Figures]]) -> list[Figures]:
    """Each statistic of ``[row, draw]`` weights, on the data and then on every draw, joined along the last axis."""
    weightings = chain([np.ones((len(labels), 1))], _resampled_weights(labels.targets, labels.groups))
    by_statistic = zip(*([statistic(weights) for statistic in statistics] for weights in weightings), strict=True)
    return [{name: np.concatenate([p[name] for p in pieces], axis=-1) for name in pieces[0]} for pieces in by_statistic]


def _resampled_weights(targets: Ints, groups: Ints, seed: int = 0) -> Iterator[Floats]:
    """``[row, draw]`` weights, a few draws at a time: how often each row's group was drawn.

    Groups are drawn within their rarest class, so that every draw keeps the rare classes.
    """
    _, groups = np.unique(groups, return_inverse=True)
    rarity = np.argsort(np.argsort(np.bincount(targets), kind="stable"))
    strata = np.full(groups.max() + 1, rarity.max())
    np.minimum.at(strata, groups, rarity[targets])
    order = np.argsort(strata, kind="stable")
    first, end = (np.searchsorted(strata[order], strata, side)[:, None] for side in ("left", "right"))
    rng = np.random.default_rng(seed)
    size = max(1, 2**20 // len(targets))
    for start in range(0, DRAWS, size):
        draws = min(size, DRAWS - start)
        drawn = order[rng.integers(first, end, (len(strata), draws))] * draws + np.arange(draws)
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(-1, draws)[groups].astype(float)


def percentile(values: Floats) -> Estimate:
    """``values[0]`` is the figure on the data, and the rest are the figures on the draws."""
    if np.isnan(values[0]):
        return UNDEFINED
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return Estimate(float(values[0]), float(min(low, values[0])), float(max(high, values[0])))


def clopper_pearson(share: float, trials: int) -> Estimate:
    hits = share * trials
    low = betaincinv(hits, trials - hits + 1, 0.025) if share > 0 else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if share < 1 else 1
    return Estimate(share, float(low), float(high), exact=True)


def proportion(values: Floats, n_groups: int) -> Estimate:
    """Resampled, or exact where resampling is too narrow: with few groups, and at 0 or 1."""
    if np.isnan(values[0]) or (n_groups >= FEW and 0 < values[0] < 1):
        return percentile(values)
    return clopper_pearson(float(values[0]), n_groups)


def area(values: Floats, positives: int, negatives: int) -> Estimate:
    """An AUROC from so many groups of each kind: resampled or, where that is too narrow, Newcombe's score interval."""
    value = float(values[0])
    if np.isnan(value) or (min(positives, negatives) >= FEW and 0 < value < 1):
        return percentile(values)

    def lower_limit(found: float) -> float:
        def excess(true: float) -> float:
            shape = 1 + ((positives + negatives) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
            return found - true - 1.959964 * np.sqrt(true * (1 - true) * shape / (positives * negatives))

        return float(brentq(excess, 0, min(found, 1 - 1e-12))) if found > 0 else 0.0

    return Estimate(value, lower_limit(value), 1 - lower_limit(1 - value), exact=True)


def mean_of(parts: Sequence[Estimate], values: Floats) -> Estimate:
    """The mean of the defined ``parts``, whose draws are the rows of ``values``.

    If a part's interval is exact, the parts' distances to their limits are added in quadrature, as in the method of
    variance estimates recovery. Resampling would take a class of eight lesions, all found, for certain.
    """
    defined = [at for at, part in enumerate(parts) if not np.isnan(part.value)]
    if not defined:
        return UNDEFINED
    if not any(parts[at].exact for at in defined):
        return percentile(values[defined].mean(axis=0))
    value, low, high = np.array([(parts[at].value, parts[at].low, parts[at].high) for at in defined]).T
    below, above = (float(np.linalg.norm(value - limit)) / len(value) for limit in (low, high))
    return Estimate(float(value.mean()), float(value.mean()) - below, float(value.mean()) + above, exact=True)
