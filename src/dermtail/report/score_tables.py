"""The tables of one model's scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dermtail.data.labels.metadata import named_level, trait_heading
from dermtail.data.split import PARTS, Split
from dermtail.evaluation.detection import BinaryScores, MalignantScores
from dermtail.evaluation.ranking import SENSITIVITIES
from dermtail.evaluation.readers import Readers
from dermtail.evaluation.scores import ActionScores, Scores
from dermtail.fusion.costs import Costs
from dermtail.report.content import Fused
from dermtail.report.tables import Cell, Figures, Rows, Table, cell, figure_of, figure_table, table
from dermtail.report.wording import percent, plural

# Each figure's name, and the field that holds it in a model's scores and in the differences between two.
OVERALL = {
    "Balanced accuracy": "balanced_accuracy",
    "Accuracy": "accuracy",
    "Macro F1": "macro_f1",
    "AUROC": "auroc",
    "Total cost": "total_cost",
}
CALIBRATION = {
    "Calibration slope": "calibration_slope",
    "Expected calibration error": "calibration_error",
    "Brier score": "brier",
}
BY_CLASS = {"Sensitivity": "sensitivity", "Specificity": "specificity", "F1": "f1", "AUROC": "auroc"}
FIT = {"Calibration slope": "calibration_slope", "Calibration intercept": "calibration_intercept"}
HEADLINE = {title: OVERALL[title] for title in ("Balanced accuracy", "Accuracy", "Total cost")}
BY_SUBGROUP = {title: OVERALL[title] for title in ("Balanced accuracy", "Accuracy", "AUROC")}
AT_SENSITIVITY = {f"at {at}% sensitivity": ("specificity_at", str(at), "specificity") for at in SENSITIVITIES}
SPECIFICITIES = {f"Specificity {title}": place for title, place in AT_SENSITIVITY.items()}
MALIGNANT: Figures = {
    "Sensitivity": "sensitivity",
    "Specificity": "specificity",
    "AUROC": "auroc",
    **FIT,
    **SPECIFICITIES,
}
OF_CANCERS = {
    "Cancers referred": "sensitivity",
    "Benign not referred": "specificity",
    "AUROC for cancer": "auroc",
    **FIT,
}
BINARY = {
    "Positive predictive value": "positive_predictive_value",
    "Negative predictive value": "negative_predictive_value",
    "Average precision": "average_precision",
    "Partial AUC above 80% sensitivity": "partial_auc",
}


def overall(parts: Mapping[str, object], figures: Figures = OVERALL, name: str = "overall", title: str = "") -> Table:
    """A column for each named set of scores, and a row for each of their figures."""
    rows: Rows = [[label, *(figure_of(each, place) for each in parts.values())] for label, place in figures.items()]
    return table(name, title or name.capitalize(), [title or "Figure", *parts], rows)


def missed_cancers(scores: Scores) -> Table:
    cancers = scores.malignant
    rows: Rows = [[name, each.missed, each.n, each.share] for name, each in cancers.cancers.items()]
    header = ["Class", "Missed", plural(scores.per), "Share missed"]
    if len(rows) > 1:
        rows.append(["All cancers", cancers.missed, cancers.n, cancers.share])
    if scores.actions:
        header.append("Missed by")
        decisions = [", ".join(each.decisions) or "no decision" for each in cancers.cancers.values()]
        rows = [[*row, text] for row, text in zip(rows, [*decisions, ""], strict=False)]
    return table("missed-cancers", "Missed cancers", header, rows, chosen="All cancers")


def referrals(scores: Scores) -> Table:
    assert scores.triage is not None
    rows: Rows = [
        [name, each.share, each.referred, each.n, "cancer" if name in scores.malignant.classes else "benign"]
        for name, each in scores.triage.by_diagnosis.items()
    ]
    return table(
        "referrals", "Referrals", ["Diagnosis", "Share referred", "Referred", plural(scores.per), "Kind"], rows
    )


def readers(found: Readers, per: str) -> Table:
    rows: Rows = [
        [
            *(name, each.n, each.sensitivity, each.specificity),
            *(cell(gain, signed=True) for gain in (each.sensitivity_gain, each.specificity_gain)),
            *(each.agreement, each.kappa),
        ]
        for name, each in found.each.items()
    ]
    header = ["Reader", plural(per), "Sensitivity", "Specificity", "Model − reader: sensitivity"]
    header += ["Model − reader: specificity", "Agreement with the model", "Kappa"]
    return table("readers", "Readers", header, rows)


def malignant(scores: MalignantScores) -> Table:
    return overall({"Value": scores}, MALIGNANT, "malignant", "Malignant against benign")


def binary(scores: BinaryScores) -> Table:
    return overall({"Value": scores}, BINARY, "two-classes", f"Finding {scores.positive}")


def by_class(scores: Scores) -> Table:
    columns = {"Tier": "tier", **_sizes(scores), **BY_CLASS}
    return figure_table("by-class", "By class", "Class", scores.per_class.items(), columns)


def by_tier(scores: Scores) -> Table:
    rows: Rows = [[name, ", ".join(t.classes), t.sensitivity, t.specificity] for name, t in scores.tiers.items()]
    return table("by-tier", "By tier", ["Tier", "Classes", "Mean sensitivity", "Mean specificity"], rows)


def specificity_at(scores: Scores) -> Table:
    rows = [(name, each) for name, each in scores.per_class.items() if each.specificity_at]
    columns = {title.capitalize(): place for title, place in AT_SENSITIVITY.items()}
    return figure_table("specificity-at-sensitivity", "Specificity at fixed sensitivity", "Class", rows, columns)


def calibration_by_class(scores: Scores) -> Table:
    return figure_table("calibration-by-class", "Calibration by class", "Class", scores.per_class.items(), FIT)


def sets(scores: Scores) -> Table:
    rows: Rows = [[name, each.coverage] for name, each in scores.per_class.items()]
    header = ["Conformal sets", "Coverage"]
    return table("prediction-sets", "Conformal sets", header, [*rows, ["Mean size", scores.set_size]])


def confusion(scores: Scores) -> Table:
    classes = list(scores.per_class)
    return _counts("confusion-matrix", "Confusion matrix", ["True, predicted", *classes], classes, scores.confusion)


def actions(classes: Sequence[str], scores: ActionScores) -> Table:
    return _counts("actions", "Class against action", ["True, decided", *scores.choices], classes, scores.counts)


def policies(scores: Scores, always: ActionScores) -> Table:
    rows: Rows = [["This model", figure_of(scores, "total_cost"), None]]
    for name, each in always.always.items():
        rows.append([f"Always {name}", cell(float(each.total_cost), cost=True), cell(each.saving, cost=True)])
    header = ["Policy", "Total cost", "The model saves"]
    return table("policies", "Against always taking one action", header, rows, chosen="This model")


def subgroups(scores: Scores, trait: str) -> Table:
    rows = [(level_name(scores, trait, name), each) for name, each in scores.subgroups[trait].items()]
    columns = {**_sizes(scores), "Classes": "n_classes", **BY_SUBGROUP, f"Cost per {scores.per}": "cost_per_image"}
    return figure_table(trait_file(scores, trait), f"By {trait}", trait_heading(trait), rows, columns)


def subgroup_cancers(scores: Scores, trait: str) -> Table:
    rows = [(level_name(scores, trait, name), each.malignant) for name, each in scores.subgroups[trait].items()]
    columns = {"Cancers missed": "missed", f"{plural(scores.per)} of cancer": "n", "Share missed": "share"}
    columns |= OF_CANCERS
    name = f"{trait_file(scores, trait)}-cancers"
    return figure_table(name, f"Cancers by {trait}", trait_heading(trait), rows, columns)


def subgroup_classes(scores: Scores, trait: str) -> Table:
    levels, corner = scores.subgroups[trait], f"{trait_heading(trait)}: class"
    rows = [
        (f"{named_level(trait, level)}: {name}", found)
        for level, each in levels.items()
        for name, found in each.per_class.items()
    ]
    columns = {plural(scores.per): "n", "Sensitivity": "sensitivity", "AUROC": "auroc"}
    return figure_table(f"{trait_file(scores, trait)}-classes", f"By {trait} and class", corner, rows, columns)


def level_name(scores: Scores, trait: str, level: str) -> str:
    return named_level(trait, level) + " *" * scores.subgroups[trait][level].too_small


def trait_file(scores: Scores, trait: str) -> str:
    """Numbered, since two columns' names may have the same safe letters, or none."""
    words = re.findall("[a-z0-9]+", trait.lower()[:40])
    return "-".join(["subgroup", str(1 + list(scores.subgroups).index(trait)), *words])


