"""Ways of pooling the members' probabilities. ``members`` is always ``[row, member, class]``."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from dermtail.data.arrays import Floats, Ints
from dermtail.fusion.calibration import FLOOR, fit_softmax, floored_log, normalised, softmax
from dermtail.fusion.costs import as_rows

_CHUNK_VALUES = 2**17  # Small enough to stay in the processor's cache through every step of a rule.
_VALUES_THAT_REPAY_THREADS = 2**24
_LARGEST_SUBSET = 16
_SHORT_AXIS = 32


@dataclass(frozen=True)
class Pooling:
    """A fitted way of pooling, with one weight a member.

    ``active`` is CS-AF's rule, and its weights are the objective ones. ``corrections[member][class]`` multiplies a
    member's probabilities before a ``mean``.
    """

    kind: Literal["vote", "mean", "geometric", "active"]
    weights: tuple[float, ...]
    corrections: tuple[tuple[float, ...], ...] | None = None

    @property
    def shares(self) -> tuple[float, ...]:
        """The weights as shares of their sum."""
        return tuple(weight / (sum(self.weights) or 1) for weight in self.weights)

    def __call__(self, members: Floats, precision: DTypeLike = float) -> Floats:
        """``[row, class]``, each row summing to 1. A memory-mapped input is read a piece at a time."""
        n, _, m = members.shape
        dtype = np.result_type(members.dtype, np.float32)
        weights = np.array(self.weights, dtype)
        corrections = None if self.corrections is None else np.array(self.corrections, dtype)
        pooled = np.empty((n, m), precision)

        def fill(pieces: list[slice]) -> None:
            for rows in pieces:
                scores = self._pool(np.asarray(members[rows]), weights, corrections)
                pooled[rows] = normalised(scores.astype(precision, copy=False))

        pieces = list(row_slices(members))
        if members.size < _VALUES_THAT_REPAY_THREADS:
            fill(pieces)
        else:
            threads = min(os.cpu_count() or 1, 8)
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(fill, (pieces[at::threads] for at in range(threads))))
        return pooled

    def _pool(self, members: Floats, weights: Floats, corrections: Floats | None) -> Floats:
        if self.kind == "vote":
            n, _, m = members.shape
            ballots = members.argmax(axis=2) + m * np.arange(n)[:, None]
            return np.bincount(ballots.ravel(), minlength=n * m).reshape(n, m).astype(float)
        if self.kind == "geometric":
            return softmax(weights @ floored_log(members))
        if self.kind == "active":
            return np.asarray((((weights + subjective_weights(members)) / 2)[:, None] @ members)[:, 0])
        if corrections is not None:
            members = np.maximum(members, FLOOR)
            members *= corrections
            shares = weights / (members @ np.ones(members.shape[2], members.dtype))
            return np.asarray((shares[:, None] @ members)[:, 0])
        return weights @ members


def row_slices(members: Floats) -> Iterator[slice]:
    size = max(1, _CHUNK_VALUES // (members.shape[1] * members.shape[2]))
    return (slice(start, start + size) for start in range(0, len(members), size))


def top_probability(members: Floats) -> Floats:
    """``[row, member]``."""
    if members.shape[2] > _SHORT_AXIS:
        return np.asarray(members.max(axis=2))
    # This is several times as fast as ``max`` along a short last axis.
    return np.asarray(reduce(np.maximum, np.moveaxis(members, 2, 0)))


def subjective_weights(members: Floats) -> Floats:
    """CS-AF's ``S_k(x)``: each member's top probability, scaled to [0, 1] over the members; 1 where all are equal."""
    top = top_probability(members)
    lowest = top.min(axis=1, keepdims=True)
    spread = top.max(axis=1, keepdims=True) - lowest
    return np.asarray(np.divide(top - lowest, spread, out=np.ones_like(top), where=spread > 0))


def objective_scores(members: Floats, targets: Ints, cost: Floats | None) -> Floats:
    """CS-AF's ``O_k`` before its division by the largest: trace over sum of (row-normalised confusion ⊙ cost)."""
    m = members.shape[2]
    confusion = np.stack([np.bincount(targets * m + calls, minlength=m * m) for calls in members.argmax(axis=2).T])
    rates = confusion.reshape(-1, m, m) / np.maximum(np.bincount(targets, minlength=m), 1)[:, None]
    priced = rates if cost is None else rates * cost
    return np.asarray(np.trace(priced, axis1=1, axis2=2) / priced.sum(axis=(1, 2)))


