"""What a reader of the scores must be told about the rows and classes that were scored."""

from collections.abc import Sequence

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import is_malignant_name, malignancy
from dermtail.data.names import among
from dermtail.errors import listing
from dermtail.evaluation.calibration import FLOOR, states_risks
from dermtail.predictions.table import Predictions

_MANY_ZEROS = 0.01


def note_absent_classes(scored: Labels) -> None:
    if absent := [name for name, count in zip(scored.classes, scored.counts(), strict=True) if not count]:
        notes.warn(
            f"No scored {scored.per} is {listing(absent)}: its sensitivity is undefined, and balanced accuracy and "
            "AUROC leave it out. Macro F1 counts it as 0 if it is ever predicted.",
            public=True,
        )


def note_hidden_cancers(class_map: ClassMap, classes: Sequence[str], malignant: Sequence[str]) -> None:
    benign = [name for name in classes if name not in malignant and (malignant or malignancy(name) is False)]
    for old, new in class_map.renames.items():
        if is_malignant_name(old) and any(among(benign, [new])):
            notes.warn(
                f"--map turns {old}, a cancer's name, into {new}, which is taken as benign: no miss of it is counted. "
                "If it is a cancer, name it with --malignant.",
                public=True,
            )


def note_mixed_traits(images: Labels, lesions: Labels, owners: Ints) -> None:
    """``owners`` has each image's row in ``lesions``."""
    for name, levels in images.traits.items():
        lost = (levels != "unknown") & (lesions.traits[name][owners] == "unknown")
        if lost.any():
            notes.warn(
                f"'{name}' differs between the images of {len(np.unique(owners[lost])):,} of {len(lesions):,} lesions, "
                "whose subgroup is therefore 'unknown'. To break the results down by it, score images.",
                public=True,
            )


def note_zeros(table: Predictions, source: str) -> None:
    share = float((table.probabilities == 0).any(axis=1).mean())
    if not states_risks(table.probabilities):
        notes.remark(
            f"{source} holds only zeros and ones, which give one operating point. Every figure that needs a ranking "
            "or a probability, such as AUROC, is undefined."
        )
    elif share > _MANY_ZEROS:
        notes.remark(
            f"{share:.0%} of the scored rows of {source} hold a probability of exactly 0. Calibration slopes and "
            f"intercepts take it as {FLOOR:.6f} or less, and depend on that. Unrounded probabilities avoid this."
        )
