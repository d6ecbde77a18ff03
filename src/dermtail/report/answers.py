"""What was found and what to do next, in a few sentences. The terminal, the pages and notebooks all open with them.

The first sentence of each list is its headline.
"""

import math
from collections.abc import Mapping

from dermtail.errors import counted
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.scores import Scores
from dermtail.evaluation.triage import MET, MISSED, NOT_PROVEN, Referred
from dermtail.report.tables import Figures, cell, figure_of
from dermtail.report.wording import NOT_ADJUSTED, number, percent

_COMPARED: Figures = {
    "cancers referred": ("triage", "sensitivity"),
    "benign lesions not referred": ("triage", "specificity"),
    "AUROC for cancer": ("malignant", "auroc"),
    "balanced accuracy": "balanced_accuracy",
    "total cost": "total_cost",
}


def of_scores(scores: Scores, title: str = "Scored") -> list[str]:
    groups = "" if scores.unit == scores.per else f" of {scores.groups:,} {scores.unit}s"
    said = [
        *verdict(scores),
        f"{title.removesuffix(f' {scores.per}s')}, {scores.n:,} {scores.per}s{groups}: "
        f"balanced accuracy {cell(scores.balanced_accuracy)}, accuracy {cell(scores.accuracy)}.",
    ]
    cancers = scores.malignant
    if cancers.n:
        area = "" if math.isnan(cancers.auroc.value) else f" AUROC for cancer: {cell(cancers.auroc)}."
        said.append(f"Missed cancers, by the decisions alone: {cancers.missed:,} of {cancers.n:,}.{area}")
    if _has_own_costs(scores):
        said.append(f"Total cost under '{scores.cost}': {figure_of(scores, 'total_cost')}.")
    if scores.actions:
        name, best = min(scores.actions.always.items(), key=lambda pair: pair[1].total_cost)
        said[-1] += f" The best single action, {name}, would cost {number(best.total_cost)}."
    return [*said, *of_readers(scores), *_basis(scores), next_step(scores)]


def verdict(scores: Scores) -> list[str]:
    """Nothing if the cancers are not known."""
    if (triage := scores.triage) is None:
        return []
    per, target = scores.per, percent(triage.target, 6)
    said = [f"{triage.verdict.capitalize()}: the target of referring {target} of cancers."]
    if triage.cancers.n:
        limit = percent(math.floor(1000 * triage.lower_limit) / 1000)
        said.append(f"Cancers referred: {_share(triage.cancers)}, and at least {limit} with 95% confidence.")
    else:
        said.append(f"None of these {per}s is a cancer.")
    if triage.melanomas:
        said.append(f"Melanomas referred: {_share(triage.melanomas)}.")
    benign = f", and {percent(1 - triage.specificity.value)} of the benign ones" if triage.cancers.n < scores.n else ""
    said.append(f"In all, {percent(triage.referral_rate.value)} of the {per}s are referred{benign}.")
    if triage.cancers_needed:
        more = f"{triage.cancers_needed:,} more cancer{'s' * (triage.cancers_needed > 1)}"
        said.append(f"About {more} would settle it, if the sensitivity stayed as it is.")
    elif triage.verdict == NOT_PROVEN and not triage.threshold_set_here:
        said.append("The sensitivity is so near the target that no number of cancers would settle it.")
    if triage.by_decisions:
        said.append("There is no referral threshold, so a decision for a cancer counts as a referral.")
    elif triage.threshold_set_here and triage.threshold is not None:
        said.append(f"The threshold, a risk of {percent(triage.threshold)}, was set on these same {per}s.")
    return said


def of_readers(scores: Scores) -> list[str]:
    if scores.readers is None:
        return []
    readers, found = scores.readers.each.values(), []
    for name in ("sensitivity", "specificity"):
        marks = [figure_of(each, f"{name}_gain", signed=True).remark for each in readers]
        found.append(f"its {name} is clearly higher than {marks.count('better')} and lower than {marks.count('worse')}")
    among = "" if math.isnan(kappa := scores.readers.kappa.value) else f" Kappa among the readers: {kappa:.2f}."
    return [f"The model against {counted(len(readers), 'reader', 'readers')}: {'; '.join(found)}.{among}"]


