"""The page of ``dermtail study fusion``."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dermtail import notes
from dermtail.data.labels.labels import Labels
from dermtail.fusion.costs import Costs
from dermtail.report.canvas import COLOURS, Plot, as_picture, numbered, styled
from dermtail.report.grid import Line, Panel, Scale, sheets
from dermtail.report.page import render

_MEASURES = {"accuracy": "Accuracy", "cost_a": "Total cost under A", "cost_b": "Total cost under B"}


@dataclass(frozen=True)
class StudyTables:
    """``sweep`` and ``classes`` have means and deviations over the draws. ``pool`` scores each rule on the whole pool
    and ``members`` each member alone, with intervals."""

    sweep: pd.DataFrame
    classes: pd.DataFrame
    pool: pd.DataFrame
    members: pd.DataFrame


def answer(pool: pd.DataFrame) -> list[str]:
    """The rules that lead with all the members."""
    rules = pool.set_index("rule")
    a, b, right = rules.cost_a.idxmin(), rules.cost_b.idxmin(), rules.accuracy.idxmax()
    return [
        f"The least cost is that of '{a}' under matrix A, and of '{b}' under B.",
        f"The best accuracy, {rules.accuracy.max():.3f}, is that of '{right}'.",
        "Next, check the intervals, since a lead may be chance. Then fit a rule with `dermtail fuse --rule`.",
    ]


def write_study(path: Path, tables: StudyTables, labels: Labels, costs: Mapping[str, Costs]) -> None:
    page = render(
        "fusion_study.html",
        title="Fusion study",
        said=answer(tables.pool),
        notes=notes.current(),
        labels=labels,
        groups=len(np.unique(labels.groups)),
        floors={name: labels.counts() @ np.diagonal(each.values) for name, each in costs.items()},
        costs=costs,
        rows={name: frame.to_dict("records") for name, frame in vars(tables).items()},
        overall=_overall(tables.sweep),
        papers=_overall(tables.sweep[tables.sweep.rule.str.match("vote|average|af|cs-af")]),
        sensitivity=_by_class(tables.classes, "sensitivity"),
        specificity=_by_class(tables.classes, "specificity"),
    )
    path.write_text(page, encoding="utf-8")


@as_picture
def _overall(sweep: pd.DataFrame) -> Figure:
    members = Scale.over("members", sweep.members, integer=True)
    drawn = [
        Panel(title, members, Scale.over("", sweep[name]), _lines(sweep, name)) for name, title in _MEASURES.items()
    ]
    return sheets(drawn, 3)[0]


def _by_class(classes: pd.DataFrame, measure: str) -> list[Plot]:
    members, drawn = Scale.over("members", classes.members, integer=True), []
    for name, own in classes.groupby("class", sort=False):
        drawn.append(Panel(str(name), members, Scale.over(measure, own[measure]), _lines(own, measure)))
    with styled():
        return numbered(measure, f"{measure.capitalize()} of each rule for each class", sheets(drawn))


def _lines(frame: pd.DataFrame, measure: str) -> list[Line]:
    """A colour for each family of rules, and dashes for a rule that uses matrix B."""
    families, lines = list(dict.fromkeys(rule.partition(" (")[0] for rule in frame.rule)), []
    for rule in frame.rule.unique():
        rows, colour = frame[frame.rule == rule], COLOURS[families.index(rule.partition(" (")[0])]
        dashes, dots = ("--", 2) if rule.endswith("(B)") else ("-", 3.5)
        lines.append(Line(rows.members, rows[measure], colour, dashes, dots=dots, label=rule))
    return lines
