"""Which class each image has, and which images belong together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.names import name_key, positions
from dermtail.errors import DermtailError, listing


@dataclass(frozen=True)
class Labels:
    """``targets`` index ``classes``; images that share a number in ``groups`` are one ``unit``.

    The unit is ``patient``, ``lesion``, ``group`` (a column of the user's choice) or, when nothing is known, ``image``.
    """

    ids: tuple[str, ...]
    classes: tuple[str, ...]
    targets: Ints
    groups: Ints
    unit: str

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Labels":
        ids = tuple(self.ids[row] for row in rows)
        return replace(self, ids=ids, targets=self.targets[rows], groups=self.groups[rows])

    def counts(self) -> Ints:
        """Images of each class."""
        return np.bincount(self.targets, minlength=len(self.classes))

    def counts_of(self, classes: Sequence[str]) -> Ints:
        """Images of each of the named classes."""
        return np.array([0 if at is None else self.counts()[at] for at in positions(classes, self.classes)])

    def in_classes(self, classes: Sequence[str], source: object) -> "Labels":
        """The same labels, numbered by the classes of ``source``, which must have every class that occurs here."""
        found = positions(self.classes, classes)
        if lacking := [
            name for name, at, n in zip(self.classes, found, self.counts(), strict=True) if n and at is None
        ]:
            raise DermtailError(
                f"{source} has no class {listing(lacking)}, which the labels have; its classes are {listing(classes)}. "
                "Use the same names in both, or remove those rows from the labels."
            )
        return replace(self, classes=tuple(classes), targets=np.array([at or 0 for at in found])[self.targets])

    def group_counts(self) -> Ints:
        """Groups that hold each class."""
        pairs = np.unique(np.stack([self.targets, self.groups]), axis=1)
        return np.bincount(pairs[0], minlength=len(self.classes))


def make_labels(
    ids: Sequence[str],
    names: Sequence[str],
    groups: Sequence[str] | None = None,
    unit: str = "image",
    order: Sequence[str] = (),
) -> Labels:
    """Number the classes and groups, and sort the rows by id so that no result depends on a table's row order.

    Classes follow ``order``, else the alphabet, each in its commonest spelling. An empty group is a group of its own.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in names:
        spellings[name_key(name)][name] += 1
    keys = [key for key in map(name_key, order) if key in spellings] or sorted(spellings)
    classes = tuple(max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in keys)
    number = {key: at for at, key in enumerate(keys)}
    rows = sorted(range(len(ids)), key=ids.__getitem__)
    seen: dict[str | int, int] = {}
    return Labels(
        ids=tuple(ids[row] for row in rows),
        classes=classes,
        targets=np.array([number[name_key(names[row])] for row in rows], dtype=np.int64),
        groups=np.array(
            [seen.setdefault((groups[row] if groups else "") or row, len(seen)) for row in rows], dtype=np.int64
        ),
        unit=unit,
    )
