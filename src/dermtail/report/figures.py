"""The report's plots."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.binary import LEAST_SENSITIVITY
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.intervals import clopper_pearson
from dermtail.evaluation.metrics import confidence_bins
from dermtail.report.canvas import COLOURS, as_picture, panels
from dermtail.report.content import Part

MOST_PANELS = 16


@as_picture
def roc_curves(part: Part) -> Figure:
    """Each class against the rest, with the point at which the model's calls stand."""
    shown = _shown_classes(part)
    figure, axes = panels(len(shown), 4, 2.45)
    for panel, (at, name) in zip(axes, shown, strict=True):
        scores = part.scores.per_class[name]
        if not np.isnan(scores.auroc.value):
            positive = part.cases.labels.targets == at
            panel.plot(*roc_curve(positive, part.cases.predictions.probabilities[:, at])[:2], color=COLOURS[0])
            panel.plot(1 - scores.specificity.value, scores.sensitivity.value, "o", color=COLOURS[1], clip_on=False)
            panel.text(1, 0.04, f"AUROC {scores.auroc.value:.3f}", ha="right")
        _unit_square(panel, name, "1 − specificity", "sensitivity")
    return figure


@as_picture
def precision_recall(part: Part) -> Figure:
    """For two classes: precision against recall, and the part of the ROC curve that the partial AUC measures."""
    binary, labels = part.scores.binary, part.cases.labels
    assert binary is not None
    at, own = labels.classes.index(binary.positive), part.scores.per_class[binary.positive]
    arguments = (labels.targets == at, part.cases.predictions.probabilities[:, at])
    figure, (left, right) = panels(2, 2, 3.3)
    precision, recall, _ = precision_recall_curve(*arguments, drop_intermediate=True)
    left.step(recall, np.r_[precision[:-1], precision[-2]], where="post", color=COLOURS[0])
    left.axhline(binary.prevalence, color="#bbbbbb", lw=0.8, label="chance")
    left.plot(
        own.sensitivity.value, binary.positive_predictive_value.value, "o", color=COLOURS[1], label="the model's calls"
    )
    left.set(xlim=(-0.02, 1.02), xlabel="recall (sensitivity)", ylabel="precision (positive predictive value)")
    left.set(**({"yscale": "log"} if binary.prevalence < 0.01 else {"ylim": (-0.02, 1.02)}))
    left.legend(frameon=False)
    alarms, hits, _ = roc_curve(*arguments)
    right.plot(alarms, hits, color=COLOURS[0])
    right.fill_between(
        alarms, LEAST_SENSITIVITY, hits, hits >= LEAST_SENSITIVITY, interpolate=True, color=COLOURS[5], alpha=0.4
    )
    right.plot(1 - own.specificity.value, own.sensitivity.value, "o", color=COLOURS[1])
    _unit_square(right, "", "1 − specificity", "sensitivity")
    return figure


@as_picture
def reliability(part: Part) -> Figure:
    """Stated probability against observed frequency: for the likeliest class, then for each class."""
    labels, probabilities = part.cases.labels, part.cases.predictions.probabilities
    events = [("Likeliest class", probabilities.max(axis=1), probabilities.argmax(axis=1) == labels.targets)]
    events += [(name, probabilities[:, at], labels.targets == at) for at, name in _shown_classes(part)]
    figure, axes = panels(len(events), 4, 2.45)
    for panel, (name, stated, happened) in zip(axes, events, strict=True):
        _reliability_points(panel, stated, happened, labels.groups)
        _unit_square(panel, name, "stated probability", "observed share")
    return figure


@as_picture
def learning_curves(histories: Mapping[str, Sequence[Sequence[Epoch]]]) -> Figure:
    """Two panels a member, and one line a fold."""
    shown = list(histories.items())[:MOST_PANELS]
    figure, axes = panels(2 * len(shown), 2 if len(shown) < 3 else 4, 2.3)
    for score in axes[3::2]:
        score.sharey(axes[1])
    for (name, folds), loss, score in zip(shown, axes[::2], axes[1::2], strict=True):
        for history in folds:
            epochs = [each.epoch for each in history]
            loss.plot(epochs, [each.loss for each in history], ".-", color=COLOURS[0], lw=1, ms=3)
            score.plot(epochs, [each.balanced_accuracy for each in history], ".-", color=COLOURS[2], lw=1, ms=3)
            kept = next(each for each in history if each.kept)
            score.plot(kept.epoch, kept.balanced_accuracy, "o", color=COLOURS[6], ms=5)
        switches = sorted({(b.epoch, b.stage) for history in folds for a, b in pairwise(history) if a.stage != b.stage})
        for panel, measure in ((loss, "training loss"), (score, "balanced accuracy")):
            for epoch, _ in switches:
                panel.axvline(epoch - 0.5, color=COLOURS[1], ls="--", lw=1)
            panel.set(xlabel="epoch", ylabel=measure)
            panel.set_title(name, fontsize=9)
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for epoch, stage in switches[:1]:
            place = score.get_xaxis_transform()
            score.text(epoch - 0.4, 0.04, stage, transform=place, color=COLOURS[1], fontsize=8)
    return figure


def _shown_classes(part: Part) -> list[tuple[int, str]]:
    labels = part.cases.labels
    return [(int(at), labels.classes[at]) for at in np.flatnonzero(labels.counts())[:MOST_PANELS]]


def _reliability_points(panel: Axes, stated: Floats, happened: Bools, groups: Ints) -> None:
    bins = confidence_bins(stated)
    for rows in (bins == at for at in np.unique(bins)):
        share = clopper_pearson(float(happened[rows].mean()), len(np.unique(groups[rows])))
        panel.vlines(stated[rows].mean(), share.low, share.high, color=COLOURS[5], lw=1)
        panel.plot(stated[rows].mean(), share.value, "o", color=COLOURS[0], ms=3.5, clip_on=False)


def _unit_square(panel: Axes, title: str, x: str, y: str) -> None:
    panel.plot([0, 1], [0, 1], color="#bbbbbb", lw=0.8, zorder=0)
    panel.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel=x, ylabel=y)
    panel.set_title(title if len(title) <= 28 else title[:27] + "…", fontsize=10)
