"""The page of ``dermtail study fusion``."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dermtail.data.labels.labels import Labels
from dermtail.fusion.costs import Costs
from dermtail.notes import Notes
from dermtail.report.canvas import COLOURS, as_picture, panels
from dermtail.report.figures import MOST_PANELS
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


def write_study(path: Path, tables: StudyTables, labels: Labels, costs: Mapping[str, Costs], notes: Notes) -> None:
    page = render(
        "fusion_study.html",
        title="Fusion study",
        notes=notes,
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
    figure, axes = panels(len(_MEASURES), 3, 3.6)
    for panel, (measure, title) in zip(axes, _MEASURES.items(), strict=True):
        _lines(panel, sweep, measure, title)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


@as_picture
def _by_class(classes: pd.DataFrame, measure: str) -> Figure:
    names = classes["class"].unique()[:MOST_PANELS]
    figure, axes = panels(len(names), 4, 2.7)
    for panel, name in zip(axes, names, strict=True):
        _lines(panel, classes[classes["class"] == name], measure, name)
    figure.supylabel(measure, fontsize=9)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _lines(panel: Axes, frame: pd.DataFrame, measure: str, title: str) -> None:
    """A colour for each family of rules; a dashed line and an open mark for a rule that uses matrix B."""
    families = list(dict.fromkeys(rule.partition(" (")[0] for rule in frame.rule))
    for rule in frame.rule.unique():
        rows, under_b = frame[frame.rule == rule], rule.endswith("(B)")
        colour = COLOURS[families.index(rule.partition(" (")[0])]
        face, line = ("white", "--") if under_b else (colour, "-")
        panel.plot(rows.members, rows[measure], "o", ls=line, color=colour, mfc=face, ms=4, lw=1.2, label=rule)
    panel.set(xlabel="members", xticks=frame.members.unique()[:: 1 + frame.members.nunique() // 8])
    panel.set_title(title, fontsize=10)
