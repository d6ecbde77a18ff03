"""The tables and the learning curve of ``dermtail adapt``."""

from collections.abc import Sequence

import numpy as np

from dermtail.evaluation.adaptation import CurvePoint, WayTrial
from dermtail.evaluation.intervals import Estimate
from dermtail.report.canvas import GREY, Plot, numbered
from dermtail.report.grid import Line, Panel, Scale, sheets
from dermtail.report.tables import Rows, Table, cell, table


def ways(trials: Sequence[WayTrial], chosen: str) -> Table:
    rows: Rows = [
        [each.way, each.balanced_accuracy, each.loss, each.against, cell(each.gain, signed=True), each.standard_error]
        for each in trials
    ]
    header = ["Way", "Balanced accuracy", "Log loss", "Against", "Gain in log loss", "Standard error"]
    shown = len(header) if len(trials) > 1 else 3
    return table("ways", "The ways of adapting", header[:shown], [row[:shown] for row in rows], chosen)


def curve_table(curve: Sequence[CurvePoint], unit: str) -> Table:
    rows: Rows = [[f"{each.groups:,}", each.balanced_accuracy_estimate, each.loss_estimate] for each in curve]
    return table("learning-curve", "The learning curve", [f"Local {unit}s", "Balanced accuracy", "Log loss"], rows)


def learning_curve(curve: Sequence[CurvePoint], unit: str) -> list[Plot]:
    sizes = [each.groups for each in curve]
    across = Scale.over(f"local {unit}s", [0, *sizes], integer=True)

    def panel(name: str, estimates: list[Estimate]) -> Panel:
        bars = np.ravel([(each.low, each.high, np.nan) for each in estimates])
        lines = [Line(np.repeat(sizes, 3), bars, GREY), Line(sizes, [each.value for each in estimates], dots=4)]
        return Panel(name, across, Scale.over("", np.r_[bars, lines[1].y]), lines)

    panels = [
        panel("Log loss", [each.loss_estimate for each in curve]),
        panel("Balanced accuracy", [each.balanced_accuracy_estimate for each in curve]),
    ]
    description = f"Cross-validated log loss and balanced accuracy with their 95% intervals, by local {unit}s"
    return numbered("learning-curve", description, sheets(panels, 3))
