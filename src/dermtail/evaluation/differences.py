"""Paired differences between two models on the same cases. Each figure is the later model's less the first's."""

from collections.abc import Sequence

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.errors import DermtailError
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.sample import Contrast, Sample
from dermtail.evaluation.scores import Figures, Headline, figures
from dermtail.progress import Progress, silent


class Differences(Figures):
    """The figures of `Scores`, under the same names. Sizes, such as `n` and `groups`, are those of the shared cases."""


def headline_differences(first: Cases, other: Cases) -> Headline:
    """``other`` less ``first``, from their predicted classes and decisions alone."""
    return Headline.of(_paired(first, other, ()))


def differences(
    first: Cases, other: Cases, training_counts: Ints, malignant: Sequence[str] = (), progress: Progress = silent
) -> Differences:
    """``other`` less ``first``. The remaining arguments are those of ``score``."""
    return Differences(**vars(figures(_paired(first, other, malignant), first, training_counts, progress)))


def _paired(first: Cases, other: Cases, malignant: Sequence[str]) -> Contrast[Sample]:
    ours, theirs = first.labels, other.labels
    same_rows = ours.ids == theirs.ids and np.array_equal(ours.groups, theirs.groups)
    same_truth = ours.classes == theirs.classes and np.array_equal(ours.targets, theirs.targets)
    if not (same_rows and same_truth and np.array_equal(first.matrix(), other.matrix())):
        raise DermtailError("Two models can be compared only on the same images, classes and costs, in one order.")
    return Contrast(Sample.of(other, malignant), Sample.of(first, malignant))
