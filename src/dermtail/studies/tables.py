"""From a study's runs to its tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dermtail.data.arrays import Floats, Ints
from dermtail.evaluation.ranking import Ranking
from dermtail.evaluation.repeats import paired_differences, sensitivities, unpaired_difference
from dermtail.evaluation.scores import TIERS, tier_of
from dermtail.evaluation.strata import Grouping
from dermtail.fusion.costs import error_costs
from dermtail.fusion.rules import fit_fusion
from dermtail.report.method_study import COLUMNS, RULES
from dermtail.studies.runs import RunResult, RunSpec


def tiers_of(counts: Ints) -> list[Ints]:
    """The head, medium and tail classes, and then all of them."""
    names = np.array([tier_of(count / counts.sum()) for count in counts])
    return [*(np.flatnonzero(names == tier) for tier in TIERS), np.arange(len(counts))]


def tabulate(
    specs: Sequence[RunSpec], runs: Sequence[RunResult], tiers: Sequence[Ints]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table with a row for each arm and way of deciding, and one with a row for each seed as well.

    Arms that share one split are compared pair by pair; others by their means over the splits.
    """
    decisions = [_decisions(spec, run) for spec, run in zip(specs, runs, strict=True)]
    frame = pd.DataFrame(
        {"method": spec.arm.name, "decision": rule, "seed": spec.seed} | _figures(spec, run, own[rule], tiers)
        for spec, run, own in zip(specs, runs, decisions, strict=True)
        for rule in RULES
    )
    paired = all(spec.split is specs[0].split for spec in specs)
    tested, rows = specs[0].split.labels.take(specs[0].split.rows("test")), []
    for rule in RULES:
        for arm in dict.fromkeys(spec.arm for spec in specs):
            ours, theirs = (
                frame[(frame.method == name) & (frame.decision == rule)] for name in (arm.name, arm.against)
            )
            row: dict[str, object] = {"method": arm.name, "decision": rule, "seeds": len(ours)}
            for column in (*COLUMNS, "auroc", "leaked"):
                row |= {column: ours[column].mean(), f"{column}_sd": ours[column].std()}
            if arm.against is None:
                gains = []
            elif paired:
                a, b = (
                    np.stack([own[rule] for spec, own in zip(specs, decisions, strict=True) if spec.arm.name == name])
                    for name in (arm.name, arm.against)
                )
                gains = paired_differences(tested, a, b, tiers)
            else:
                gains = [unpaired_difference(ours[c].to_numpy(), theirs[c].to_numpy()) for c in COLUMNS]
            row["against"] = arm.against or ""
            for at, column in enumerate(COLUMNS):
                limits = (gains[at].value, gains[at].low, gains[at].high) if gains else (np.nan,) * 3
                row |= dict(zip((f"{column}_gain{end}" for end in ("", "_low", "_high")), limits, strict=True))
            rows.append(row)
    return pd.DataFrame(rows), frame


def _decisions(spec: RunSpec, run: RunResult) -> dict[str, Ints]:
    """On the test set: the network's own decisions, and those for balanced accuracy once it is calibrated."""
    val = spec.split.labels.take(spec.split.rows("val"))
    costs = error_costs(val.classes, balanced=True)
    fusion = fit_fusion(run.val[:, None], val.targets, val.groups, costs, "auto")
    decided = fusion.decision_rule(costs).choose(fusion.probabilities([run.test[:, None]]))
    return dict(zip(RULES, (run.test.argmax(axis=1), decided), strict=True))


def _figures(spec: RunSpec, run: RunResult, decisions: Ints, tiers: Sequence[Ints]) -> dict[str, object]:
    split = spec.split
    labels = split.labels.take(split.rows("test"))
    found, grouping = sensitivities(labels, decisions), Grouping(labels.groups)
    rankings = (Ranking(scores, labels.targets == at, grouping) for at, scores in enumerate(run.test.T))
    areas = np.array([ranking.auroc().value for ranking in rankings])
    return {column: _mean(found[tier]) for column, tier in zip(COLUMNS, tiers, strict=True)} | {
        "auroc": _mean(areas),
        "leaked": float(np.isin(labels.groups, split.labels.groups[split.rows("train")]).mean()),
        "epochs": len(run.history),
        "kept_epoch": run.kept.epoch,
        "kept_stage": run.kept.stage,
    }


def _mean(values: Floats) -> float:
    return float(pd.Series(values, dtype=float).mean())
