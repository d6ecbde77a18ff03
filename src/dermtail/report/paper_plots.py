"""The figures of an external validation, each one journal column wide."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.bands import calibration_band, roc_band
from dermtail.evaluation.flow import Stage
from dermtail.predictions.table import risk_of
from dermtail.report.canvas import COLOURS, GREY, wrapped
from dermtail.report.content import Part
from dermtail.report.tables import cell
from dermtail.report.wording import percent

COLUMN = 89 / 25.4
"""In inches."""

_SMALL, _LINE = 7, 0.14
_DASHES, _MARKS = ("-", "--", "-.", ":"), "s^Dv<>PX"


def roc(parts: Mapping[str, Part]) -> Figure:
    """A model alone has its operating point labelled, and any readers beside it."""
    first = next(iter(parts.values())).scores
    readers = first.readers.each if first.readers else {}
    figure, (axes,) = _figure(3.3 + _LINE * (2 * len(parts) + min(len(readers), len(_MARKS))))
    for at, (name, part) in enumerate(parts.items()):
        scores, colour, (risk, positive, groups) = part.scores, COLOURS[at % len(COLOURS)], _outcomes(part)
        assert scores.triage is not None
        label = _name(name or "Model")
        if not scores.calls_only:
            band = roc_band(risk, positive, groups)
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, lw=0)
            label += f", AUROC {cell(scores.malignant.auroc)}"
            axes.plot(*roc_curve(positive, risk)[:2], _DASHES[at % 4], color=colour, lw=1.2, label=label)
        found, cleared = scores.triage.sensitivity.value, scores.triage.specificity.value
        axes.plot(1 - cleared, found, "o", color=colour, mec="black", ms=6, label=label * scores.calls_only, zorder=4)
        if len(parts) == 1:
            threshold = scores.triage.threshold
            rule = "The decisions" if threshold is None else f"Refer at a risk of {percent(threshold)}"
            text = f"{rule}\nSensitivity {percent(found)}\nSpecificity {percent(cleared)}"
            line = {"arrowstyle": "-", "lw": 0.6, "relpos": (0.5, 1), "shrinkB": 4}
            axes.annotate(text, (1 - cleared, found), (0.98, 0.04), ha="right", size=_SMALL, arrowprops=line)
    for at, (name, each) in enumerate(readers.items()):
        is_named = len(readers) <= len(_MARKS)
        label = _name(name) if is_named else f"{len(readers)} readers" * (at == 0)
        point = (1 - each.specificity.value, each.sensitivity.value)
        axes.plot(*point, _MARKS[at * is_named], color=COLOURS[1], mfc="none", ms=5, label=label, zorder=3)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    return _finished(figure, axes)


def calibration(parts: Mapping[str, Part]) -> Figure:
    """Below it, the risks of the cancers point up, and those of the benign cases down."""
    figure, (axes, below) = _figure(4 + 2 * _LINE * len(parts), 4, 1)
    for at, (name, part) in enumerate(parts.items()):
        colour, (risk, positive, groups), found = COLOURS[at % len(COLOURS)], _outcomes(part), part.scores.malignant
        if not part.scores.calls_only and (band := calibration_band(risk, positive, groups)):
            label = f"{_name(name or 'Model')}: slope {cell(found.calibration_slope)},"
            label += f"\nintercept {cell(found.calibration_intercept)}"
            axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, lw=0)
            axes.plot(band.x, band.y, _DASHES[at % 4], color=colour, lw=1.2, label=label)
        for rows, sign in ((positive, 1), (~positive, -1)):
            counts, edges = np.histogram(risk[rows], 25, (0, 1))
            below.stairs(sign * counts, edges, fill=len(parts) == 1, color=colour, alpha=0.9 if sign > 0 else 0.5)
    below.axhline(0, color="black", lw=0.5)
    below.yaxis.set_major_formatter(lambda value, _: f"{abs(value):,g}")
    below.set(xlabel="Predicted risk of cancer", ylabel="Benign  Cancer")
    below.yaxis.label.set_fontsize(_SMALL)
    axes.set(ylabel="Observed share of cancers")
    return _finished(figure, axes)


def flow(stages: Sequence[Stage], detail: str) -> Figure:
    """A box for each stage, and the exclusions beside the arrows. ``detail`` goes into the last box."""
    boxes = []
    for stage in stages:
        boxes.append((0.8, f"{stage.title}\n{stage.n:,} {stage.per}s" + f"\n{detail}" * (stage is stages[-1])))
        if stage.excluded:
            reasons = [wrapped(f"{reason}: {n:,}", 2.7) for reason, n in stage.excluded]
            boxes.append((1.2, "\n".join([f"Excluded: {sum(n for _, n in stage.excluded):,}", *reasons])))
    heights = [_LINE * (text.count("\n") + 1) + 0.36 for _, text in boxes]
    figure = Figure(figsize=(COLUMN, top := sum(heights)))
    axes, last = figure.add_axes((0, 0, 1, 1), xlim=(0, COLUMN), ylim=(0, top)), None
    axes.set_axis_off()
    frame, arrow = {"facecolor": "white", "lw": 0.7, "pad": 4}, {"arrowstyle": "->", "lw": 0.7, "color": "black"}
    for (x, text), height in zip(boxes, heights, strict=True):
        y, top = top - height / 2, top - height
        if x > 1:
            axes.text(x, y, text, va="center", size=_SMALL, bbox=frame)
            axes.annotate("", (x - 0.05, y), (0.77, y), arrowprops=arrow)
            continue
        axes.text(x, y, text, ha="center", va="center", size=_SMALL + 1, bbox=frame, zorder=5)
        if last is not None:
            axes.annotate("", (x, y + height / 2 - 0.15), (x, last), arrowprops=arrow)
        last = y
    return figure


def _outcomes(part: Part) -> tuple[Floats, Bools, Ints]:
    labels, cancers = part.cases.labels, part.scores.malignant.classes
    risk = risk_of(part.cases.predictions.probabilities, labels.classes, cancers)
    return risk, np.isin(labels.classes, cancers)[labels.targets], labels.groups


def _name(name: str) -> str:
    """matplotlib leaves a label that starts with an underscore out of the legend."""
    return " " * name.startswith("_") + wrapped(name, 1.9)


def _figure(height: float, *shares: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(COLUMN, height), layout="constrained")
    panels = figure.subplots(len(shares) or 1, sharex=True, squeeze=False, height_ratios=shares or None)
    return figure, list(panels[:, 0])


def _finished(figure: Figure, axes: Axes) -> Figure:
    axes.plot([0, 1], [0, 1], color=GREY, lw=0.7, zorder=0)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for each in figure.axes:
        each.tick_params(labelsize=_SMALL + 1)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower left", frameon=False, fontsize=_SMALL)
    return figure
