"""Metadata that must not enter a model: what identifies people, and what gives the diagnosis away."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.cases.coding import Field
from dermtail.data.labels.columns import LABEL_COLUMNS
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.metadata import kind_of
from dermtail.data.names import column_key, name_key
from dermtail.errors import DermtailError

_AFTER_DIAGNOSIS = (
    *LABEL_COLUMNS,
    *("dx_type", "diagnosis_confirm_type", "concomitant_biopsy", "biopsed", "biopsied", "management"),
    *("melanocytic", "invasion_thickness_interval", "mel_thick_mm", "mel_mitotic_index", "mel_class", "nevus_type"),
)
_LEAST_EXPECTED = 20
_MOST_FOUND = 0.02
_LEAST_SHARE = 0.1


_IDENTIFYING = re.compile(
    r"(patient|pat|subject|participant|person|full|first|last|given|family|sur|fore|vor|nach|doctor|physician)?_?names?"
    r"|(.*_)?(nom|nome|nombre|mrn|ssn|nhs|nhs_number|e_?mail|(tele)?phone|mobile|address|street|post_?code|zip(_?code)?"
    r"|dob|birthday|birth_?date|date_of_birth|initials)"
    r"|(patient|pat|subject|participant|person|hospital|record|medical_record|insurance)(_?(id|no|nr|number|code))?"
)
_PERSONAL = re.compile(r"[^\W\d_][^\W\d_A-Z]*\.?([,' _-]+[^\W\d_]+\.?){1,3}|\S+@\S+")
_LEAST_NAMES, _MOST_GROUPS_A_NAME, _LEAST_GROUPS = 5, 5, 2


def identifies_people(field: Field) -> bool:
    """By its column's name, or by categories that are written as people's names or addresses are."""
    if _IDENTIFYING.fullmatch(re.sub(r"\W+", "_", name_key(field.column))):
        return True
    named = sum(bool(_PERSONAL.fullmatch(each)) and (each.istitle() or "@" in each) for each in field.categories)
    return not kind_of(field.column) and named >= max(_LEAST_NAMES, len(field.categories) / 2)


def without_identities(field: Field, cells: Sequence[object], labels: Labels) -> Field:
    """A model stores its categories. So one that a single patient has is left out, and a column of such is refused."""
    codes, sizes = {cell: field.code(cell) for cell in set(cells)}, np.empty(0, np.int64)
    if field.categories:
        held = {(codes[cell], group) for cell, group in zip(cells, labels.groups.tolist(), strict=True)}
        sizes = np.bincount([int(code) for code, _ in held if not math.isnan(code)])
    is_scattered = not kind_of(field.column) and len(sizes) >= _LEAST_NAMES and np.median(sizes) < _MOST_GROUPS_A_NAME
    kept = tuple(compress(field.categories, sizes >= _LEAST_GROUPS))
    if identifies_people(field) or is_scattered or (field.categories and not kept):
        raise DermtailError(
            f"--metadata {field.name}: the column '{field.column}' may identify people, and a model would store its "
            "values. Leave it out. If it names nobody, give it another heading, and codes that many patients share."
        )
    return replace(field, categories=kept)


def refuse_giveaway(field: Field, values: Floats, labels: Labels, allow_leak: bool) -> None:
    """Known by its name, or by values that all but settle the class."""
    settled, counts = _settled_share(field, values, labels), labels.counts()
    filled = np.bincount(labels.targets[~np.isnan(values)], minlength=len(counts))
    only = int(filled.argmax())
    by_chance = (counts[only] / len(labels)) ** filled.sum()
    if settled >= _LEAST_SHARE and not kind_of(field.column):  # Age, sex, site and skin tone precede any diagnosis.
        cause = f"For {settled:.0%} of the training {labels.per}s, its value almost determines the class."
    elif filled[only] >= (1 - _MOST_FOUND) * filled.sum() and by_chance < 1e-6:
        cause = f"It is filled in almost only for {labels.classes[only]}."
    elif column_key(field.column) in map(column_key, _AFTER_DIAGNOSIS):
        cause = "Published tables record that column with the diagnosis."
    else:
        return
    text = f"The metadata '{field.name}' may give the answer away. {cause}"
    if not allow_leak:
        raise DermtailError(f"{text} Leave it out or, if it is known before the diagnosis, add --allow-leak.")
    notes.warn(f"{text} Unless it is known before the diagnosis, the figures are too high.", public=True)


def _settled_share(field: Field, values: Floats, labels: Labels) -> float:
    """The share of the cases at values where the other classes have almost none of the many cases due to them."""
    missing = np.isnan(values)
    if not field.categories and len(np.unique(values[~missing])) > 20:
        values = np.searchsorted(np.nanquantile(values, np.linspace(0, 1, 11)), values).astype(float)
    levels = np.unique(np.where(missing, -np.inf, values), return_inverse=True)[1]
    counts = np.zeros((levels.max() + 1, len(labels.classes)))
    np.add.at(counts, (levels, labels.targets), 1)
    sizes, others = counts.sum(axis=1), counts.sum(axis=1) - counts.max(axis=1)
    expected = sizes * (1 - labels.counts()[counts.argmax(axis=1)] / len(labels))
    return float(sizes[(expected >= _LEAST_EXPECTED) & (others <= _MOST_FOUND * expected)].sum() / len(labels))
