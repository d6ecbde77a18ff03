"""Finding the classes and the labelled rows in tables of predictions, and leaving out those that can't be scored."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.names import IdIndex, positions
from dermtail.data.seen_index import with_their_groups
from dermtail.errors import DermtailError, counted, listing
from dermtail.predictions.table import Predictions


def in_same_classes(tables: Mapping[str, Predictions], labels: Labels) -> dict[str, Predictions]:
    """The tables with the first one's classes, in its order."""
    trimmed = {}
    for name, table in tables.items():
        bare = not (table.decisions or table.sets is not None)
        known = [*labels.classes, *set(table.diagnoses or ())]
        trimmed[name] = replace(table.without_unused(known), diagnoses=table.diagnoses) if bare else table
    first = next(iter(trimmed))
    classes = trimmed[first].classes
    for name, table in trimmed.items():
        found = [at for at in positions(classes, table.classes) if at is not None]
        if not len(found) == len(classes) == len(table.classes):
            raise DermtailError(
                f"{name} has the classes {listing(table.classes, 30)}, and {first} has {listing(classes, 30)}. "
                "Rename or merge classes with --map OLD=NEW until they are the same."
            )
        if table.classes != classes:
            sets = None if table.sets is None else table.sets[:, found]
            trimmed[name] = replace(table, classes=classes, probabilities=table.probabilities[:, found], sets=sets)
    return trimmed


def matched_rows(
    labels: Labels, tables: Mapping[str, Predictions], skip_bad: bool
) -> tuple[Labels, dict[str, Predictions]]:
    """The labelled rows and each table's predictions for them, in one order."""
    indexes = {name: IdIndex(table.ids, name) for name, table in tables.items()}
    places = {name: f" in {name}" if len(tables) > 1 else "" for name in tables}
    if skip_bad:
        for name, index in indexes.items():
            labels = listed_rows(labels, index, f"prediction{places[name]}")
    remedy = "Predict them too, or leave them out with --split and --part, or with --skip-bad."
    matched = {}
    for name, table in tables.items():
        found = indexes[name].locate(labels.ids, "prediction", remedy, labels.per)
        if spare := len(table) - len(found):
            subject = counted(spare, "prediction", "predictions")
            notes.remark(f"{subject}{places[name]} matched none of the scored {labels.per}s, and went unscored.")
        matched[name] = replace(table.take(np.array(found)), ids=labels.ids)
    return labels, matched


def listed_rows(labels: Labels, index: IdIndex, what: str) -> Labels:
    """The rows that the index has; all of them if it has none, so that the mismatch is reported as one."""
    found = np.array([index.find(image) is not None for image in labels.ids])
    if found.all() or not found.any():
        return labels
    absent = [labels.ids[row] for row in np.flatnonzero(~found).tolist()]
    subject = counted(
        len(absent), f"labelled {labels.per} has no {what}, and is", f"labelled {labels.per}s have no {what}, and are"
    )
    notes.warn(f"{subject} not scored: {listing(absent, 20)}.", public=f"{subject} not scored.")
    return labels.only(np.flatnonzero(found), f"No {what}")


def new_rows(labels: Labels, tables: Mapping[str, Predictions], keep_seen: bool) -> Ints:
    """The rows of the groups that no model has seen or, with ``keep_seen``, all of them."""
    seen: Bools = np.zeros(len(labels), dtype=bool)
    for name, table in tables.items():
        if table.seen is None or not any(table.seen):
            continue
        own = np.array(table.seen) != ""
        text = f"{model_of(name, tables)} has seen {own.sum():,} of the"
        if keep_seen:
            notes.warn(f"{text} scored {labels.per}s, so the figures are optimistically biased.", public=True)
            continue
        text += f" {len(labels):,} {labels.per}s"
        if by_id := table.seen.count("id"):
            text += f" ({by_id:,} by their id alone, which may be chance)"
        seen |= own
        if with_their_groups(labels, seen).all():
            raise DermtailError(
                f"{text}, so none is left to score. Give new {labels.per}s, or score these with --keep-seen."
            )
        notes.warn(
            f"{text}. They are left out{' for every model' if len(tables) > 1 else ''}; --keep-seen scores them.",
            public=True,
        )
    left_out = with_their_groups(labels, seen)
    if kin := int(np.count_nonzero(left_out & ~seen)):
        subject = counted(kin, f"other {labels.per} shares its", f"other {labels.per}s share their")
        notes.warn(f"{subject} {labels.unit} with a seen one, and went unscored too.", public=True)
    return np.flatnonzero(~left_out)


def model_of(name: str, tables: Mapping[str, Predictions]) -> str:
    return f"The model of {name}" if len(tables) > 1 else "The model"
