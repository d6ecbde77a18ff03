"""One fusion for each pattern of inputs, so that a case which lacks some is still calibrated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.cases.schema import METADATA
from dermtail.fusion.rules import Fusion


@dataclass(frozen=True)
class Pattern:
    """The fusion for cases that have these ``inputs``. ``members`` are the positions of those that read them."""

    inputs: tuple[str, ...]
    members: tuple[int, ...]
    fusion: Fusion

    def probabilities(self, folds: Sequence[Floats]) -> Floats:
        """From each fold's ``[row, member, class]``, which has all the model's members."""
        if len(self.members) < folds[0].shape[1]:
            folds = [fold[:, self.members] for fold in folds]
        return self.fusion.probabilities(folds)


def input_patterns(inputs: Sequence[str], per: str) -> list[tuple[str, ...]]:
    """Every choice of inputs that a case can have: those with more modalities first, and with the metadata first."""
    modalities = [name for name in inputs if name != METADATA]
    patterns: list[tuple[str, ...]] = []
    for size in range(len(modalities) if per == "lesion" else 1, 0, -1):
        choices = list(combinations(modalities, size))
        if METADATA in inputs:
            patterns += [(*choice, METADATA) for choice in choices]
        patterns += choices
    return patterns


def having(inputs: Sequence[str], present: Mapping[str, Bools]) -> Bools:
    return np.logical_and.reduce([present[name] for name in inputs])


def choose_patterns(patterns: Sequence[Pattern], present: Mapping[str, Bools]) -> Ints:
    """For each row, the first pattern whose inputs it has. Every modality has a pattern of its own."""
    return np.argmax([having(pattern.inputs, present) for pattern in patterns], axis=0)


def fuse_by_pattern(patterns: Sequence[Pattern], chosen: Ints, folds: Sequence[Floats]) -> Floats:
    """``[row, class]``, each row by its ``chosen`` pattern, which never reads the members of an absent input."""
    probabilities = np.empty((len(chosen), folds[0].shape[2]))
    for at in np.unique(chosen):
        probabilities[chosen == at] = patterns[at].probabilities([fold[chosen == at] for fold in folds])
    return probabilities
