"""``--hold-out``: whole sources as the test set."""

from collections.abc import Sequence

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools
from dermtail.data.labels.labels import Labels
from dermtail.data.names import among
from dermtail.data.split import PARTS, Split, make_split
from dermtail.errors import DermtailError, counted, listing

_OWN_IDS = " If equal ids mean different people there, add own_ids = true to its block."


def check_hold_out(hold_out: Sequence[str], names: Sequence[str]) -> None:
    """``names`` are those of all the sources."""
    if not names:
        raise DermtailError("--hold-out names a source. Give a SOURCES.toml in place of the folder of images.")
    if unknown := [name for name, found in zip(hold_out, among(hold_out, names), strict=True) if not found]:
        raise DermtailError(f"--hold-out names {listing(unknown)}, which is no source. Choose from: {listing(names)}.")
    if all(among(names, hold_out)):
        raise DermtailError("--hold-out leaves no source to train on. Hold out fewer, or add another.")


def unusable_rows(labels: Labels, hold_out: Sequence[str]) -> Bools:
    """The other sources' images of a held-out lesion, and the held-out images of a class that can't be learned."""
    held = _held_rows(labels, hold_out)
    shared = ~held & np.isin(labels.groups, labels.groups[held])
    if not held.any() or (held | shared).all():
        cause = "Every other image shares its group with one of" if held.any() else "No image is left of"
        raise DermtailError(f"{cause} {listing(hold_out)}. Hold out another source.{_OWN_IDS * bool(held.any())}")
    if shared.any():
        subject = counted(shared.sum(), "image of the other sources is", "images of the other sources are")
        text = f"{subject} not trained on: {listing(hold_out)} has a copy of each, or its {labels.unit}."
        notes.warn(f"{text} They are {listing((labels.ids[row] for row in np.flatnonzero(shared)), 5)}.", public=text)
    unknown = held & ~np.isin(labels.targets, labels.targets[~held & ~shared])
    classes = listing((labels.classes[at] for at in np.unique(labels.targets[unknown])), 30)
    if unknown.sum() == held.sum():
        raise DermtailError(
            f"No other source has a class of {listing(hold_out)} ({classes}). Match the names with the key 'map'."
        )
    if unknown.any():
        notes.warn(
            f"{unknown.sum():,} of the {held.sum():,} images of {listing(hold_out)} are not tested, because no other "
            f"source has their class ({classes}). The model would misclassify every one of them.",
            public=True,
        )
    return shared | unknown


def hold_out_split(
    labels: Labels, hold_out: Sequence[str], by_image: bool, seed: int, shares: Sequence[float]
) -> Split:
    """The other sources keep their validation share, and the rest of them trains."""
    rest = np.flatnonzero(~_held_rows(labels, hold_out))
    parts = np.full(len(labels), PARTS.index("test"))
    parts[rest] = make_split(labels.take(rest), by_image, seed, (shares[0] + shares[2], shares[1], 0)).parts
    return Split(labels, parts)


def _held_rows(labels: Labels, hold_out: Sequence[str]) -> Bools:
    assert labels.sources is not None
    return np.array(among(labels.sources.tolist(), hold_out), dtype=bool)
