import numpy as np
import pytest

from dermtail.data.labels.labels import Labels
from dermtail.evaluation.cases import make_cases
from dermtail.fusion.costs import error_costs
from dermtail.predictions.table import Predictions


@pytest.fixture(scope="session")
def cases_of():
    """Cases from ``[row, class]`` probabilities, or from the ``[row]`` probabilities of the second of two classes."""

    def build(targets, probabilities, groups=None, classes=("nv", "mel"), costs=None, decisions=None, **traits):
        targets, probabilities = np.array(targets, dtype=int), np.array(probabilities, dtype=float)
        if probabilities.ndim == 1:
            probabilities = np.stack([1 - probabilities, probabilities], axis=1)
        ids = tuple(map(str, range(len(targets))))
        groups = np.arange(len(ids)) if groups is None else groups
        levels = {name: np.array(each, dtype=object) for name, each in traits.items()}
        labels = Labels(ids, classes, targets, groups, "patient", traits=levels)
        diagnoses = decisions and tuple(classes[at] for at in probabilities.argmax(axis=1))
        table = Predictions(ids, classes, probabilities, decisions, diagnoses)
        return make_cases(labels, table, costs or error_costs(classes, balanced=False))

    return build
