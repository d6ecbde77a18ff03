"""True diagnoses that a model lacks. They still count as cancers or as benign."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.labels.labels import Labels
from dermtail.data.names import among


def foreign_classes(labels: Labels, classes: Sequence[str]) -> list[str]:
    """The diagnoses that occur, and are none of a model's ``classes``."""
    known = among(labels.classes, classes)
    return [
        name for name, is_known, n in zip(labels.classes, known, labels.counts(), strict=True) if n and not is_known
    ]


def with_stand_ins(labels: Labels, classes: Sequence[str], cancers: Sequence[str], source: object) -> Labels:
    """The labels in the ``classes`` of ``source``, where the commonest class of its kind stands in for a foreign one.

    They are refused if the kinds are not known, or if most rows are foreign, since the names may then just differ.
    """
    foreign, names = foreign_classes(labels, classes), labels.names()
    kinds = dict(zip([*classes, *foreign], among([*classes, *foreign], cancers), strict=True))
    commonest = {kinds[classes[at]]: at for at in np.argsort(labels.counts_of(classes), kind="stable").tolist()}
    rows = np.isin(names, foreign)
    if not foreign or len(commonest) < 2 or rows.mean() > 0.5:
        return labels.in_classes(classes, source)
    targets = np.where(np.isin(names, [name for name in foreign if kinds[name]]), commonest[True], commonest[False])
    targets[~rows] = labels.take(np.flatnonzero(~rows)).in_classes(classes, source).targets
    return replace(labels, classes=tuple(classes), targets=targets, foreign=np.where(rows, names, ""))


def note_foreign(labels: Labels, cancers: Sequence[str]) -> None:
    if counts := Counter(sorted(labels.names()[~labels.in_own_classes()])):
        said = (f"{name} ({n:,}) as {'cancer' if name in cancers else 'benign'}" for name, n in counts.items())
        notes.warn(
            f"The model lacks some of the true diagnoses, so these are scored only as cancer or benign: "
            f"{', '.join(said)}. The figures of the classes leave them out. If one is another name for a class, add "
            f"--map {min(counts)}=CLASS.",
            public=True,
        )
