"""A fusion rule: a pooling and perhaps a calibration, and how they are chosen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Literal, get_args

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.sources.mixes import mix_ratios
from dermtail.errors import DermtailError, suggestion
from dermtail.fusion import pooling
from dermtail.fusion.calibration import MANY_CLASSES, Calibration, fit_calibration
from dermtail.fusion.costs import MACRO_F1, Costs
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.pooling import Pooling
from dermtail.fusion.trials import FOLDS, NEGLIGIBLE_GAIN, PoolingFit, Trial, make_folds, reported, try_poolings
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent

Rule = Literal["auto", "cs-af", "af", "average", "vote"]
RULES: tuple[Rule, ...] = get_args(Rule)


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

    def for_mix(self, prevalence: Floats) -> "Fusion":
        """The same fusion, calibrated for another prevalence by Bayes' rule."""
        if self.calibration is None:
            return self
        offsets = self.calibration.offsets + np.log(prevalence / self.calibration.prevalence)
        moved = Calibration(self.calibration.slope, tuple(offsets.tolist()), tuple(prevalence.tolist()))
        return replace(self, calibration=moved)

    def reason(self) -> str:
        """Which rule won and why, in a sentence."""
        if self.calibration is None:
            return f"The rule '{self.rule}' was asked for. It takes the largest combined score, with no calibration."
        if len(self.pooling.weights) == 1:
            return "There is one member, and so nothing to ensemble."
        if not self.trials:
            return "The average is used: there are too few validation lesions to compare ensembles."
        if self.winner == "average":
            return "The average is kept: no other ensemble beat its cross-validated log loss by a standard error."
        best = next(trial for trial in self.trials if trial.name == self.winner)
        return (
            f"The ensemble '{best.name}' won: its cross-validated log loss is {best.gain:.4f} below the average's, "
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
    if rule != "auto" and costs.name == MACRO_F1:
        raise DermtailError(f"The objective '{MACRO_F1}' needs calibrated probabilities. Use the rule 'auto'.")
    if rule != "auto" and costs.has_actions:
        raise DermtailError(f"The rule '{rule}' can only name a class, and {costs.name} has actions. Use 'auto'.")


def fit_fusion(
    members: Floats,
    targets: Ints,
    groups: Ints,
    costs: Costs,
    rule: Rule,
    progress: Progress = silent,
    sources: Ints | None = None,
    winner_only: bool = False,
) -> Fusion:
    """Fit on validation ``[row, member, class]`` probabilities. Rows that share a group are never separated.

    Where the rows come from several ``sources``, the calibration allows for each one's prevalence.
    With ``winner_only``, the trials may end as soon as one pooling has a clear lead.
    """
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
    geometric: PoolingFit = partial(pooling.geometric, last=[] if members.shape[2] >= MANY_CLASSES else None)
    candidates: dict[str, PoolingFit] = {
        "average": pooling.average,
        "mix-corrected average": pooling.corrected_average,
        **({"CS-AF's weights": cs_af} if costs.suits_cs_af else {"AF's weights": pooling.active}),
        "weighted geometric mean": geometric,
        "greedy subset": pooling.greedy_subset,
    }
    trials: tuple[Trial, ...] = ()
    ratios = mix_ratios(sources, targets, members.shape[2])
    if members.shape[1] > 1 and len(np.unique(groups)) >= 2 * FOLDS:
        trials = try_poolings(candidates, members, targets, groups, progress, winner_only, ratios)
    ahead = [trial for trial in trials if trial.gain > max(trial.standard_error, NEGLIGIBLE_GAIN)]
    winner = min(ahead, key=lambda trial: trial.loss).name if ahead else "average"
    fitted = candidates[winner](members, targets)
    return Fusion(rule, winner, fitted, fit_calibration(fitted(members), targets, ratios=ratios), trials)


def cross_fit(
    ids: Sequence[str],
    members: Floats,
    targets: Ints,
    groups: Ints,
    costs: Costs,
    rule: Rule,
    progress: Progress = silent,
) -> Predictions:
    """Predictions for the validation rows themselves, each from a fusion that was fitted without its group."""
    return crossed(fold_fusions(members, targets, groups, costs, rule, progress), ids, members, costs)


def crossed(folds: Iterable[tuple[Bools, Fusion]], ids: Sequence[str], members: Floats, costs: Costs) -> Predictions:
    """Each fold's rows by its own fusion, in the order of ``ids``."""
    pieces, order = [], []
    for held, fusion in folds:
        order += np.flatnonzero(held).tolist()
        pieces.append(fusion.predict(list(compress(ids, held)), [members[held]], costs))
    return Predictions.join(pieces).take(np.argsort(order))


def fold_fusions(
    members: Floats,
    targets: Ints,
    groups: Ints,
    costs: Costs,
    rule: Rule,
    progress: Progress = silent,
    sources: Ints | None = None,
) -> Iterator[tuple[Bools, Fusion]]:
    """Each fold of the validation rows, and the fusion that was fitted on the others."""
    for held in reported(make_folds(members, targets, groups, seed=1), "Cross-fitting the fusion", progress):
        own = None if sources is None else sources[~held]
        yield held, fit_fusion(members[~held], targets[~held], groups[~held], costs, rule, silent, own, True)
