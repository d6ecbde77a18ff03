"""CS-AF's experiment: every rule on many random subsets of a pool, with all the subsets of one size at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.stack import Stack
from dermtail.fusion.calibration import fit_calibration, floored_log
from dermtail.fusion.costs import Costs
from dermtail.fusion.pooling import objective_scores, top_probability
from dermtail.fusion.rules import fit_fusion

_BLOCK_VALUES = 2**17


def draw_subsets(pool: int, step: int, draws: int, seed: int) -> dict[int, Ints]:
    """``[draw, member]`` for each size: ``step``, 2 ``step``, …, and last the whole pool, which has one draw."""
    rng, everyone = np.random.default_rng(seed), np.arange(pool)
    shuffled = {size: rng.permuted(np.tile(everyone, (draws, 1)), axis=1) for size in range(step, pool, step)}
    return {size: np.sort(each[:, :size]) for size, each in shuffled.items()} | {pool: everyone[None]}


@dataclass(frozen=True)
class Sweep:
    """The held-out rows fit every rule, and the test rows score it. ``costs`` holds the matrices A and B."""

    held_out: Stack
    test: Stack
    costs: Mapping[str, Costs]

    def calls(self, subsets: Ints) -> dict[str, Ints]:
        """Each contestant's ``[draw, row]`` calls on the test rows.

        Every rule is a weighted sum of members, so one matrix product serves all the draws.
        """
        fitting, targets, members = self.held_out.probabilities, self.held_out.labels.targets, self.test.probabilities
        n, k, m = members.shape
        chosen = np.zeros((len(subsets), k))
        np.put_along_axis(chosen, subsets, 1, axis=1)
        priced = {"af": None} | {f"cs-af ({name})": np.array(costs.values) for name, costs in self.costs.items()}
        objective = {name: chosen * objective_scores(fitting, targets, cost) for name, cost in priced.items()}
        objective = {name: o / np.maximum(o.max(axis=1, keepdims=True), 1e-300) for name, o in objective.items()}
        slopes, deciders = self._calibrations(chosen / subsets.shape[1])
        names = ["vote", "average", *objective, *deciders]
        calls = {name: np.empty((len(subsets), n), dtype=np.int16) for name in names}
        size = max(1, _BLOCK_VALUES // (len(subsets) * m))
        for rows in (slice(start, start + size) for start in range(0, n, size)):
            block, top = members[rows].transpose(1, 2, 0).copy(), top_probability(members[rows]).T.copy()
            ballots = members[rows].argmax(axis=2).T[:, None] == np.arange(m)[:, None]
            total = _weighted(chosen, block)
            subjective = _subjective_sums(_weighted(chosen, block * top[:, None]), total, top[subsets])
            scores = {"vote": _weighted(chosen, ballots.astype(float)), "average": total}
            scores |= {name: _weighted(weights, block) + subjective for name, weights in objective.items()}
            odds = np.exp(slopes * floored_log(total / subsets.shape[1]))
            scores |= {name: decider @ odds for name, decider in deciders.items()}
            for name, each in scores.items():
                calls[name][:, rows] = _first_largest(each)
        accuracy = (fitting.argmax(axis=2) == targets[:, None]).mean(axis=0)
        return calls | {"best member": members.argmax(axis=2).T[np.where(chosen, accuracy, -1).argmax(axis=1)]}

    def auto_calls(self, subset: Ints) -> dict[str, Ints]:
        """The whole rule ``auto`` on one subset. Choosing its pooling takes hundreds of times as long as the rest."""
        labels, calls = self.held_out.labels, {}
        for name, costs in self.costs.items():
            fusion = fit_fusion(self.held_out.probabilities[:, subset], labels.targets, labels.groups, costs, "auto")
            calls[f"auto ({name})"] = fusion.decide(fusion.probabilities([self.test.probabilities[:, subset]]), costs)
        return calls

    def confusions(self, calls: Ints) -> Ints:
        """``[draw, true class, called class]``."""
        m = len(self.test.labels.classes)
        cells = calls + (self.test.labels.targets * m + np.arange(len(calls))[:, None] * m * m)
        return np.bincount(cells.ravel(), minlength=len(calls) * m * m).reshape(-1, m, m)

    def _calibrations(self, weights: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Each draw's slope, and the ``[draw, call, class]`` matrices that take ``q ** slope`` to minus the cost."""
        averages = _weighted(weights, self.held_out.probabilities.transpose(1, 2, 0))
        fits = [fit_calibration(average.T, self.held_out.labels.targets) for average in averages]
        factors = np.exp([fit.offsets for fit in fits])[:, None]
        deciders = {f"calibrated ({name})": -np.array(costs.values).T * factors for name, costs in self.costs.items()}
        return np.array([fit.slope for fit in fits])[:, None, None], deciders


def _weighted(weights: Floats, members: Floats) -> Floats:
    """``[draw, member]`` and ``[member, class, row]`` to ``[draw, class, row]``."""
    return (weights @ members.reshape(len(members), -1)).reshape(-1, *members.shape[1:])


def _subjective_sums(by_top: Floats, total: Floats, tops: Floats) -> Floats:
    """``Σ_k S_k p_k = (Σ_k top_k p_k − lowest · Σ_k p_k) / spread``; ``tops`` is ``[draw, member, row]``."""
    lowest = tops.min(axis=1, keepdims=True)
    spread = tops.max(axis=1, keepdims=True) - lowest
    # Where the members are equally sure, the bracket is zero and every S is 1.
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return by_top * scale + total * ((spread == 0) - lowest * scale)


def _first_largest(scores: Floats) -> Ints:
    """``argmax`` along the short middle axis, for which NumPy's own is slow."""
    ranks = np.arange(scores.shape[1], 0, -1, dtype=np.int16)[:, None]
    return scores.shape[1] - ((scores == scores.max(axis=1, keepdims=True)) * ranks).max(axis=1)


def even_out(stack: Stack, size: int, rng: np.random.Generator) -> Stack:
    """``size`` rows of each class, as in the paper: cut down at random, or filled up with repeats."""
    by_class: Sequence[Ints] = [np.flatnonzero(stack.labels.targets == at) for at in np.unique(stack.labels.targets)]
    return stack.take(np.concatenate([np.resize(rng.permutation(rows), size) for rows in by_class]))
