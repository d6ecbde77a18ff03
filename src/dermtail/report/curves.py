"""ROC, calibration and decision curves of one model, or of several on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_curve

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.evaluation.calibration import reliability
from dermtail.evaluation.detection import DetectionScores
from dermtail.evaluation.triage import Triage
from dermtail.report.canvas import COLOURS, GREY, Plot, numbered
from dermtail.report.content import Part
from dermtail.report.grid import Line, Panel, Scale, sheets

_DIAGONAL = Line([0, 1], [0, 1], GREY, width=0.8)
_DASHES = ("-", "--", "-.", ":")


@dataclass(frozen=True)
class _Event:
    """What one model said of an event, such as that a lesion is malignant, and whether it happened."""

    model: str
    stated: Floats
    happened: Bools
    scores: DetectionScores | None = None
    point: Triage | None = None


def curves(parts: Mapping[str, Part]) -> dict[str, list[Plot]]:
    """Every class that has an image gets a panel of each kind. A model alone needs no name."""
    first = next(iter(parts.values()))
    labels, cancers = first.cases.labels, first.scores.malignant
    everything = {model: part.cases.predictions.probabilities for model, part in parts.items()}
    rows, known = labels.in_own_classes(), first.cases.diagnosable().labels
    stated = {model: own[rows] for model, own in everything.items()}
    by_class = {
        name: [_Event(m, stated[m][:, at], known.targets == at, parts[m].scores.per_class[name]) for m in parts]
        for at, name in enumerate(labels.classes)
        if first.scores.per_class[name].n
    }
    likeliest = [_Event(model, p.max(axis=1), p.argmax(axis=1) == known.targets) for model, p in stated.items()]
    calibration = [_calibration(*each, known.groups) for each in [("Likeliest class", likeliest), *by_class.items()]]
    main, malignant = [], []
    if 0 < cancers.n < len(labels):
        columns = np.isin(labels.classes, cancers.classes)
        events = [
            _Event(model, p[:, columns].sum(axis=1).clip(0, 1), columns[labels.targets], parts[model].scores.malignant)
            for model, p in everything.items()
        ]
        referrals = [replace(event, point=parts[event.model].scores.triage) for event in events]
        main = [_roc("Cancer against benign; a dot marks the referrals", referrals)]
        malignant = [
            _calibration("Calibration", events, labels.groups),
            _decision("Decision curve", events),
        ]
    roc, benefit = ([draw(name, events) for name, events in by_class.items()] for draw in (_roc, _decision))
    return {
        "main": numbered(
            "referral-curve", "ROC curve for cancer, with the referrals marked", sheets(main, 3, narrow=True)
        ),
        "malignant": numbered("malignant-curves", "Curves for malignant against benign", sheets(malignant, 3)),
        "roc": numbered("roc-curves", "ROC curve of each class against the rest", sheets(roc)),
        "calibration": numbered("calibration-curves", "Stated probability against observed share", sheets(calibration)),
        "decision": numbered("decision-curves", "Net benefit for each class against the rest", sheets(benefit)),
    }


def _curve(number: int, event: _Event, x: Sequence[float] | Floats, y: Sequence[float] | Floats) -> Line:
    """Models differ in their dashes too, for print without colour."""
    return Line(x, y, _colour(number), _DASHES[(number + number // len(COLOURS)) % len(_DASHES)], label=event.model)


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _roc(title: str, events: Sequence[_Event]) -> Panel:
    lines, note = [_DIAGONAL], ""
    for number, event in enumerate(events):
        scores = event.scores
        if scores is None or np.isnan(scores.auroc.value):
            continue
        alarms, hits, _ = roc_curve(event.happened, event.stated)
        point = event.point or scores
        calls = Line([1 - point.specificity.value], [point.sensitivity.value], _colour(number), "", dots=5)
        lines += [_curve(number, event, alarms, hits), calls]
        note = f"AUROC {scores.auroc.value:.3f}" if len(events) == 1 else ""
    return Panel(title, Scale("1 − specificity"), Scale("sensitivity"), lines, note)


def _calibration(title: str, events: Sequence[_Event], groups: Ints) -> Panel:
    lines = [_DIAGONAL]
    for number, event in enumerate(events):
        bins = reliability(event.stated, event.happened, groups)
        stated, colour = [each.stated for each in bins], _colour(number)
        bars = np.ravel([(each.observed.low, each.observed.high, np.nan) for each in bins])
        lines.append(Line(np.repeat(stated, 3), bars, f"{colour}66", width=1))
        lines.append(Line(stated, [each.observed.value for each in bins], colour, "", dots=3, label=event.model))
    return Panel(title, Scale("stated probability"), Scale("observed share"), lines)


def _decision(title: str, events: Sequence[_Event]) -> Panel:
    """No policy's net benefit passes the prevalence, so that sets the scale. A rare event's thresholds end early."""
    prevalence = float(events[0].happened.mean())
    per, label = (1, "net benefit") if prevalence >= 0.02 else (1000, "net benefit per 1,000")
    lines = [Line([0, 1], [0, 0], COLOURS[6], ":", 1, label="treat none")]
    useful = 2 * prevalence
    for number, event in enumerate(events):
        if event.scores and (curve := event.scores.net_benefit):
            thresholds, benefits = np.array(curve.thresholds), np.array(curve.model)
            if not number:
                lines.append(Line(thresholds, per * np.array(curve.treat_all), GREY, label="treat all"))
            lines.append(_curve(number, event, thresholds, per * benefits))
            useful = max(useful, 1.2 * thresholds[benefits > 0].max(initial=thresholds[0]))
    across = Scale("threshold probability")
    if useful <= 0.5:
        # Small numbers are long, so fewer of them fit.
        across = Scale.over(across.label, [0, useful], steps=4 if useful > 0.1 else 2)
    return Panel(title, across, Scale.over(label, [-0.25 * per * prevalence, per * prevalence]), lines)
