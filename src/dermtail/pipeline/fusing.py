"""From the members' held-out probabilities to a fitted fusion and its honest scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dermtail.data.arrays import Floats
from dermtail.data.labels import Labels
from dermtail.data.predictions import Predictions
from dermtail.evaluation.cases import Cases, make_cases
from dermtail.evaluation.scores import compare
from dermtail.fusion.costs import Costs, error_costs
from dermtail.fusion.rules import RULES, Rule, cross_fit, fit_fusion
from dermtail.report.content import Fused


@dataclass(frozen=True)
class HeldOut:
    """``probabilities`` is ``[row, member, class]``, for rows that no member trained on."""

    labels: Labels
    members: Sequence[str]
    probabilities: Floats

    def member(self, at: int) -> Predictions:
        return Predictions(self.labels.ids, self.labels.classes, self.probabilities[:, at])


def fuse_held_out(held_out: HeldOut, costs: Costs, rule: Rule) -> tuple[Fused, Cases]:
    """The fusion fitted on all the rows, and those rows as predicted by fusions that were fitted without them."""
    labels = held_out.labels
    arguments = (held_out.probabilities, labels.targets, labels.groups)
    # Members and the paper's rules name a class. Where the costs are for actions, they take that class's best action.
    naming = error_costs(costs.classes, balanced=True) if costs.has_actions else costs

    def as_cases(predictions: Predictions) -> Cases:
        if costs.has_actions and not predictions.diagnoses:
            best = costs.best_choices()
            calls = predictions.calls()
            diagnoses = tuple(costs.classes[at] for at in calls)
            predictions = replace(predictions, decisions=tuple(best[at] for at in calls), diagnoses=diagnoses)
        return make_cases(labels, predictions, costs)

    rules = {
        each: as_cases(cross_fit(labels.ids, *arguments, costs if each == "auto" else naming, each))
        for each in RULES
        if each != "cs-af" or costs.suits_cs_af
    }
    members = {name: as_cases(held_out.member(at)) for at, name in enumerate(held_out.members)}
    fused = Fused(fit_fusion(*arguments, costs, rule), compare(members), compare(dict(rules.items())))
    return fused, rules[rule]
