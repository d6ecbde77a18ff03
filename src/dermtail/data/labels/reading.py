"""Reading labels, and the lesions or patients that they belong to, from tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dermtail import notes
from dermtail.data.labels.columns import find_classes
from dermtail.data.labels.joining import GROUP_COLUMNS, Key, KeyedTable, all_columns, group_names, line_up
from dermtail.data.labels.labels import Labels, make_labels
from dermtail.data.labels.metadata import find_traits
from dermtail.data.labels.options import Reading
from dermtail.data.labels.where import keep_matching
from dermtail.data.tables.frames import TableInput
from dermtail.errors import DermtailError, counted, listing


def read_labels(paths: Sequence[TableInput], reading: Reading, by: str, traits: Sequence[str] = ()) -> Labels:
    """Join the tables on their image ids. ``by`` is the unit to group by, or ``auto`` for the widest one known."""
    joined = line_up(reading.tables(paths), reading.id_column, reading.group_column)
    joined, filtered = keep_matching(joined, reading.where)
    ids = {key: image for keyed in joined[::-1] for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    names, order = find_classes(joined, reading.label_column)
    if unlabelled := [ids[key] for key in ids if key not in names]:
        subject = counted(len(unlabelled), "image has no label and is", "images have no label and are")
        notes.warn(f"{subject} left out: {listing(unlabelled, 5)}.")
    keys = list(names)
    unit, groups, lesions = _groups(joined, keys, reading.group_column, by)
    if groups and (alone := groups.count("")):
        notes.warn(f"{counted(alone, 'image has', 'images have')} no {unit} id. Each counts as a {unit} of its own.")
    found = find_traits(joined, keys, traits)
    labels = make_labels([ids[key] for key in keys], list(names.values()), groups, unit, order, found, lesions)
    return replace(labels, left_out=tuple(filtered))


def _groups(
    joined: list[KeyedTable], keys: list[Key], group_column: str | None, by: str
) -> tuple[str, list[str] | None, list[str] | None]:
    """The unit, each image's group, and its lesion."""

    def known(names: Sequence[str], unit: str) -> list[str] | None:
        found: dict[Key, str] = {}
        for keyed in joined:
            for column in keyed.table.matching(names)[:1]:
                found |= keyed.values(group_names(keyed.table.names(column)), unit)
        if found and not any(key in found for key in keys):
            raise DermtailError(f"No labelled image has a {unit} id. Write the images' ids alike in all the tables.")
        return [found.get(key, "") for key in keys] if found else None

    def require(groups: list[str] | None, column: str) -> list[str]:
        if groups is None:
            raise DermtailError(
                f"No label table has values under '{column}'. The columns are: {all_columns(joined)}. "
                "Name the one to group by with --group-column."
            )
        return groups

    if group_column:
        unit = by if by in GROUP_COLUMNS else next((u for u in GROUP_COLUMNS if u in group_column.lower()), "group")
        groups = require(known([group_column], unit), group_column)
        numbers = None if unit == "lesion" else known(GROUP_COLUMNS["lesion"], "lesion")
        return unit, groups, groups if unit == "lesion" else numbers and _within(groups, numbers)
    if by in GROUP_COLUMNS:
        require(known(GROUP_COLUMNS[by], by), GROUP_COLUMNS[by][0])
    patients, lesions = (known(names, unit) for unit, names in GROUP_COLUMNS.items())
    if patients is None:
        return "lesion" if lesions else "image", lesions, lesions
    if lesions is None:
        return "patient", patients, None
    # Lesion numbers may start again with each patient, and a lesion's other rows may know a missing patient.
    # Where several patients have the number, an image without its patient could be anybody's.
    owners: dict[str, set[str]] = defaultdict(set)
    for patient, lesion in zip(patients, lesions, strict=True):
        if patient and lesion:
            owners[lesion].add(patient)
    lesions = [
        lesion if patient or len(owners[lesion]) < 2 else "" for patient, lesion in zip(patients, lesions, strict=True)
    ]
    patients = [patient or min(owners[lesion], default="") for patient, lesion in zip(patients, lesions, strict=True)]
    pairs = _within(patients, lesions)
    if by == "lesion":
        return "lesion", pairs, pairs
    return "patient", [patient or pair for patient, pair in zip(patients, pairs, strict=True)], pairs


def _within(owners: list[str], lesions: list[str]) -> list[str]:
    return [f"{owner}\0{lesion}" if lesion else "" for owner, lesion in zip(owners, lesions, strict=True)]
