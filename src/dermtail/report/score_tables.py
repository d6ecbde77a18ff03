"""The tables of one model's scores."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dermtail.data.labels.metadata import trait_heading
from dermtail.data.split import PARTS, Split
from dermtail.evaluation.detection import BinaryScores, MalignantScores
from dermtail.evaluation.scores import ActionScores, Headline, Scores
from dermtail.evaluation.subgroups import Subgroup
from dermtail.fusion.costs import Costs
from dermtail.report.content import Fused
from dermtail.report.tables import Cell, Rows, Table, cell, table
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
MALIGNANT = {"Sensitivity": "sensitivity", "Specificity": "specificity", "AUROC": "auroc"} | FIT
BINARY = {
    "Positive predictive value": "positive_predictive_value",
    "Negative predictive value": "negative_predictive_value",
    "Average precision": "average_precision",
    "Partial AUC above 80% sensitivity": "partial_auc",
}
LEVELS = ("80", "90", "95", "99")


def figure_of(scores: object, field: str, signed: bool = False) -> Cell:
    return cell(getattr(scores, field), cost="cost" in field, signed=signed)


def overall(parts: Mapping[str, Scores], figures: Mapping[str, str] = OVERALL, name: str = "overall") -> Table:
    rows: Rows = [[title, *(figure_of(each, field) for each in parts.values())] for title, field in figures.items()]
    return table(name, name.capitalize(), ["Figure", *parts], rows)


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


def malignant(scores: MalignantScores) -> Table:
    rows: Rows = [[title, figure_of(scores, field)] for title, field in MALIGNANT.items()]
    rows += [[f"Specificity at {level}% sensitivity", at.specificity] for level, at in scores.specificity_at.items()]
    return table("malignant", "Malignant against benign", ["Malignant against benign", "Value"], rows)


def binary(scores: BinaryScores) -> Table:
    rows: Rows = [[title, figure_of(scores, field)] for title, field in BINARY.items()]
    return table("two-classes", f"Finding {scores.positive}", [f"Finding {scores.positive}", "Value"], rows)


def by_class(scores: Scores) -> Table:
    rows: Rows = [
        [name, each.tier, *_sizes(scores, each.n, each.groups), *(figure_of(each, f) for f in BY_CLASS.values())]
        for name, each in scores.per_class.items()
    ]
    return table("by-class", "By class", ["Class", "Tier", *_size_names(scores), *BY_CLASS], rows)


def by_tier(scores: Scores) -> Table:
    rows: Rows = [[name, ", ".join(t.classes), t.sensitivity, t.specificity] for name, t in scores.tiers.items()]
    return table("by-tier", "By tier", ["Tier", "Classes", "Mean sensitivity", "Mean specificity"], rows)


def specificity_at(scores: Scores) -> Table:
    rows: Rows = [
        [name, *(each.specificity_at[level].specificity for level in LEVELS)]
        for name, each in scores.per_class.items()
        if each.specificity_at
    ]
    header = ["Class", *(f"At {level}% sensitivity" for level in LEVELS)]
    return table("specificity-at-sensitivity", "Specificity at fixed sensitivity", header, rows)


def calibration_by_class(scores: Scores) -> Table:
    rows: Rows = [
        [name, *(figure_of(each, field) for field in FIT.values())] for name, each in scores.per_class.items()
    ]
    return table("calibration-by-class", "Calibration by class", ["Class", *FIT], rows)


def sets(scores: Scores) -> Table:
    rows: Rows = [[name, each.coverage] for name, each in scores.per_class.items()]
    header = ["Conformal sets", "Coverage"]
    return table("prediction-sets", "Conformal sets", header, [*rows, ["Mean size", scores.set_size]])


def confusion(scores: Scores) -> Table:
    classes = list(scores.per_class)
    return _counts("confusion-matrix", "Confusion matrix", ["True, called", *classes], classes, scores.confusion)


def actions(classes: Sequence[str], scores: ActionScores) -> Table:
    return _counts("actions", "Class against action", ["True, decided", *scores.choices], classes, scores.counts)


def policies(scores: Scores, always: ActionScores) -> Table:
    rows: Rows = [["This model", figure_of(scores, "total_cost"), None]]
    for name, each in always.always.items():
        rows.append([f"Always {name}", cell(float(each.total_cost), cost=True), cell(each.saving, cost=True)])
    header = ["Policy", "Total cost", "The model saves"]
    return table("policies", "Against always taking one action", header, rows, chosen="This model")


def subgroups(scores: Scores, trait: str) -> Table:
    header = [trait_heading(trait), *_size_names(scores), "Classes"]
    header += ["Balanced accuracy", "Accuracy", "AUROC", f"Cost per {scores.per}"]
    rows: Rows = [
        [
            level_name(name, each),
            *_sizes(scores, each.n, each.groups),
            len(each.per_class),
            *(figure_of(each, field) for field in ("balanced_accuracy", "accuracy", "auroc", "cost_per_image")),
        ]
        for name, each in scores.subgroups[trait].items()
    ]
    return table(trait_file(scores, trait), f"By {trait}", header, rows)


def subgroup_cancers(scores: Scores, trait: str) -> Table:
    rows: Rows = [
        [level_name(name, each), each.malignant.missed, each.malignant.n, each.malignant.share, each.malignant.auroc]
        for name, each in scores.subgroups[trait].items()
    ]
    header = [
        trait_heading(trait),
        "Cancers missed",
        f"{plural(scores.per)} of cancer",
        "Share missed",
        "AUROC, malignant against benign",
    ]
    return table(f"{trait_file(scores, trait)}-cancers", f"Cancers by {trait}", header, rows)


def subgroup_classes(scores: Scores, trait: str) -> Table:
    rows: Rows = [
        [f"{level}: {name}", found.n, found.sensitivity, found.auroc]
        for level, each in scores.subgroups[trait].items()
        for name, found in each.per_class.items()
    ]
    header = [f"{trait_heading(trait)}: class", plural(scores.per), "Sensitivity", "AUROC"]
    return table(f"{trait_file(scores, trait)}-classes", f"By {trait} and class", header, rows)


def level_name(name: str, subgroup: Subgroup) -> str:
    return f"{name} *" if subgroup.too_small else name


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
    rows: Rows = [[name, float(weight), *_headline(each)] for (name, each), weight in weighted]
    return table("members", "Members", ["Member", "Weight", "Balanced accuracy", "Accuracy", "Total cost"], rows)


def rules(fused: Fused) -> Table:
    own = f"{fused.fusion.rule} (this model)"
    rows: Rows = [[own if name == fused.fusion.rule else name, *_headline(each)] for name, each in fused.rules.items()]
    return table("rules", "Rules", ["Rule", "Balanced accuracy", "Accuracy", "Total cost"], rows, chosen=own)


def _headline(each: Headline) -> list[Cell]:
    return [figure_of(each, field) for field in ("balanced_accuracy", "accuracy", "total_cost")]


def _size_names(scores: Scores) -> list[str]:
    return [plural(noun) for noun in dict.fromkeys((scores.per, scores.unit))]


def _sizes(scores: Scores, rows: int, groups: int) -> list[int]:
    return [rows] if scores.unit == scores.per else [rows, groups]


def _counts(name: str, title: str, header: list[str], classes: Sequence[str], counts: list[list[int]]) -> Table:
    def shaded(count: int, total: int) -> Cell:
        if not count:
            return cell(0)
        share = count / total
        remark = percent(share, 2 if share >= 0.1 else 1).replace("over ", ">") if share >= 0.01 else "<1%"
        return Cell(count, f"{count:,}", remark=remark, shade=share)

    rows = [[cell(true), *(shaded(n, sum(row)) for n in row)] for true, row in zip(classes, counts, strict=True)]
    return Table(name, title, header, rows, matrix=True)
