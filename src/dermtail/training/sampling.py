"""Which rows a network trains on, and in which order."""

from dataclasses import dataclass

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import malignant_classes
from dermtail.training.settings import MemberSettings


@dataclass(frozen=True)
class Sample:
    """The rows that a network trains on. A row may repeat; ``copies`` numbers its repeats from 0."""

    rows: Ints
    copies: Ints


def natural_order(targets: Ints, rng: np.random.Generator) -> Ints:
    """Each position once."""
    return rng.permutation(len(targets))


def balanced_order(targets: Ints, rng: np.random.Generator) -> Ints:
    """As many positions, each from a class that was drawn with an even chance."""
    chances = 1 / np.bincount(targets)[targets]
    return rng.choice(len(targets), len(targets), p=chances / chances.sum())


def class_shares(member: MemberSettings, classes: tuple[str, ...]) -> Floats | None:
    """Relative shares for Dist-2 to 4; ``None`` for Dist-3 and 4 unless some classes, but not all, are malignant."""
    if member.distribution <= 2:
        return np.ones(len(classes))
    malignant = np.isin(classes, malignant_classes(classes, member.malignant))
    if malignant.all() or not malignant.any():
        return None
    return np.where(malignant == (member.distribution == 3), member.malignant_ratio, 1.0)


def draw_sample(member: MemberSettings, labels: Labels, rows: Ints, rng: np.random.Generator) -> Sample:
    """The member's class distribution and then, as in CS-AF's Sub-70, a random share of each of its classes."""
    sample = _distributed(member, labels, _capped(member, labels, rows, rng), rng)
    if member.subset == 1:
        return sample
    by_class = (np.flatnonzero(labels.targets[sample.rows] == at) for at in range(len(labels.classes)))
    kept = np.concatenate([rng.permutation(own)[: max(1, round(member.subset * len(own)))] for own in by_class])
    return Sample(sample.rows[kept], sample.copies[kept])


def surplus(member: MemberSettings, counts: Ints) -> int:
    """With two classes, how many images of the commoner one exceed the member's cap."""
    if len(counts) != 2 or not member.negatives_per_positive:
        return 0
    return max(0, int(counts.max() - member.negatives_per_positive * counts.min()))


def _capped(member: MemberSettings, labels: Labels, rows: Ints, rng: np.random.Generator) -> Ints:
    counts = labels.take(rows).counts()
    if not (extra := surplus(member, counts)):
        return rows
    return np.setdiff1d(rows, rng.choice(rows[labels.targets[rows] == counts.argmax()], extra, replace=False))


def _distributed(member: MemberSettings, labels: Labels, rows: Ints, rng: np.random.Generator) -> Sample:
    """Dist-1 is ``rows`` as they are. The others keep the total, cutting classes down at random or filling them up."""
    shares = class_shares(member, labels.classes)
    if member.distribution == 1 or shares is None:
        return Sample(rows, np.zeros_like(rows))
    picked, copies = [], []
    for at, share in enumerate(shares / shares.sum()):
        own = rng.permutation(rows[labels.targets[rows] == at])
        size = max(1, round(share * len(rows)))
        picked.append(np.resize(own, size))
        copies.append(np.arange(size) // len(own))
    return Sample(np.concatenate(picked), np.concatenate(copies))
