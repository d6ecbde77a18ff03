"""The plots of a study of training methods."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import auc, roc_curve

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.scores import TIERS
from dermtail.report.canvas import COLOURS, PAGE_WIDTH, as_picture, panels, text_width, wrapped
from dermtail.report.grid import Line, Panel, Scale, sheets

_MOST_DOTS = 150
_MARKS = "o^sDvP*X<>phH8d"


@as_picture
def scores(table: pd.DataFrame, runs: pd.DataFrame) -> Figure:
    """Each seed's balanced accuracy, and each method's gain with its interval."""
    names = list(table.method.unique())
    figure, (left, right) = panels(2, 2, 1.2 + 0.33 * len(names))
    for shift, colour, rule in zip((-0.17, 0.17), COLOURS, table.decision.unique(), strict=False):
        own, rows = runs[runs.decision == rule], table[table.decision == rule]
        places = np.arange(len(names)) + shift
        left.plot(own["all"], own.method.map(names.index) + shift, ".", color=colour, alpha=0.45, label=rule)
        left.plot(rows["all"], places, "|", color=colour, ms=9, mew=2)
        right.hlines(places, rows.all_gain_low, rows.all_gain_high, color=colour, lw=1.2)
        right.plot(rows.all_gain, places, "o", color=colour, ms=3.5)
    right.axvline(0, color="#888888", lw=0.8)
    for panel, measure in ((left, "balanced accuracy"), (right, "gain, with its 95% interval")):
        panel.set(xlabel=measure, ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names if panel is left else [""] * len(names))
        panel.grid(axis="y", color="#eeeeee")
        panel.locator_params(axis="x", nbins=6)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, markerscale=2)
    return figure


@as_picture
def class_tail(classes: Sequence[str], counts: Ints, tiers: Sequence[str]) -> Figure:
    order = np.argsort(-counts, kind="stable")
    names = [wrapped(classes[at], 5) for at in order]
    figure, (panel,) = panels(1, 1, 0.9 + len(names) * (0.06 + 0.15 * _most_lines(names)))
    for tier, colour in zip(TIERS, COLOURS, strict=False):
        if places := [place for place, at in enumerate(order) if tiers[at] == tier]:
            panel.bar_label(panel.barh(places, counts[order][places], color=colour, label=tier), fmt=" {:,.0f}")
    panel.set_yticks(range(len(names)), names)
    panel.set(xlabel="training images", ylim=(len(names) - 0.4, -0.6))
    panel.legend(frameon=False, loc="lower right")
    return figure


@as_picture
def loss_curves(p: Floats, curves: Mapping[str, Floats]) -> Figure:
    figure, (plain, logarithmic) = panels(2, 2, 3.1)
    for (name, curve), colour, line in zip(curves.items(), COLOURS, ("-", "-", "--", ":"), strict=False):
        plain.plot(p, curve, line, color=colour, label=name)
        logarithmic.semilogx(p, curve, line, color=colour)
    plain.set(xlabel="probability of the true class", ylabel="loss", ylim=(0, 5))
    logarithmic.set(xlabel="the same, on a logarithmic scale")
    logarithmic.xaxis.set_major_formatter("{x:g}")
    plain.legend(frameon=False)
    return figure


@as_picture
def feature_maps(maps: Mapping[str, Floats], labels: Labels) -> Figure:
    names = [wrapped(labels.classes[at], 4) for at in _commonest(labels)]
    across = max(1, int(PAGE_WIDTH / (0.7 + max(text_width(line) for name in names for line in name.split("\n")))))
    figure, axes = panels(len(maps), 2, 4.4 + -(-len(names) // across) * (0.05 + 0.15 * _most_lines(names)))
    for panel, (name, points) in zip(axes, maps.items(), strict=True):
        for rank, at in enumerate(_commonest(labels)):
            mark, colour = _MARKS[rank // len(COLOURS) % len(_MARKS)], COLOURS[rank % len(COLOURS)]
            panel.plot(*points[labels.targets == at].T, mark, color=colour, ms=3, mew=0)
        panel.set(title=name, xticks=[], yticks=[])
    figure.legend(axes[0].get_lines(), names, loc="outside lower center", ncols=across, frameon=False, markerscale=2.5)
    return figure


@as_picture
def confidence(courses: Mapping[str, Floats], classes: Mapping[str, Bools]) -> Figure:
    """From ``[epoch, row]``: a dot for each image and epoch, and the median as a line."""
    figure, axes = panels(len(courses) * len(classes), len(classes), 2.6)
    cases = [(method, name, course[:, rows]) for method, course in courses.items() for name, rows in classes.items()]
    for panel, (method, name, course) in zip(axes, cases, strict=True):
        epochs, dots = np.arange(1, len(course) + 1), course[:, :_MOST_DOTS]
        places = epochs[:, None] + np.linspace(-0.3, 0.3, dots.shape[1])
        panel.plot(places.ravel(), dots.ravel(), ".", color=COLOURS[0], ms=4, mew=0, alpha=0.5, rasterized=True)
        panel.plot(epochs, np.median(course, axis=1), color=COLOURS[1])
        panel.set_title(wrapped(f"{method}: {name}", 3.8), fontsize=10)
        panel.set(xlabel="epoch", ylabel="probability of the true class", ylim=(-0.03, 1.03))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@as_picture
def roc_by_class(method: str, probabilities: Floats, labels: Labels) -> Figure:
    """A panel for each class."""
    drawn = []
    for at in _commonest(labels) if np.count_nonzero(labels.counts()) > 1 else ():
        alarms, hits, _ = roc_curve(labels.targets == at, probabilities[:, at])
        lines, note = [Line(alarms, hits, label=method)], f"AUROC {auc(alarms, hits):.3f}"
        drawn.append(Panel(labels.classes[at], Scale("1 − specificity"), Scale("sensitivity"), lines, note))
    return sheets(drawn, 5, paged=False)[0] if drawn else Figure()


@as_picture
def learning(courses: Mapping[str, tuple[Sequence[Epoch], Floats]]) -> Figure:
    """From each method's history and its ``[epoch, row]`` probabilities of the true class."""
    figure, axes = panels(3, 3, 3.1)
    measures = ("training loss (each stage's own)", "validation cross-entropy", "validation balanced accuracy")
    for (name, (history, given)), colour in zip(courses.items(), COLOURS, strict=False):
        surprise = -np.log(np.maximum(given, 1e-30)).mean(axis=1)
        curves = ([each.loss for each in history], surprise, [each.balanced_accuracy for each in history])
        for panel, measure, curve in zip(axes, measures, curves, strict=True):
            panel.plot(np.arange(1, len(history) + 1), curve, ".-", color=colour, lw=1.2, label=name)
            for switch in (b.epoch for a, b in pairwise(history) if a.stage != b.stage):
                panel.axvline(switch - 0.5, color=colour, ls="--", lw=1)
            panel.set(xlabel="epoch", ylabel=measure)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes[0].legend(frameon=False)
    return figure


def _commonest(labels: Labels) -> list[int]:
    counts = labels.counts()
    return [int(at) for at in np.argsort(-counts, kind="stable") if counts[at]]


def _most_lines(names: Sequence[str]) -> int:
    return max(name.count("\n") + 1 for name in names)
