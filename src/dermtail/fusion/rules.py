"""A fusion rule: a pooling and perhaps a calibration, and how they are chosen."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from dermtail.data.apportion import apportion
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.errors import DermtailError, suggestion
from dermtail.fusion import pooling
from dermtail.fusion.calibration import Calibration, fit_calibration, floored_log
from dermtail.fusion.costs import Costs
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.pooling import Pooling
from dermtail.predictions.table import Predictions

Rule = Literal["auto", "cs-af", "af", "average", "vote"]
RULES: tuple[Rule, ...] = get_args(Rule)

_FOLDS = 5
_NEGLIGIBLE_GAIN = 1e-4

PoolingFit = Callable[[Floats, Ints], Pooling]


@dataclass(frozen=True)
class Trial:
    """A candidate pooling's cross-validated log loss, its gain on the average, and the gain's standard error."""

    name: str
    loss: float
    gain: float
    standard_error: float


@dataclass(frozen=True)
class Fusion:
    """``winner`` names the pooling in use. The paper's rules have no calibration, and no ``trials``."""

    rule: Rule
    winner: str
    pooling: Pooling
    calibration: Calibration | None = None
    trials: tuple[Trial, ...] = ()

    def probabilities(self, folds: Sequence[Floats]) -> Floats:
        """Fuse each fold's ``[row, member, class]``, then average the folds."""
        pooled = map(self.pooling, folds)
        return np.asarray(sum(map(self.calibration, pooled) if self.calibration else pooled)) / len(folds)

    def decision_rule(self, costs: Costs) -> DecisionRule:
        return DecisionRule(costs, None if self.calibration is None else np.array(self.calibration.prevalence))

    def predict(self, ids: Sequence[str], folds: Sequence[Floats], costs: Costs) -> Predictions:
        return self.decision_rule(costs).tabulate(ids, self.probabilities(folds))

    def reason(self) -> str:
        """Which rule won and why, in a sentence."""
        if self.calibration is None:
            return f"The rule '{self.rule}' was asked for. It takes the largest pooled score, with no calibration."
        if len(self.pooling.weights) == 1:
            return "There is one member, and so nothing to pool."
        if not self.trials:
            return "The average is used: there are too few held-out lesions to compare poolings."
        if self.winner == "average":
            return "The average is kept: no other pooling beat its cross-validated log loss by a standard error."
        best = next(trial for trial in self.trials if trial.name == self.winner)
        return (
            f"The pooling '{best.name}' won: its cross-validated log loss is {best.gain:.4f} below the average's, "
            f"with a standard error of {best.standard_error:.4f}."
        )


def check_rule(rule: str, costs: Costs) -> None:
    if rule not in RULES:
        raise DermtailError(f"There is no fusion rule '{rule}'. {suggestion(rule, RULES)}")
    if rule == "cs-af" and not costs.suits_cs_af:
        raise DermtailError(
            f"CS-AF weighs its members by a square table of positive costs, the diagonal included, and '{costs.name}' "
            "is not one. Give such a table with --cost, or use the rule 'af' or 'auto'."
        )
    if rule != "auto" and costs.has_actions:
        raise DermtailError(f"The rule '{rule}' can only name a class, and {costs.name} has actions. Use 'auto'.")


def fit_fusion(members: Floats, targets: Ints, groups: Ints, costs: Costs, rule: Rule) -> Fusion:
    """Fit on held-out ``[row, member, class]`` probabilities. Rows that share a group are never separated."""
    check_rule(rule, costs)
    cs_af: PoolingFit = partial(pooling.active, cost=np.array(costs.values))
    if rule != "auto":
        paper: dict[str, PoolingFit] = {
            "vote": pooling.vote,
            "average": pooling.average,
            "af": pooling.active,
            "cs-af": cs_af,
        }
        return Fusion(rule, rule, paper[rule](members, targets))
    candidates: dict[str, PoolingFit] = {
        "average": pooling.average,
        "mix-corrected average": pooling.corrected_average,
        **({"CS-AF's weights": cs_af} if costs.suits_cs_af else {"AF's weights": pooling.active}),
        "weighted geometric mean": pooling.geometric,
        "greedy subset": pooling.greedy_subset,
    }
    comparable = members.shape[1] > 1 and len(np.unique(groups)) >= 2 * _FOLDS
    trials = _try_poolings(candidates, members, targets, groups) if comparable else ()
    ahead = [trial for trial in trials if trial.gain > max(trial.standard_error, _NEGLIGIBLE_GAIN)]
    winner = min(ahead, key=lambda trial: trial.loss).name if ahead else "average"
    fitted = candidates[winner](members, targets)
    return Fusion(rule, winner, fitted, fit_calibration(fitted(members), targets), trials)


def cross_fit(
    ids: Sequence[str], members: Floats, targets: Ints, groups: Ints, costs: Costs, rule: Rule, seed: int = 0
) -> Predictions:
    """Predictions for the held-out rows themselves, each from a fusion that was fitted without its group."""
    pieces, order = [], []
    for held in _folds(members, targets, groups, seed + 1):
        fusion = fit_fusion(members[~held], targets[~held], groups[~held], costs, rule)
        order += (rows := np.flatnonzero(held)).tolist()
        pieces.append(fusion.predict([ids[row] for row in rows.tolist()], [members[held]], costs))
    return Predictions.join(pieces).take(np.argsort(order))


def _folds(members: Floats, targets: Ints, groups: Ints, seed: int) -> Iterator[Bools]:
    """Grouped, stratified folds. Groups are ranked by their content, so the order of the rows changes nothing."""
    _, groups = np.unique(groups, return_inverse=True)
    if not groups.any():
        raise DermtailError("Only one lesion is held out, which can't both fit and score a fusion. Hold out more.")
    content = np.bincount(groups, members[np.arange(len(targets)), :, targets].mean(axis=1, dtype=float))
    ranks = np.argsort(np.argsort(content.round(10), kind="stable"))
    folds = apportion(targets, ranks[groups], [1] * _FOLDS, seed)
    if len(np.unique(folds)) == 1:
        folds = groups % _FOLDS
    return (folds == fold for fold in np.unique(folds))


def _try_poolings(candidates: dict[str, PoolingFit], members: Floats, targets: Ints, groups: Ints) -> tuple[Trial, ...]:
    losses = np.empty((len(candidates), len(targets)))
    for held in _folds(members, targets, groups, seed=0):
        fitting, known = members[~held], targets[~held]
        for at, fit in enumerate(candidates.values()):
            pooled = fit(fitting, known)(members)
            calibrated = fit_calibration(pooled[~held], known)(pooled[held])
            losses[at, held] = -floored_log(calibrated[np.arange(len(calibrated)), targets[held]])
    _, groups = np.unique(groups, return_inverse=True)
    trials = []
    for name, loss in zip(candidates, losses, strict=True):
        gains = losses[0] - loss
        error = np.linalg.norm(np.bincount(groups, gains - gains.mean())) / len(gains)
        trials.append(Trial(name, float(loss.mean()), float(gains.mean()), float(error)))
    return tuple(trials)