def split_sizes(split: Split) -> Table:
    labels, counts = split.labels, split.labels.counts()
    by_part, groups = np.stack([split.counts(part) for part in PARTS], axis=1), labels.group_counts()
    grouped = [] if labels.unit == labels.per else [plural(labels.unit)]
    rows: Rows = [
        [
            labels.classes[at],
            *by_part[at],
            *(groups[at] for _ in grouped),
            replace(cell(counts[at]), bar=counts[at] / counts.max()),
        ]
        for at in np.argsort(-counts, kind="stable")
    ]
    return table(
        "split", "Classes and split", ["Class", "Training", "Validation", "Test", *grouped, f"All {labels.per}s"], rows
    )


def cost_values(costs: Costs) -> Table:
    rows = [
        [cell(name), *(cell(float(value), cost=True) for value in row)]
        for name, row in zip(costs.classes, costs.values, strict=True)
    ]
    title = f"The costs “{costs.name}”{': its rewards, negated' if costs.rewards else ''}"
    return Table("costs", title, ["True, decided", *costs.choices], rows, matrix=True)


def members(fused: Fused) -> Table:
    weighted = zip(fused.members.items(), fused.fusion.pooling.shares, strict=True)
    rows = [(name, vars(each) | {"weight": float(weight)}) for (name, each), weight in weighted]
    return figure_table("members", "Members", "Member", rows, {"Weight": "weight"} | HEADLINE)


def rules(fused: Fused) -> Table:
    own = f"{fused.fusion.rule} (this model)"
    rows = [(own if name == fused.fusion.rule else name, each) for name, each in fused.rules.items()]
    return figure_table("rules", "Rules", "Rule", rows, HEADLINE, chosen=own)


def _sizes(scores: Scores) -> dict[str, str]:
    return {plural(scores.per): "n"} | ({} if scores.unit == scores.per else {plural(scores.unit): "groups"})


def _counts(name: str, title: str, header: list[str], classes: Sequence[str], counts: list[list[int]]) -> Table:
    def shaded(count: int, total: int) -> Cell:
        if not count:
            return cell(0)
        share = count / total
        remark = percent(share, 2 if share >= 0.1 else 1).replace("over ", ">") if share >= 0.01 else "<1%"
        return Cell(count, f"{count:,}", remark=remark, shade=share)

    rows = [[cell(true), *(shaded(n, sum(row)) for n in row)] for true, row in zip(classes, counts, strict=True)]
    return Table(name, title, header, rows, matrix=True)
