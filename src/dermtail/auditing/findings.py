"""What an audit finds in a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermtail.data.arrays import Ints
from dermtail.data.linking import linked, mixed_groups, pairs_within
from dermtail.data.tables.frames import frame_html
from dermtail.data.tables.table import write_table

LISTED_PAIRS = 200

_HEADER = ("image_a", "image_b", "confirmed", "matches", "label_a", "label_b")


@dataclass(frozen=True)
class Pair:
    """Two images that no table knows as one lesion. ``matches`` is ``None`` for copies, which need no matching."""

    image_a: str
    image_b: str
    matches: int | None
    confirmed: bool


@dataclass(frozen=True)
class Audit:
    """What `audit` found. `crossing` and `conflicts` count copies and confirmed pairs as one lesion.

    Attributes:
        n: The number of labelled images or, without labels, of files.
        classes: The images in each class.
        unit: What a group is: `"patient"`, `"lesion"` or `"image"`.
        groups: The groups in each class.
        unlabelled: The images without a label.
        missing: The labels without an image.
        unreadable: For each file that can't be decoded, the cause.
        copies: Each set of ids that hold one picture.
        pairs: Pairs that may be one lesion, likeliest first. Each has `image_a`, `image_b`, `matches` and `confirmed`.
        crossing: For each group that the split divides, the set of each of its images. `None` without a split.
        conflicts: For each lesion with several labels, the class of each of its images.
        has_images: Whether images were checked, and not only tables.
    """

    n: int
    classes: dict[str, int]
    unit: str
    groups: dict[str, int]
    unlabelled: list[str]
    missing: list[str]
    unreadable: dict[str, str]
    copies: list[list[str]]
    pairs: list[Pair]
    crossing: list[dict[str, str]] | None
    conflicts: list[dict[str, str]]
    has_images: bool = True

    @property
    def duplicates(self) -> list[tuple[str, str]]:
        """The two ids of each of the `pairs`."""
        return [(pair.image_a, pair.image_b) for pair in self.pairs]

    @property
    def near_duplicates(self) -> list[Pair]:
        """The confirmed pairs that are not copies."""
        return [pair for pair in self.pairs if pair.confirmed and pair.matches is not None]

    def summary(self, has_images: bool) -> dict[str, int]:
        """How many there are of each finding that was looked for."""
        checks = [
            ("Labelled images" if self.classes else "Images", self.n, True),
            ("Images without a label", len(self.unlabelled), has_images and self.classes),
            ("Labels without an image", len(self.missing), has_images and self.classes),
            ("Unreadable images", len(self.unreadable), has_images),
            ("Pictures with copies", len(self.copies), has_images),
            ("Confirmed pairs of near-duplicates", len(self.near_duplicates), has_images),
            ("Lesions with two labels", len(self.conflicts), self.classes),
            (
                f"{'Patients' if self.unit == 'patient' else 'Lesions'} across the split",
                len(self.crossing or ()),
                self.crossing is not None,
            ),
        ]
        return {finding: count for finding, count, checked in checks if checked}

    def answer(self) -> list[str]:
        """Say whether anything was found, and what to do about each kind of finding."""
        remedies = [
            (self.missing or self.unreadable, "Mend the missing or unreadable images, or train with --skip-bad."),
            (self.conflicts, "Correct the lesions that have two labels."),
            (self.crossing, "The split leaks. Make another with `dermtail split`."),
            (self.near_duplicates, "Check the near-duplicates. Training keeps each pair in one set."),
            (self.copies, "Training counts the copies of a picture as one lesion."),
            (self.classes and self.unlabelled, "Images without a label are not used."),
        ]
        said = [text for found, text in remedies if found]
        return ["The audit found something to look at.", *said] if said else ["These checks found nothing to mend."]

    def to_frame(self) -> pd.DataFrame:
        """Give the count of each finding."""
        return pd.DataFrame(self.summary(self.has_images).items(), columns=["Finding", "Count"])

    def __repr__(self) -> str:
        return f"<Audit: {self.summary(self.has_images)}>"

    def _repr_html_(self) -> str:
        return frame_html(self.to_frame())

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return asdict(self) | {"duplicates": list(map(list, self.duplicates))}


def torn_groups(ids: Sequence[str], groups: Ints, ties: Ints, values: Mapping[str, str]) -> list[dict[str, str]]:
    """The values of each group that has several, once the ``[pair, 2]`` ties have joined the groups."""
    rows = np.flatnonzero([image in values for image in ids])
    joined = linked(np.concatenate([pairs_within(groups), ties]), len(ids))[rows]
    torn = mixed_groups(joined, np.array([values[ids[row]] for row in rows.tolist()]))
    return [{ids[row]: values[ids[row]] for row in rows[group].tolist()} for group in torn]


def write_pairs(path: Path, pairs: Sequence[Pair], labels: Mapping[str, str]) -> None:
    rows = (
        (
            p.image_a,
            p.image_b,
            "yes" if p.confirmed else "no",
            "copy" if p.matches is None else p.matches,
            labels.get(p.image_a, ""),
            labels.get(p.image_b, ""),
        )
        for p in pairs
    )
    write_table(path, _HEADER, rows)
