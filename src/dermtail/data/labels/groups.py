"""Which images belong to one patient or lesion, by the tables' columns or by the images' names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.labels.joining import GROUP_COLUMNS, Key, KeyedTable, all_columns, group_names
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import pairs_within
from dermtail.data.names import IdIndex, column_key, id_key, words_of
from dermtail.errors import DermtailError, counted, listing

_MAYBE_GROUP = re.compile(
    r"(case|record|study|visit|encounter|exam|accession|specimen|series|group|mole|fall|pa[ctz]ient(e|en)?|pat|pt|pid)"
    r"(id|no|nr|num|number|code|name)?|.*\b(u?u?id|identifier|hash|(original|source) (file ?name|file|image))"
)
_NO_GROUP = re.compile(r"\b(site|clinic|hospital|cent(er|re)|camera|device|rater|reader|annotator|fold|icd|snomed)\b")
_CODE = re.compile(r"[a-z]+[-_ ]?\d+")
_IN_NAME = {
    "patient": re.compile(r"(?<![a-z])(?:patient|pat|subject|subj|participant|case)[-_ ]?\d+"),
    "lesion": re.compile(r"(?<![a-z])lesion[-_ ]?\d+"),
}
# What Roboflow, Augmentor and common scripts add to the name of the picture that they transform.
_EXPORTED = re.compile(
    r"(.+?)(?:_[a-z]{3,4})?\.rf\.[0-9a-z]+|.*_original_(.+)\.[a-z]{3,4}_[0-9a-f-]{36}"
    r"|(.*?\d)(?:[-_ ]+(?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|copy|downsampled)[-_ ]?\d{0,3})+"
)


def find_groups(
    joined: Sequence[KeyedTable], keys: Sequence[Key], group_column: str | None, by: str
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

    if group_column and column_key(group_column) != column_key(joined[0].column):
        named = (unit for unit, names in GROUP_COLUMNS.items() if any(name in group_column.lower() for name in names))
        unit = by if by in GROUP_COLUMNS else next(named, "group")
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


def groups_in_names(paths: Sequence[str]) -> tuple[str, list[str] | None]:
    """The unit and each image's group, where names or folders such as ``patient_12`` recur."""
    for unit, pattern in _IN_NAME.items():
        groups = [column_key(found[0]) if (found := pattern.search(path.lower())) else "" for path in paths]
        if 1 < len({*groups} - {""}) < len(groups) - groups.count(""):
            notes.remark(f"Images are grouped by the {unit} in their names, such as '{max(groups)}'.")
            return unit, groups
    return "image", None


def with_exported_copies(labels: Labels) -> Labels:
    """Tie the images of a class that were made from one picture, as their names show."""
    names = [id_key(image)[-1].lower() for image in labels.ids]
    stems = [found[found.lastindex or 0] if (found := _EXPORTED.fullmatch(name)) else name for name in names]
    shared = {stem for stem, name in zip(stems, names, strict=True) if stem != name}
    pictures = [(stem, labels.targets[row]) if stem in shared else row for row, stem in enumerate(stems)]
    if not len(pairs := pairs_within(pd.factorize(pd.Series(pictures))[0])):
        return labels
    subject = counted(len(pairs), "image is named as a copy of another", "images are named as copies of others")
    notes.remark(f"{subject}, such as {' and '.join(labels.ids[row] for row in pairs[0])}. Copies stay together.")
    return labels.tied(pairs)


def with_row_mates(labels: Labels, joined: Sequence[KeyedTable]) -> Labels:
    """Put the images that one row names in one group."""
    index, named = IdIndex(labels.ids, "The labels"), list[tuple[str, str]]()
    for keyed in joined:
        cells = keyed.table.cells
        if not keyed.of_lesions:
            named += [(keyed.ids[a], keyed.ids[b]) for a, b in pairs_within(cells.index.to_numpy())]
        for column in cells.columns.drop(keyed.column):  # A column such as 'pair' may name another row's image.
            if any(len(cell) > 1 and not cell.isdigit() and index.matches(cell) for cell in cells[column].unique()[:9]):
                named += zip(keyed.ids, cells[column].tolist(), strict=True)
    pairs = [
        (a, b) for own, other in named if own != other for a in index.matches(own) for b in index.matches(other)[:1]
    ]
    if not (pairs := [pair for pair in pairs if pair[0] != pair[1]]):
        return labels
    notes.remark(f"Images that one row names stay together, such as {listing(labels.ids[row] for row in pairs[0])}.")
    unit = "lesion" if labels.unit == "image" else labels.unit
    return replace(labels, groups=labels.tied(np.array(pairs)).groups, unit=unit)


def may_name_groups(column: str) -> bool:
    heading = " ".join(words_of(column))
    return bool(_MAYBE_GROUP.fullmatch(heading) or _MAYBE_GROUP.fullmatch(column_key(column))) and not _NO_GROUP.search(
        heading
    )


def refuse_possible_group(labels: Labels, joined: Sequence[KeyedTable], keys: Sequence[Key]) -> None:
    """Stop at a column that looks like ids, and joins images which would otherwise be split apart."""
    lesions = [
        name for keyed in joined for name in keyed.table.matching(GROUP_COLUMNS["lesion"]) if labels.lesions is not None
    ]
    for keyed in joined:
        for column in keyed.table.columns:
            heading, cells = " ".join(words_of(column)), group_names(keyed.table.cells[column])
            values = cells[cells != ""].unique()
            has_codes = len(values) > max(len(cells) ** 0.5, 10) and all(map(_CODE.fullmatch, values))
            if len(values) < 3 or not (may_name_groups(column) or has_codes) or _NO_GROUP.search(heading):
                continue
            cell_of = dict(zip(keyed.keys, cells.tolist(), strict=True))
            rows = pd.DataFrame({"cell": [cell_of.get(key, "") for key in keys], "group": labels.groups})
            counts = rows.assign(target=labels.targets)[rows.cell != ""].groupby("cell").nunique()
            codes_the_class = len(counts) <= len(labels.classes) and (counts.target == 1).all()
            if (counts.group > 1).any() and not codes_the_class:
                raise DermtailError(
                    f"{keyed.table.path}: several {labels.unit}s share a value of '{column}', such as "
                    f"'{counts.group.idxmax()}'. If it names patients or lesions, add --group-column '{column}'. "
                    f"If it does not, add --group-column '{[*lesions, joined[0].column][0]}'."
                )


def _within(owners: list[str], lesions: list[str]) -> list[str]:
    return [f"{owner}\0{lesion}" if lesion else "" for owner, lesion in zip(owners, lesions, strict=True)]