def vote(members: Floats, targets: Ints) -> Pooling:
    return Pooling("vote", (1.0,) * members.shape[1])


def average(members: Floats, targets: Ints) -> Pooling:
    return Pooling("mean", (1.0,) * members.shape[1])


def active(members: Floats, targets: Ints, cost: Floats | None = None) -> Pooling:
    """CS-AF with a cost matrix; AF without one."""
    scores = objective_scores(members, targets, cost)
    return Pooling("active", tuple((scores / (scores.max() or 1)).tolist()))


def corrected_average(members: Floats, targets: Ints) -> Pooling:
    """Move each member to the validation rows' prevalence, by iterative scaling, before the average."""
    counts = np.maximum(np.bincount(targets, minlength=members.shape[2]), 0.5)
    corrections = np.empty(members.shape[1:])
    for at in range(members.shape[1]):  # One member at a time stays in the processor's cache.
        floored = np.maximum(members[:, at], FLOOR)
        factors = np.ones(members.shape[2], floored.dtype)
        for _ in range(30):
            ratios = counts / ((1 / (floored @ factors)) @ floored) / factors
            factors *= ratios
            if ratios.max() < ratios.min() * (1 + 100 * np.finfo(floored.dtype).eps):  # Only rounding is left.
                break
        corrections[at] = factors
    return Pooling("mean", (1.0,) * len(corrections), as_rows(normalised(corrections)))


def geometric(members: Floats, targets: Ints, last: list[Floats] | None = None) -> Pooling:
    """A geometric mean whose weights are fitted by likelihood, shrunk toward equality, and never negative.

    A list that is given as ``last`` to one fold after another keeps each fit, which shortens the next one's search.
    """
    weights, offsets, _ = fit_softmax(floored_log(members), targets, last[0] if last else None)
    if last is not None:
        last[:] = [np.concatenate([weights, offsets])]
    return Pooling("geometric", tuple(normalised(np.maximum(weights, 1e-12)).tolist()))


def greedy_subset(members: Floats, targets: Ints) -> Pooling:
    """Add the member that lowers the average's log loss most, until none does."""
    floored = np.maximum(members, FLOOR).transpose(1, 0, 2)  # [member, row, class]
    counts = np.bincount(targets, minlength=members.shape[2])
    masses = np.ones(len(targets), floored.dtype) @ floored
    own = floored[:, np.arange(len(targets)), targets]
    chosen = np.zeros(len(floored), dtype=bool)
    best = np.inf
    while chosen.sum() < _LARGEST_SUBSET and not chosen.all():
        # One step toward the rows' prevalence, so that no member is judged by the mix that it was trained on.
        factors = (counts / (masses[chosen].sum(axis=0) + masses)).astype(floored.dtype)  # [added member, class]
        # The loss needs only each row's total and its true class, so no trial's probabilities are ever built.
        totals = (floored @ factors[:, :, None])[:, :, 0]
        for member in np.flatnonzero(chosen):
            totals += factors @ floored[member].T
        likelihoods = (own[chosen].sum(axis=0) + own) * factors[:, targets] / totals
        losses = np.where(chosen, np.inf, -np.log(likelihoods).mean(axis=1, dtype=float))
        if losses.min() >= best:
            break
        best, chosen[losses.argmin()] = losses.min(), True
    return Pooling("mean", tuple(chosen.astype(float).tolist()))
