"""Ways of deciding for macro F1, on a model's held-out rows. The test part is never read.

python benchmarks/macro_f1.py MODEL [SOURCE]

Each way is tuned on four fifths of the rows and scored on the rest, in ten repeats of five folds. With SOURCE, the rows
and the class mix are that source's.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold

from dermtail.data.labels.class_map import ClassMap
from dermtail.fusion.calibration import change_prevalence
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.macro_f1 import macro_f1_costs
from dermtail.fusion.prevalence import counted_mix
from dermtail.model.folder import ModelFolder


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


def compare(probabilities, labels, mix):
    found = {}
    for repeat in range(10):
        calls = {}
        for known, new in GroupKFold(5, shuffle=True, random_state=repeat).split(probabilities, groups=labels.groups):
            for name, decide in ways(probabilities[known], labels.targets[known], labels.classes, mix).items():
                calls.setdefault(name, np.empty(len(labels), int))[new] = decide(probabilities[new])
        for name, own in calls.items():
            found.setdefault(name, []).append(macro_f1(labels.targets, own))
    return {name: np.mean(scores) for name, scores in found.items()}


if __name__ == "__main__":
    folder = ModelFolder(Path(sys.argv[1]))
    held_out, mix = folder.held_out(ClassMap()), np.array(folder.manifest.fusion.calibration.prevalence)
    labels, probabilities = held_out.labels, held_out.probabilities
    for source in sys.argv[2:3]:
        rows = labels.by_source()[source]
        labels, own_mix = labels.take(rows), counted_mix(labels.take(rows).counts())
        probabilities, mix = change_prevalence(probabilities[rows], mix, own_mix), own_mix
    for name, score in compare(probabilities, labels, mix).items():
        print(f"| {name} | {score:.3f} |")
