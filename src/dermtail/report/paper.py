"""What ``--figures`` writes: the figures and tables of an external validation, and a draft of its methods."""

from collections.abc import Mapping, Sequence

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import named_level, trait_heading
from dermtail.evaluation.bands import DRAWS
from dermtail.evaluation.differences import Differences
from dermtail.evaluation.flow import Stage
from dermtail.evaluation.scores import Scores
from dermtail.report import paper_plots, score_tables
from dermtail.report.canvas import Plot, styled
from dermtail.report.card import plain
from dermtail.report.comparison_tables import SideBySide
from dermtail.report.content import Part
from dermtail.report.curves import curves
from dermtail.report.page import Page, captions, render
from dermtail.report.tables import Figures, Rows, Table, figure_of, table
from dermtail.report.wording import NOT_ADJUSTED, percent, plural

_REFERRALS: Figures = {
    "Cancers referred (sensitivity)": ("triage", "sensitivity"),
    "Melanomas referred": ("triage", "melanomas", "share"),
    "Benign not referred (specificity)": ("triage", "specificity"),
    "All referred": ("triage", "referral_rate"),
    "Positive predictive value": ("triage", "positive_predictive_value"),
    "Negative predictive value": ("triage", "negative_predictive_value"),
    "AUROC for cancer": ("malignant", "auroc"),
    "Calibration slope of the risk": ("malignant", "calibration_slope"),
    "Calibration intercept of the risk": ("malignant", "calibration_intercept"),
}


def paper(parts: Mapping[str, Part], differences: Mapping[str, Differences], flow: Sequence[Stage]) -> Page:
    """Its ``text`` is the methods, in Markdown. A model alone needs no name."""
    first = next(iter(parts.values()))
    scores, labels, triage = first.scores, first.cases.labels, first.scores.triage
    has_both = 0 < scores.malignant.n < scores.n
    detail = [] if scores.unit == scores.per else [f"of {scores.groups:,} {scores.unit}s"]
    detail += [f"{scores.malignant.n:,} with cancer"] if triage else []
    with styled():
        plots = [Plot("flow", "The flow of cases", paper_plots.flow(flow, "\n".join(detail)))]
        if has_both:
            plots += [Plot(draw.__name__, "", draw(parts)) for draw in (paper_plots.roc, paper_plots.calibration)]
        else:
            drawn = curves(parts)
            plots += [*drawn["roc"], *drawn["calibration"]]
    figures = {**(_REFERRALS if triage else {}), **score_tables.OVERALL, "Brier score": "brier"}
    if triage and not triage.melanomas:
        del figures["Melanomas referred"]
    if differences:
        sides = SideBySide({name: part.scores for name, part in parts.items()}, differences)
        tables = [sides.of("overall", "Overall", figures), sides.by_class()[0]]
    else:
        tables = [score_tables.overall({"Value": scores}, figures), score_tables.by_class(scores)]
        tables += [score_tables.referrals(scores)] if triage else []
    tables += [_cohort(labels, scores), _subgroups({name: part.scores for name, part in parts.items()})]
    tables += [score_tables.readers(scores.readers, scores.per)] if scores.readers else []
    public = notes.current().shareable("The terminal showed")  # These files go to a journal.
    content = {"parts": parts, "main": first, "flow": flow, "has_both": has_both, "notes": public}
    methods = render("methods.md", plain=plain, draws=DRAWS, **content) + "\n"
    said = [*([NOT_ADJUSTED] if differences or scores.readers else []), *captions(first, public)]
    return Page(methods, [each for each in tables if each.rows], plots, said)


def _cohort(labels: Labels, scores: Scores) -> Table:
    """Each count is of rows, with its share of the column."""
    names, everyone = labels.names(), np.ones(len(labels), bool)
    cancer = np.isin(names, scores.malignant.classes)
    columns = {"All": everyone} | ({"Cancer": cancer, "Benign": ~cancer} if scores.triage else {})

    def counts(rows: Bools) -> list[str]:
        found = [(int((rows & own).sum()), int(own.sum())) for own in columns.values()]
        return [f"{n:,} ({percent(n / whole)})" if n else "0" for n, whole in found]

    units = {"image": None, "lesion": labels.lesions, labels.unit: labels.groups} | {labels.per: np.arange(len(labels))}
    rows: Rows = [
        [plural(unit), *(f"{len(np.unique(ids[own])):,}" for own in columns.values())]
        for unit, ids in units.items()
        if ids is not None
    ]
    rows += [[f"Diagnosis: {name}", *counts(names == name)] for name in sorted(set(names))]
    for trait, levels in scores.subgroups.items():
        own, heading = labels.traits[trait], trait_heading(trait)
        rows += [[f"{heading}: {named_level(trait, level)}", *counts(own == level)] for level in levels]
    return table("cohort", "The cohort", ["Characteristic", *columns], rows)


def _subgroups(models: Mapping[str, Scores]) -> Table:
    first = next(iter(models.values()))
    columns: Figures = {plural(first.per): "n", **score_tables.BY_SUBGROUP}
    if first.triage:
        of_cancers = {"Cancers": "n", **score_tables.OF_CANCERS}
        columns = {plural(first.per): "n", **{title: ("malignant", field) for title, field in of_cancers.items()}}
    rows: Rows = [
        [
            f"{trait_heading(trait)}: {score_tables.level_name(first, trait, level)}" + f", {name}" * bool(name),
            *(figure_of(scores.subgroups[trait][level], place) for place in columns.values()),
        ]
        for trait, levels in first.subgroups.items()
        for level in levels
        for name, scores in models.items()
    ]
    return table("subgroups", "Subgroups", ["Subgroup", *columns], rows)
