"""The end of ``train`` and of ``fuse``: fit the fusion, score it honestly, and write its predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dermtail.data.arrays import Ints
from dermtail.evaluation.cases import Cases, make_cases
from dermtail.evaluation.scores import Scores, compare, score
from dermtail.fusion.costs import Costs, error_costs
from dermtail.fusion.rules import RULES, Rule, cross_fit, fit_fusion
from dermtail.model.manifest import Layout
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.report.content import Fused, Part


@dataclass(frozen=True)
class Result:
    """``val`` scores the held-out rows, and ``test`` the test part if there is one.

    ``pooling`` names the pooling that won, ``reason`` says why, and ``weights`` gives each member's share.
    """

    model: Path
    val: Scores
    test: Scores | None
    rule: str
    pooling: str
    reason: str
    weights: Mapping[str, float]

    @property
    def report(self) -> Path:
        return Layout(self.model).report

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        test = self.test.to_dict() if self.test else None
        return vars(self) | {"model": str(self.model), "val": self.val.to_dict(), "test": test}


@dataclass(frozen=True)
class ScoringOptions:
    """``counts`` sets the tiers. ``title`` and ``method`` tell the report's reader what the held-out rows are."""

    costs: Costs
    rule: Rule
    counts: Ints
    malignant: Sequence[str]
    title: str
    method: str


@dataclass(frozen=True)
class ScoredFusion:
    fused: Fused
    val: Part
    test: Part | None

    @property
    def parts(self) -> list[Part]:
        return [self.test, self.val] if self.test else [self.val]

    def result(self, model: Path) -> Result:
        fusion, test = self.fused.fusion, self.test.scores if self.test else None
        weights = dict(zip(self.fused.members, fusion.pooling.shares, strict=True))
        return Result(model, self.val.scores, test, fusion.rule, fusion.winner, fusion.reason(), weights)


def fuse_and_score(root: Path, held_out: Stack, test: Stack | None, options: ScoringOptions) -> ScoredFusion:
    """The fusion is fitted on the held-out rows alone, before the test part is looked at."""
    fused, cases = _fuse(held_out, options.costs, options.rule)
    val = Part(options.title, options.method, cases, score(cases, options.counts, options.malignant))
    cases.predictions.write(Layout(root).val)
    if test is None:
        return ScoredFusion(fused, val, None)
    cases = make_cases(test.labels, fused.fusion.predict(test.labels.ids, test.folds, options.costs), options.costs)
    cases.predictions.write(root / "test.csv")
    method = "No test image had a part in the training, nor in choosing the epochs, the fusion or the calibration."
    return ScoredFusion(fused, val, Part("Test part", method, cases, score(cases, options.counts, options.malignant)))


def _fuse(held_out: Stack, costs: Costs, rule: Rule) -> tuple[Fused, Cases]:
    """The fusion fitted on all the rows, and those rows as predicted by fusions that were fitted without them."""
    labels = held_out.labels
    arguments = (held_out.probabilities, labels.targets, labels.groups)
    # Members and the paper's rules name a class. Where the costs are for actions, they take that class's best action.
    naming = error_costs(costs.classes, balanced=True) if costs.has_actions else costs

    def as_cases(predictions: Predictions) -> Cases:
        if costs.has_actions and not predictions.diagnoses:
            best, calls = costs.best_choices(), predictions.calls()
            diagnoses = tuple(costs.classes[at] for at in calls)
            predictions = replace(predictions, decisions=tuple(best[at] for at in calls), diagnoses=diagnoses)
        return make_cases(labels, predictions, costs)

    rules: dict[str, Cases] = {
        each: as_cases(cross_fit(labels.ids, *arguments, costs if each == "auto" else naming, each))
        for each in RULES
        if each != "cs-af" or costs.suits_cs_af
    }
    members = {name: as_cases(held_out.table(at)) for at, name in enumerate(held_out.members)}
    return Fused(fit_fusion(*arguments, costs, rule), compare(members), compare(rules)), rules[rule]