def next_step(scores: Scores) -> str:
    triage = scores.triage
    if triage is None:
        return "Next, check each class: an average can hide a rare one."
    if triage.by_decisions and triage.verdict != MET:
        return "Next, set a threshold on labelled cases, with `dermtail adapt` or `dermtail fuse`."
    if triage.threshold_set_here and triage.cancers_needed:
        return "Next, label more cases and set the threshold again: `dermtail choose`, and then `dermtail adapt`."
    if triage.threshold_set_here:
        return "Next, confirm the threshold on new cases: `dermtail predict`, and then `dermtail evaluate`."
    if triage.verdict == MISSED:
        return (
            "Next, fit the model and its threshold to cases like these: `dermtail choose`, and then `dermtail adapt`."
        )
    if triage.verdict == NOT_PROVEN:
        return "Next, label more new cases and score them all, with the threshold as it is."
    return "Next, check the subgroups, and whether so many referrals are affordable."


def of_comparison(models: Mapping[str, Scores], differences: Mapping[str, Differences]) -> list[str]:
    """A sentence for each later model, and for just one, its figures."""
    reference, first = next(iter(models.items()))
    said = [which_is_better(name, reference, first, gaps) for name, gaps in differences.items()]
    if len(differences) == 1:
        said += _changes(first, models[name := next(iter(differences))], differences[name])
    if first.triage:
        verdicts = (
            f"{name}: {each.triage.verdict} ({percent(each.triage.target, 6)})"
            for name, each in models.items()
            if each.triage
        )
        said.append(f"The target of referring cancers, for {'; for '.join(verdicts)}.")
    paired = f"All are scored on the same {first.n:,} {first.per}s, and the differences are paired. {NOT_ADJUSTED}"
    return [*said, *_basis(first), paired]


def of_adaptation(before: Scores, after: Scores, gaps: Differences, reason: str, outlook: str) -> list[str]:
    better = which_is_better("The adapted model", "the original", before, gaps)
    return [
        *verdict(after),
        f"{better} That is in cross-validation, on {after.n:,} local {after.per}s.",
        *_changes(before, after, gaps),
        f"{reason.partition(':')[0].rstrip('.')}. {outlook.partition('. ')[0]}.",
        after.cancers_sentence(),
        next_step(after),
    ]


def which_is_better(name: str, reference: str, first: Scores, gaps: Differences) -> str:
    """By the main figures whose paired interval excludes zero."""
    marks = {title: figure_of(gaps, place, signed=True).remark for title, place in _compared(first).items()}
    better, worse = (" and ".join(title for title in marks if marks[title] == kind) for kind in ("better", "worse"))
    if better and worse:
        return f"{name} is better than {reference} in {better}, but worse in {worse}."
    if better or worse:
        return f"{name} is {'better' if better else 'worse'} than {reference} in {better or worse}."
    return f"{name} is not clearly better or worse than {reference}; more cases may show a difference."


def _changes(first: Scores, other: Scores, gaps: Differences) -> list[str]:
    return [
        f"{title[0].upper()}{title[1:]}: from {figure_of(first, place).text} to {figure_of(other, place).text}, "
        f"a difference of {gap}."
        for title, place in _compared(first).items()
        if isinstance((gap := figure_of(gaps, place, signed=True)).value, Estimate) and not math.isnan(gap.value.value)
    ]


def _compared(scores: Scores) -> Figures:
    return {
        title: place
        for title, place in _COMPARED.items()
        if (scores.triage or isinstance(place, str)) and (place != "total_cost" or _has_own_costs(scores))
    }


def _has_own_costs(scores: Scores) -> bool:
    """Under the others, the total cost only restates an accuracy."""
    return scores.cost not in ("cancer-first", "balanced", "accuracy", "macro-f1")


def _basis(scores: Scores) -> list[str]:
    seen = [f"Left out, because a model has seen them: {scores.seen:,} {scores.per}s."] if scores.seen else []
    return [*seen, scores.cancers_sentence()]


def _share(each: Referred) -> str:
    return f"{percent(each.share.value)} ({each.referred:,} of {each.n:,})"
