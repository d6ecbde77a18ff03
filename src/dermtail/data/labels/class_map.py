"""Renaming, merging and dropping classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import among, name_key
from dermtail.errors import DermtailError, counted, listing


@dataclass(frozen=True)
class ClassMap:
    """All ``renames`` apply at once, so two names can be swapped. ``dropped`` holds old or new names."""

    renames: Mapping[str, str] = field(default_factory=dict)
    dropped: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not all(old.strip() and new.strip() for old, new in self.renames.items()):
            raise DermtailError("--map needs a name on each side, as in --map AK=AKIEC.")

    def check(self, classes: Sequence[str]) -> None:
        """Refuse a name that is none of ``classes``, which would otherwise do nothing unnoticed."""
        for option, names, known in (
            ("--map", list(self.renames), classes),
            ("--drop", self.dropped, [*classes, *self.renames.values()]),
        ):
            if unknown := [name for name, found in zip(names, among(names, known), strict=True) if not found]:
                choices = listing({name_key(name): name for name in classes}.values(), 30)
                raise DermtailError(f"{option} names {listing(unknown)}, which is no class. Choose from: {choices}.")

    def merge(self, classes: Sequence[str]) -> tuple[tuple[str, ...], Ints]:
        """The new classes, and the position among them of each old one."""
        renames = {name_key(old): new.strip() for old, new in self.renames.items()}
        renamed = [renames.get(name_key(name), name) for name in classes]
        spellings = {name_key(name): name for name in renamed}
        keys = list(spellings)
        return tuple(spellings.values()), np.array([keys.index(name_key(name)) for name in renamed])

    def merged_cancers(self, cancers: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
        """The new classes that are cancers; none if a cancer was merged with a benign class."""
        merged, places = self.merge(classes)
        kinds = {(at, name in cancers) for name, at in zip(classes, places, strict=True)}
        return tuple(merged[at] for at, cancer in sorted(kinds) if cancer) if len(kinds) == len(merged) else ()

    def summed(self, values: Floats, classes: Sequence[str]) -> Floats:
        """``[…, old class]`` to ``[…, new class]``."""
        merged, places = self.merge(classes)
        return values @ np.eye(len(merged))[places] if self.renames else values

    def in_labels(self, labels: Labels) -> Labels:
        classes, places = self.merge(labels.classes)
        if self.renames:
            notes.remark(
                f"Classes are mapped: {', '.join(f'{old} to {new}' for old, new in self.renames.items())}.", public=True
            )
        dropped = np.array(among(labels.classes, self.dropped)) | np.array(among(classes, self.dropped))[places]
        rows = dropped[labels.targets]
        if rows.all():
            raise DermtailError("--drop leaves no image. Drop fewer classes.")
        if rows.any():
            names = listing(self.dropped)
            subject = counted(rows.sum(), f"image of {names} is", f"images of {names} are")
            notes.remark(f"{subject} dropped, as asked.", public=True)
        kept = replace(labels, classes=classes, targets=places[labels.targets]).without(rows)
        return kept.excluding(f"Diagnosis dropped: {listing(self.dropped)}", int(rows.sum()))
