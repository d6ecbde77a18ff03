"""Decisions on a model's out-of-fold predictions, in five repeats of five-fold cross-validation by lesion.

It compares ways of fusing by their cost above the all-correct floor, and measures coverage and sensitivity floors.
With --test it fits on all the out-of-fold rows instead, and scores the test set.
"""

from collections import defaultdict

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

import dermtail
from benchmarks.fusion.stacks import load_members
from dermtail.fusion import pooling
from dermtail.fusion.calibration import fit_calibration, floored_log
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.costs import load_costs
from dermtail.fusion.rules import cross_fit, fit_fusion

QUICK = {"repeats": 1, "folds": 2, "levels": (0.5,)}


def candidates(known, new):
    """Other routes to probabilities, each followed by the least-cost decision."""
    X, y = known.probabilities, known.labels.targets
    found = {"uncalibrated average": new.probabilities.mean(axis=1)}
    for fit in (pooling.average, pooling.corrected_average, pooling.geometric, pooling.greedy_subset):
        pooled = fit(X, y)
        found[f"calibrated {fit.__name__}"] = fit_calibration(pooled(X), y)(pooled(new.probabilities))
    logs = [floored_log(stack.probabilities) for stack in (known, new)]
    for name, model, (fitting, scoring) in (
        ("a full matrix on the mean log", LogisticRegression(C=0.1, max_iter=2000), [x.mean(axis=1) for x in logs]),
        ("stacking on all logs", LogisticRegression(C=0.01, max_iter=2000), [x.reshape(len(x), -1) for x in logs]),
        ("boosted trees", HistGradientBoostingClassifier(max_depth=3, random_state=0), [x.mean(axis=1) for x in logs]),
    ):
        found[name] = model.fit(fitting, y).predict_proba(scoring)
    return found


def measure(known, new, tally, levels, explore):
    """Add one fold's sums to ``tally``."""
    labels, truth, classes = known.labels, new.labels.targets, known.labels.classes
    arguments = (known.probabilities, labels.targets, labels.groups)
    others = candidates(known, new) if explore else {}
    for name in "AB":
        costs = load_costs(f"csaf-{name}", classes)
        matrix = np.array(costs.values)
        calls = {
            rule: fit_fusion(*arguments, costs, rule).predict(new.labels.ids, new.folds, costs).calls()
            for rule in ("cs-af", "average", "auto")
        }
        for rule, each in (calls | {rule: (q @ matrix).argmin(axis=1) for rule, q in others.items()}).items():
            tally["cost", name, rule] += (matrix[truth, each] - matrix[truth, truth]).sum()
    costs = load_costs("balanced", classes)
    fusion = fit_fusion(*arguments, costs, "auto")
    evidence = CalibrationSet(labels, cross_fit(labels.ids, *arguments, costs, "auto").probabilities)
    probabilities, mel, hot = fusion.probabilities(new.folds), classes.index("mel"), np.eye(len(classes))[truth]
    for level in (None, *levels):
        rule = fusion.decision_rule(costs)
        if level:
            rule = rule.with_floors(evidence, {"mel": level}).with_sets(evidence, level)
        predictions = rule.tabulate(new.labels.ids, probabilities)
        called = predictions.calls() == mel
        tally["floor", level] += np.array([called[truth == mel].sum(), (~called)[truth != mel].sum()])
        if level:
            tally["sets", level] += np.r_[(predictions.sets * hot).sum(axis=0), predictions.sets.sum()]


def show(tallies, labels):
    counts, mel = labels.counts(), labels.counts()[labels.classes.index("mel")]
    for key in tallies[0]:
        values = np.array([tally[key] for tally in tallies])
        if key[0] == "cost":
            saved = 100 * (1 - values / [tally["cost", key[1], "cs-af"] for tally in tallies])
            print(
                f"{key[1]} {key[2]}: {values.mean():,.0f} above the floor, {saved.mean():.1f}% ± {saved.std():.1f} less"
            )
        elif key[0] == "floor":
            print(
                f"MEL floor {key[1]}: sensitivity, specificity",
                (values.mean(axis=0) / [mel, len(labels) - mel]).round(3),
            )
        else:
            shares = (values.mean(axis=0) / np.r_[counts, len(labels)]).round(4).tolist()
            print(f"coverage {key[1]}:", dict(zip([*labels.classes, "set size"], shares, strict=True)))


def main(run, model="ham", test=False, repeats=5, folds=5, levels=(0.9, 0.95)):
    rows, tested = load_members(model := run.model(model), dermtail.load(model).classes)
    tallies = [defaultdict(float) for _ in range(1 if test else repeats)]
    if test:
        measure(rows, tested, tallies[0], levels, explore=False)
    for seed, tally in enumerate([] if test else tallies):
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
        for known, new in splitter.split(rows.labels.ids, rows.labels.targets, rows.labels.groups):
            measure(rows.take(known), rows.take(new), tally, levels, explore=True)
    show(tallies, (tested if test else rows).labels)
