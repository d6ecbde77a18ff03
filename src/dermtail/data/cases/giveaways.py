"""Metadata that give the answer away, because they were recorded with the diagnosis or after it."""

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.cases.coding import Field
from dermtail.data.labels.columns import LABEL_COLUMNS
from dermtail.data.labels.labels import Labels
from dermtail.data.names import column_key

_AFTER_DIAGNOSIS = (
    *LABEL_COLUMNS,
    *("dx_type", "diagnosis_confirm_type", "concomitant_biopsy", "biopsed", "biopsied", "management"),
    *("melanocytic", "invasion_thickness_interval", "mel_thick_mm", "mel_mitotic_index", "mel_class", "nevus_type"),
)
_LEAST_EXPECTED = 20
_MOST_FOUND = 0.02
_LEAST_SHARE = 0.1


def warn_of_giveaway(field: Field, values: Floats, labels: Labels) -> None:
    """By its name, or if for a tenth of the cases one value of it all but settles the class."""
    settled = _settled_share(field, values, labels)
    if settled >= _LEAST_SHARE:
        cause = f"For {settled:.0%} of the training {labels.per}s, its value almost determines the class."
    elif column_key(field.column) in map(column_key, _AFTER_DIAGNOSIS):
        cause = "Published tables record that column with the diagnosis."
    else:
        return
    notes.warn(
        f"The metadata '{field.name}' may give the answer away. {cause} Unless it is known before the diagnosis, the "
        "figures are too high: leave it out."
    )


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
