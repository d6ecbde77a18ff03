"""CS-AF's experiment: every rule on many random subsets of a pool, with all the subsets of one size at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.fusion.calibration import fit_calibration, floored_log
from dermtail.fusion.costs import Costs
from dermtail.fusion.pooling import objective_scores
from dermtail.fusion.rules import fit_fusion
from dermtail.predictions.stack import Stack

_BLOCK_CELLS = 512
_BLOCK_ROWS = 128


@dataclass(frozen=True)
class _Block:
    """Test rows with equally many contending ``classes``, ``[place, row]``, and the members' figures for those."""

    rows: Ints
    classes: Ints
    probabilities: Floats
    ballots: Floats
    top: Floats


def draw_subsets(pool: int, step: int, draws: int, seed: int) -> dict[int, Ints]:
    """``[draw, member]`` for each size: ``step``, 2 ``step``, …, and last the whole pool, which has one draw."""
    rng, everyone = np.random.default_rng(seed), np.arange(pool)
    shuffled = {size: rng.permuted(np.tile(everyone, (draws, 1)), axis=1) for size in range(step, pool, step)}
    return {size: np.sort(each[:, :size]) for size, each in shuffled.items()} | {pool: everyone[None]}


@dataclass(frozen=True)
class Sweep:
    """The validation rows fit every rule, and the test rows score it. ``costs`` holds the matrices A and B."""

    held_out: Stack
    test: Stack
    costs: Mapping[str, Costs]

    def decisions(self, subsets: Ints) -> dict[str, Ints]:
        """Each contestant's ``[draw, row]`` decisions on the test rows.

        Every rule is a weighted sum of members, so one matrix product serves all the draws.
        """
        chosen = np.zeros((len(subsets), len(self.test.members)))
        np.put_along_axis(chosen, subsets, 1, axis=1)
        accuracy, own_decisions = self._records
        best = own_decisions[np.where(chosen, accuracy, -1).argmax(axis=1)]
        return (
            self._papers_decisions(chosen, subsets)
            | self._calibrated_decisions(chosen / subsets.shape[1])
            | {"best member": best}
        )

    def auto_decisions(self, subset: Ints) -> dict[str, Ints]:
        """The whole rule ``auto`` on one subset. Choosing its pooling takes hundreds of times as long as the rest."""
        labels, decisions = self.held_out.labels, {}
        for name, costs in self.costs.items():
            fusion = fit_fusion(self.held_out.probabilities[:, subset], labels.targets, labels.groups, costs, "auto")
            decisions[f"auto ({name})"] = fusion.decision_rule(costs).choose(
                fusion.probabilities([fold[:, subset] for fold in self.test.folds])
            )
        return decisions

    def confusions(self, decisions: Ints) -> Ints:
        """``[draw, true class, predicted class]``."""
        m = len(self.test.labels.classes)
        cells = decisions + (self.test.labels.targets * m + np.arange(len(decisions))[:, None] * m * m)
        return np.bincount(cells.ravel(), minlength=len(decisions) * m * m).reshape(-1, m, m)

    def _papers_decisions(self, chosen: Floats, subsets: Ints) -> dict[str, Ints]:
        objective = {name: chosen * scores for name, scores in self._objective_scores.items()}
        objective = {name: o / np.maximum(o.max(axis=1, keepdims=True), 1e-300) for name, o in objective.items()}
        shape = (len(subsets), len(self.test.labels))
        decisions: dict[str, Ints] = {name: np.empty(shape, dtype=np.int16) for name in ("vote", "average", *objective)}
        for block in self._blocks:
            total = _weighted(chosen, block.probabilities)
            by_top = _weighted(chosen, block.probabilities * block.top[:, None])
            subjective = _subjective_sums(by_top, total, block.top[subsets])
            scores = {"vote": _weighted(chosen, block.ballots), "average": total}
            scores |= {
                name: _weighted(weights, block.probabilities) + subjective for name, weights in objective.items()
            }
            for name, each in scores.items():
                decisions[name][:, block.rows] = _first_largest(each, block.classes)
        return decisions

    def _calibrated_decisions(self, weights: Floats) -> dict[str, Ints]:
        """Normalising changes no decision, so ``q ** slope`` goes straight through the offsets and the costs."""
        targets, (fitting, scoring) = self.held_out.labels.targets, self._class_major
        near, classes = fit_calibration(fitting.mean(axis=0).T, targets), np.arange(scoring.shape[1], dtype=np.int16)
        gains = -np.array([costs.values for costs in self.costs.values()]).mT
        decisions = np.empty((len(gains), len(weights), scoring.shape[2]), dtype=np.int16)
        fits = [fit_calibration(known.T, targets, near) for known in _weighted(weights, fitting)]
        slopes = np.array([fit.slope for fit in fits])[:, None, None]
        priced = gains[:, None] * np.exp([fit.offsets for fit in fits])[:, None]
        for start in range(0, scoring.shape[2], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            odds = floored_log(_weighted(weights, scoring[:, :, rows]))
            odds *= slopes
            np.exp(odds, out=odds)
            for matrix, each in enumerate(priced):
                decisions[matrix, :, rows] = _first_largest(each @ odds, classes[:, None])
        return {f"calibrated ({name})": each for name, each in zip(self.costs, decisions, strict=True)}

    @cached_property
    def _class_major(self) -> list[Floats]:
        return [stack.probabilities.transpose(1, 2, 0).copy() for stack in (self.held_out, self.test)]

    @cached_property
    def _records(self) -> tuple[Floats, Ints]:
        """Each member's validation accuracy, and its decisions on the test rows."""
        right = self.held_out.probabilities.argmax(axis=2) == self.held_out.labels.targets[:, None]
        return right.mean(axis=0), self.test.probabilities.argmax(axis=2).T.astype(np.int16)

    @cached_property
    def _objective_scores(self) -> dict[str, Floats]:
        priced = {"af": None} | {f"cs-af ({name})": np.array(costs.values) for name, costs in self.costs.items()}
        fitting, targets = self.held_out.probabilities, self.held_out.labels.targets
        return {name: objective_scores(fitting, targets, cost) for name, cost in priced.items()}

    @cached_property
    def _blocks(self) -> list[_Block]:
        """A class that every member ranks below one same other class can't win a weighted sum, and is left out."""
        members, blocks = self._class_major[1], []
        beaten = np.any([(members[:, [at]] > members).all(axis=0) for at in range(members.shape[1])], axis=0)
        widths = (~beaten).sum(axis=0)
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths == width)
            for rows in np.array_split(alike, -(-len(alike) * width // _BLOCK_CELLS)):
                classes = np.argsort(beaten[:, rows], axis=0, kind="stable")[:width].astype(np.int16)
                probabilities = np.ascontiguousarray(members[:, classes, rows])
                ballots = (self._records[1][:, None, rows] == classes).astype(float)
                blocks.append(_Block(rows, classes, probabilities, ballots, probabilities.max(axis=1)))
        return blocks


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


def _first_largest(scores: Floats, classes: Ints) -> Ints:
    """The lowest of ``classes`` at the maximum along the short middle axis, where NumPy's ``argmax`` is slow."""
    ceiling = np.iinfo(np.int16).max
    return ceiling - ((scores == scores.max(axis=1, keepdims=True)) * (ceiling - classes)).max(axis=1)


def even_out(stack: Stack, size: int, rng: np.random.Generator) -> Stack:
    """``size`` rows of each class, as in the paper: cut down at random, or filled up with repeats."""
    by_class: Sequence[Ints] = [np.flatnonzero(stack.labels.targets == at) for at in np.unique(stack.labels.targets)]
    return stack.take(np.concatenate([np.resize(rng.permutation(rows), size) for rows in by_class]))
