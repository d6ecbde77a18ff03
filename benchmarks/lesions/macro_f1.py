"""Ways of deciding for macro F1, on a model's validation rows. The test set is never read.

Each way is tuned on four fifths of the rows and scored on the rest, in ten repeats of five folds. With --source, the
rows and the prevalence are that source's.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold

import dermtail
from benchmarks.fusion.stacks import labels_of
from benchmarks.runner import records, row
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.fusion.prevalence import counted_mix

QUICK = {"repeats": 1}


def macro_f1(targets, calls):
    return f1_score(targets, calls, labels=np.unique(targets), average="macro")


def ways(known, targets, classes, mix):
    """Each maps probabilities to calls; −1 is no call."""
    power = max(np.linspace(0, 1, 21), key=lambda power: macro_f1(targets, (known / mix**power).argmax(axis=1)))
    return {
        "The probabilities, cut at 0.5": lambda new: np.where(new.max(axis=1) >= 0.5, new.argmax(axis=1), -1),
        "The likeliest class": lambda new: new.argmax(axis=1),
        "The decision for balanced accuracy": lambda new: (new / mix).argmax(axis=1),
        "Probability ÷ prevalence to a tuned power": lambda new: (new / mix**power).argmax(axis=1),
        "--cost macro-f1": DecisionRule(macro_f1_costs(classes, known, mix), mix).choose,
    }


def compare(probabilities, labels, mix, repeats):
    found = {}
    for repeat in range(repeats):
        calls = {}
        for known, new in GroupKFold(5, shuffle=True, random_state=repeat).split(probabilities, groups=labels.groups):
            for name, decide in ways(probabilities[known], labels.targets[known], labels.classes, mix).items():
                calls.setdefault(name, np.empty(len(labels), int))[new] = decide(probabilities[new])
        for name, own in calls.items():
            found.setdefault(name, []).append(macro_f1(labels.targets, own))
    return {name: np.mean(scores) for name, scores in found.items()}


def main(run, model="milk", source="", repeats=10):
    model = dermtail.load(run.model(model))
    val, seen = pd.read_csv(records(model.path) / "val.csv", index_col=0), pd.read_csv(records(model.path) / "seen.csv")
    seen = seen.drop_duplicates(val.index.name).set_index(val.index.name).loc[val.index]
    seen = seen[seen.source == source] if source else seen
    labels = labels_of(seen.label, seen.filter(like="_number").iloc[:, 0], model.classes)
    probabilities, mix = val.loc[seen.index, list(model.classes)].to_numpy(), np.array([*model.prevalence.values()])
    if source:
        own_mix = counted_mix(labels.counts())
        probabilities, mix = change_prevalence(probabilities, mix, own_mix), own_mix
    for name, score in compare(probabilities, labels, mix, repeats).items():
        row(name, f"{score:.3f}")
