"""The tables and the learning curve of ``dermtail adapt``."""

from collections.abc import Sequence

from dermtail.evaluation.adaptation import CurvePoint, WayTrial
from dermtail.report.canvas import Plot, numbered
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
    rows: Rows = [[f"{each.groups:,}", each.balanced_accuracy, each.loss] for each in curve]
    return table("learning-curve", "The learning curve", [f"Local {unit}s", "Balanced accuracy", "Log loss"], rows)


def learning_curve(curve: Sequence[CurvePoint], unit: str) -> list[Plot]:
    sizes = [each.groups for each in curve]
    across = Scale.over(f"local {unit}s", [0, *sizes], integer=True)
    figures = {
        "Log loss": [each.loss for each in curve],
        "Balanced accuracy": [each.balanced_accuracy for each in curve],
    }
    panels = [Panel(name, across, Scale.over("", own), [Line(sizes, own, dots=4)]) for name, own in figures.items()]
    return numbered("learning-curve", f"Validation log loss and balanced accuracy, by local {unit}s", sheets(panels, 3))
