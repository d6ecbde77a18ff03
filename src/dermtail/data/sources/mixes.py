"""Each source's prevalences, and which classes the sources can teach apart."""

from itertools import combinations

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import linked
from dermtail.errors import DermtailError, listing

_NEVER = 1e-20
"""Stands for 0. It keeps every logarithm finite, and products in single precision normal."""


def mix_ratios(sources: Ints | None, targets: Ints, n_classes: int) -> Floats | None:
    """``[row, class]``: the class's share in the row's source, over its share in all the rows. ``None`` for one source.

    By Bayes' rule, these turn probabilities for all the rows' prevalences into those for the source's own.
    """
    if sources is None:
        return None
    present, own = np.unique(sources, return_inverse=True)
    if len(present) < 2:
        return None
    counts = np.bincount(own * n_classes + targets, minlength=len(present) * n_classes).reshape(-1, n_classes)
    shares, overall = counts / counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / len(targets)
    ratios = np.divide(shares, overall, out=np.ones_like(shares), where=overall > 0)
    return np.maximum(ratios, _NEVER)[own]


def source_counts(labels: Labels) -> dict[str, dict[str, int]]:
    """The rows of each class in each source; nothing for labels without sources."""
    return {
        name: dict(zip(labels.classes, labels.take(rows).counts().tolist(), strict=True))
        for name, rows in labels.by_source().items()
    }


def remark_on_classes(labels: Labels) -> None:
    """Say what each source never records, and where two of them may have two names for one class."""
    recorded = _recorded(labels)
    for name, own in recorded.items():
        if absent := [each for each in labels.classes if each not in own]:
            notes.remark(f"{name} never records {listing(absent, 30)}.", public=True)
    for a, b in combinations(recorded, 2):
        ours, theirs = sorted(set(recorded[a]) - set(recorded[b])), sorted(set(recorded[b]) - set(recorded[a]))
        if ours and theirs:
            notes.warn(
                f"{a} has {listing(ours)}, which {b} lacks, and {b} has {listing(theirs)}, which {a} lacks. If two of "
                "these names mean one class, join them with the key 'map'.",
                public=True,
            )


def check_comparable(training: Labels, advise: bool = True) -> None:
    """Adjusted for its own prevalences, a source teaches only how its own classes differ from each other."""
    recorded = _recorded(training)
    pooled = " With --set source_mix=pooled, the source may be a clue to the class." if advise else ""
    if len(recorded) < 2:
        return
    numbers = [[training.classes.index(name) for name in own] for own in recorded.values()]
    families = linked(np.array([(own[0], other) for own in numbers for other in own]), len(training.classes))
    if families.any():
        apart = [name for name, family in zip(training.classes, families, strict=True) if family != families[0]]
        others = [name for name in training.classes if name not in apart]
        raise DermtailError(
            f"No source has both one of {listing(others)} and one of {listing(apart)}, so a model could tell these "
            f"apart by their source alone. Join names that mean one class with the key 'map'.{pooled}"
        )
    if lone := [name for name, own in recorded.items() if len(own) == 1]:
        notes.warn(
            f"The training images of {listing(lone)} are of one class each, and so teach nothing: whatever sets them "
            f"apart could be their camera.{pooled}",
            public=True,
        )


def _recorded(labels: Labels) -> dict[str, list[str]]:
    return {name: [each for each, n in counts.items() if n] for name, counts in source_counts(labels).items()}
