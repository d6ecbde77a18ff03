"""Members' probabilities beside their labels, as the fusion benchmarks use them."""

import numpy as np
import pandas as pd

from benchmarks.runner import records
from dermtail.data.labels.labels import Labels
from dermtail.fusion.costs import load_costs
from dermtail.predictions.stack import Stack


def labels_of(names, groups, classes):
    """From a series of class names by id, and one of groups."""
    numbers = np.unique(groups[names.index], return_inverse=True)[1]
    return Labels(tuple(names.index), tuple(classes), names.map(list(classes).index).to_numpy(int), numbers, "lesion")


def stacked(files, labels):
    """``[row, member, class]``."""
    return np.stack([pd.read_csv(file, index_col=0).loc[list(labels.ids), list(labels.classes)] for file in files], 1)


def load_pool(run):
    """The validation rows and the test rows of the CS-AF authors' pool, and the matrices A and B."""
    stacks = []
    for part in ("val", "test"):
        truth = pd.read_csv(run.data / f"csaf-pool/{part}_truth.csv", index_col="image")
        labels = labels_of(truth.idxmax(axis=1), truth.index.to_series(), truth.columns)
        files = sorted(run.data.glob(f"csaf-pool/{part}/*.csv"))
        stacks.append(Stack(labels, [file.stem for file in files], [stacked(files, labels)]))
    return *stacks, {name: load_costs(f"csaf-{name}", labels.classes) for name in "AB"}


def load_members(model, classes):
    """The out-of-fold rows and the test rows of a model of images."""
    members, seen = (
        sorted(records(model).glob("members/*")),
        pd.read_csv(records(model) / "seen.csv", index_col="image"),
    )
    groups, names = seen.filter(like="_number").iloc[:, 0], [member.name for member in members]
    held_out, test = (labels_of(seen.label[rows], groups, classes) for rows in (seen.fold > 0, seen.split == "test"))
    folds = [stacked([each / fold.name / "test.csv" for each in members], test) for fold in members[0].glob("fold-*")]
    return Stack(held_out, names, [stacked([each / "held_out.csv" for each in members], held_out)]), Stack(
        test, names, folds
    )
