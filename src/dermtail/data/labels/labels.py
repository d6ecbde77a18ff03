"""Which class each image has, and which images belong together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dermtail.data.arrays import Bools, Ints
from dermtail.data.labels.malignant import known_cancers
from dermtail.data.linking import linked
from dermtail.data.names import check_class_count, name_key, positions
from dermtail.errors import DermtailError, listing

LEAST_SHARED = 5
"""The fewest lesions or patients whose figures may be shared. Those of fewer could be traced to them."""


@dataclass(frozen=True)
class Labels:
    """``targets`` index ``classes``; images that share a number in ``groups`` are one ``unit``.

    The unit is ``patient``, ``lesion``, ``group`` (a column of the user's choice) or, when nothing is known, ``image``.
    ``lesions`` numbers the lesions, where a table names them.
    Images that share a number in ``copies`` are one picture or a confirmed pair, and stay together even in a split by
    image. ``traits`` gives each image's sex, age band and the like. ``left_out`` holds the ids dropped on request.
    ``per`` says what a row is: an ``image``, or a ``lesion`` with all its images. ``group_names`` and ``lesion_names``
    have each row's ids as its table writes them, and ``sources`` the name of its data set, where several were joined.

    Two fields hold what a table's own columns say of each row, and -1 where they say nothing: ``parts`` (0 for
    training, 1 for validation, 2 for test) and ``malignant`` (1 or 0). Where a search for near-duplicates has
    joined some groups, ``stated_groups`` has them as they were.

    ``foreign`` has the diagnosis of each row that is of none of the classes, and is otherwise empty. Such a row's
    target only stands in for it, as a cancer or as benign. ``excluded`` has each reason for which rows were left out,
    in order, with their number.
    """

    ids: tuple[str, ...]
    classes: tuple[str, ...]
    targets: Ints
    groups: Ints
    unit: str
    lesions: Ints | None = None
    copies: Ints | None = None
    traits: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    per: str = "image"
    group_names: NDArray[np.object_] | None = None
    sources: NDArray[np.object_] | None = None
    lesion_names: NDArray[np.object_] | None = None
    parts: Ints | None = None
    malignant: Ints | None = None
    stated_groups: Ints | None = None
    foreign: NDArray[np.object_] | None = None
    excluded: tuple[tuple[str, int], ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Labels":
        arrays: dict[str, Any] = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        ids = tuple(self.ids[row] for row in np.asarray(rows).tolist())
        return replace(self, ids=ids, traits={name: levels[rows] for name, levels in self.traits.items()}, **arrays)

    def only(self, rows: Ints, reason: str) -> "Labels":
        """These rows. The others are excluded for the ``reason``."""
        return self.take(rows).excluding(reason, len(self) - len(rows))

    def excluding(self, reason: str, n: int) -> "Labels":
        return replace(self, excluded=(*self.excluded, (reason, n))) if n else self

    def cancers(self, named: str | Sequence[str] = ()) -> tuple[str, ...]:
        """Those ``named``, or else the known ones; none if any class is in doubt."""
        return known_cancers(self.classes, named, [self.stated_malignancies()])

    def stated_malignancies(self) -> dict[str, bool | None]:
        """What the table's own column says of a class: ``None`` if it says both."""
        found = {}
        for at, name in enumerate(self.classes):
            said = set() if self.malignant is None else set(self.malignant[self.targets == at].tolist()) - {-1}
            if said:
                found[name] = None if len(said) > 1 else 1 in said
        return found

    def by_source(self) -> dict[str, Ints]:
        """The rows of each source; nothing for one plain data set."""
        if self.sources is None:
            return {}
        return {name: np.flatnonzero(self.sources == name) for name in sorted(set(self.sources))}

    def source_numbers(self) -> Ints | None:
        return None if self.sources is None else np.unique(self.sources, return_inverse=True)[1]

    def without(self, rows: Bools) -> "Labels":
        """The other rows, and only the classes that they have."""
        kept = self.take(np.flatnonzero(~rows))
        present, targets = np.unique(kept.targets, return_inverse=True)
        left_out = self.left_out + tuple(self.ids[row] for row in np.flatnonzero(rows))
        return replace(kept, classes=tuple(self.classes[at] for at in present), targets=targets, left_out=left_out)

    def tied(self, pairs: Ints) -> "Labels":
        """The same labels, with the two rows of each of the ``[pair, 2]`` in one group."""
        copies = linked(self.pictures()[pairs], self.pictures().max() + 1)[self.pictures()]
        return replace(self, copies=copies, groups=linked(self.groups[pairs], self.groups.max() + 1)[self.groups])

    def pictures(self) -> Ints:
        """A number for each image, which only its copies share."""
        return np.arange(len(self)) if self.copies is None else self.copies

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
                f"Match the names with --map {lacking[0]}=CLASS, or leave its images out with --drop {lacking[0]}."
            )
        return replace(self, classes=tuple(classes), targets=np.array([at or 0 for at in found])[self.targets])

    def names(self) -> NDArray[np.object_]:
        """Each row's true diagnosis."""
        names = np.array(self.classes, object)[self.targets]
        return names if self.foreign is None else np.where(self.foreign == "", names, self.foreign)

    def in_own_classes(self) -> Bools:
        return np.ones(len(self), bool) if self.foreign is None else np.asarray(self.foreign == "")

    def group_counts(self) -> Ints:
        """Groups that hold each class."""
        n_classes = len(self.classes)
        pairs = np.unique(self.groups * n_classes + self.targets)
        return np.bincount(pairs % n_classes, minlength=n_classes)


def make_labels(
    ids: Sequence[str],
    names: Sequence[str],
    groups: Sequence[str] | None = None,
    unit: str = "image",
    order: Sequence[str] = (),
    traits: Mapping[str, Sequence[str]] | None = None,
    lesions: Sequence[str] | None = None,
) -> Labels:
    """Number the classes and groups, and sort the rows by id so that no result depends on a table's row order.

    Classes follow ``order``, else the alphabet, each in its commonest spelling. An empty group is a group of its own.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in Counter(names).items():
        spellings[name_key(name)][name] = count
    check_class_count(len(spellings), "The labels")
    keys = [key for key in map(name_key, order) if key in spellings] or sorted(spellings)
    classes = tuple(max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in keys)
    number = {key: at for at, key in enumerate(keys)}
    rows = sorted(range(len(ids)), key=ids.__getitem__)

    def numbered(names: Sequence[str] | None) -> Ints:
        seen: dict[str | int, int] = {}
        return np.array([seen.setdefault((names[row] if names else "") or row, len(seen)) for row in rows], np.int64)

    return Labels(
        ids=tuple(ids[row] for row in rows),
        classes=classes,
        targets=np.array([number[name_key(names[row])] for row in rows], dtype=np.int64),
        groups=numbered(groups),
        unit=unit,
        lesions=numbered(lesions) if lesions else None,
        traits={name: np.array(levels, dtype=object)[rows] for name, levels in (traits or {}).items()},
        group_names=np.array(groups, dtype=object)[rows] if groups else None,
        lesion_names=np.array([name.rpartition("\0")[2] for name in lesions], object)[rows] if lesions else None,
    )
