"""Reading labels from tables."""

from collections.abc import Sequence
from dataclasses import replace

from dermtail import notes
from dermtail.data.labels import groups as grouping
from dermtail.data.labels.columns import find_classes, find_malignant, find_parts
from dermtail.data.labels.joining import line_up
from dermtail.data.labels.labels import Labels, make_labels
from dermtail.data.labels.metadata import find_traits
from dermtail.data.labels.options import Reading
from dermtail.data.labels.where import check_conditions, keep_matching, matching_rows
from dermtail.data.tables.frames import TableInput
from dermtail.errors import counted, listing


def read_labels(paths: Sequence[TableInput], reading: Reading, by: str, traits: Sequence[str] = ()) -> Labels:
    """Join the tables on their image ids. ``by`` is the unit to group by, or ``auto`` for the widest one known."""
    tables = reading.tables(paths)
    check_conditions(reading.where, tables)
    for at, table in enumerate(tables):
        if column := table.id_column(reading.id_column):  # A row that --where leaves out needs no image.
            needed = (table.cells[column] != "") | matching_rows(table, reading.where)
            tables[at] = replace(table, cells=table.cells[needed])
    joined, filtered = keep_matching(line_up(tables, reading.id_column, reading.group_column), reading.where)
    ids = {key: image for keyed in joined[::-1] for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    names, order = find_classes(joined, reading.label_column)
    if unlabelled := [ids[key] for key in ids if key not in names]:
        subject = counted(len(unlabelled), "image has no label and is", "images have no label and are")
        notes.warn(f"{subject} left out: {listing(unlabelled, 5)}.", public=f"{subject} left out.")
    keys = sorted(names, key=ids.__getitem__)
    images = [ids[key] for key in keys]
    unit, groups, lesions = grouping.find_groups(joined, keys, reading.group_column, by)
    if groups is None:
        unit, groups = grouping.groups_in_names(images)
    if groups and (alone := groups.count("")):
        text = f"{counted(alone, 'image has', 'images have')} no {unit} id. Each counts as a {unit} of its own."
        notes.warn(text, public=True)
    found = find_traits(joined, keys, traits)
    labels = make_labels(images, [names[key] for key in keys], groups, unit, order, found, lesions)
    labels = grouping.with_row_mates(grouping.with_exported_copies(labels), joined)
    if by == "auto" and unit != "patient" and not reading.group_column:
        grouping.refuse_possible_group(labels, joined, keys)
    labels = replace(labels, parts=find_parts(joined, keys), malignant=find_malignant(joined, keys))
    labels = labels.excluding(f"Not {' and '.join(map(str, reading.where))}", len(filtered))
    return replace(labels.excluding("No label", len(unlabelled)), left_out=tuple(filtered))
