"""The report's plots of two classes, of learning, and of differences between models."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from dermtail.evaluation.detection import LEAST_SENSITIVITY
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.intervals import Estimate
from dermtail.report.canvas import COLOURS, GREY, panels, wrapped
from dermtail.report.content import Part
from dermtail.report.grid import Line, Panel, Scale, sheets
from dermtail.report.wording import digits

_TALLEST = 9.5


def precision_recall(part: Part) -> Figure:
    """For two classes: precision against recall, and the part of the ROC curve that the partial AUC measures."""
    binary, labels = part.scores.binary, part.cases.labels
    assert binary is not None
    at, cancers = labels.classes.index(binary.positive), part.scores.malignant
    own = cancers if len(cancers.classes) == 1 else part.scores.per_class[binary.positive]
    arguments = (labels.targets == at, part.cases.predictions.probabilities[:, at])
    figure, (left, right) = panels(2, 2, 3.3)
    precision, recall, _ = precision_recall_curve(*arguments, drop_intermediate=True)
    left.step(recall, np.r_[precision[:-1], precision[-2]], where="post", color=COLOURS[0])
    left.axhline(binary.prevalence, color=GREY, lw=0.8, label="chance")
    left.plot(
        own.sensitivity.value, binary.positive_predictive_value.value, "o", color=COLOURS[1], label="the decisions"
    )
    left.set(xlim=(-0.02, 1.02), xlabel="recall (sensitivity)", ylabel="precision (positive predictive value)")
    left.set(**({"yscale": "log"} if binary.prevalence < 0.01 else {"ylim": (-0.02, 1.02)}))
    left.yaxis.set_major_formatter(lambda value, _: digits(value))
    left.yaxis.set_minor_formatter(NullFormatter())
    left.legend(frameon=False)
    alarms, hits, _ = roc_curve(*arguments)
    right.plot(alarms, hits, color=COLOURS[0])
    right.fill_between(
        alarms, LEAST_SENSITIVITY, hits, hits >= LEAST_SENSITIVITY, interpolate=True, color=COLOURS[5], alpha=0.4
    )
    right.plot(1 - own.specificity.value, own.sensitivity.value, "o", color=COLOURS[1])
    right.plot([0, 1], [0, 1], color=GREY, lw=0.8, zorder=0)
    right.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel="1 − specificity", ylabel="sensitivity")
    return figure


def learning_curves(histories: Mapping[str, Sequence[Sequence[Epoch]]]) -> list[Figure]:
    """Two panels a member, and one line a fold."""
    scores = [each.balanced_accuracy for folds in histories.values() for history in folds for each in history]
    score_scale, drawn = Scale.over("balanced accuracy", scores), []
    for name, folds in histories.items():
        epochs = Scale.over("epoch", [each.epoch for history in folds for each in history], integer=True)
        loss_scale = Scale.over("training loss", [each.loss for history in folds for each in history])
        switches = sorted({(b.epoch, b.stage) for history in folds for a, b in pairwise(history) if a.stage != b.stage})
        losses, accuracies = [], []
        for history in folds:
            steps, kept = [each.epoch for each in history], next(each for each in history if each.kept)
            losses.append(Line(steps, [each.loss for each in history], width=1, dots=2))
            accuracies.append(Line(steps, [each.balanced_accuracy for each in history], COLOURS[2], width=1, dots=2))
            accuracies.append(Line([kept.epoch], [kept.balanced_accuracy], COLOURS[6], "", dots=5, label="kept"))
        for scale, lines in ((loss_scale, losses), (score_scale, accuracies)):
            for epoch, stage in switches:
                lines.append(Line([epoch - 0.5] * 2, [scale.low, scale.high], COLOURS[1], "--", 1, label=f"to {stage}"))
            drawn.append(Panel(name, epochs, scale, lines))
    return sheets(drawn)


def forest(measure: str, rows: Sequence[str], differences: Mapping[str, Sequence[Estimate]]) -> list[Figure]:
    """A dot and an interval for each row and pair of models, on as many sheets as the rows need."""
    names = [wrapped(name, 3.6) for name in rows]
    lines = max(name.count("\n") + 1 for name in names)
    step = 0.12 + max(0.16 * lines, 0.1 * len(differences))
    most, figures = max(1, int(_TALLEST / step)), []
    for start in range(0, len(names), most):
        shown = names[start : start + most]
        figure, (panel,) = panels(1, 1, 0.7 + 0.2 * len(differences) + step * len(shown))
        for number, (pair, estimates) in enumerate(differences.items()):
            own = estimates[start : start + most]
            places = np.arange(len(own)) + 0.7 * ((number + 0.5) / len(differences) - 0.5)
            colour, mark = COLOURS[(number + 1) % len(COLOURS)], "osD^v"[number % 5]
            panel.hlines(places, [each.low for each in own], [each.high for each in own], color=colour, lw=1.2)
            panel.plot([each.value for each in own], places, mark, color=colour, ms=4, label=pair)
        panel.axvline(0, color=GREY, lw=0.8, zorder=0)
        panel.set_yticks(range(len(shown)), shown)
        panel.set(xlabel=f"difference{measure}, with its 95% interval", ylim=(len(shown) - 0.5, -0.5))
        pairs = [wrapped(pair, 8.5) for pair in differences]
        figure.legend(panel.get_lines()[:-1], pairs, loc="outside lower right", frameon=False)
        figures.append(figure)
    return figures
