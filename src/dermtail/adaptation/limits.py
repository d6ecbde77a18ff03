"""What a clinic's labelled cases can't support."""

from dermtail import notes
from dermtail.data.dataset import Dataset
from dermtail.errors import listing
from dermtail.fusion.conformal import lesions_needed
from dermtail.fusion.costs import Costs
from dermtail.fusion.patterns import having
from dermtail.model.manifest import Manifest


def note_limits(dataset: Dataset, original: Manifest, costs: Costs) -> None:
    labels, present = dataset.labels, dataset.inputs.present()
    unit, per, needed = labels.unit, labels.per, lesions_needed(0.9)
    if unit == "image":
        notes.warn(
            "No lesion or patient ids are known. If a lesion has several images, the gain shown is too high.",
            public=True,
        )
    if few := [f"{name} ({n})" for name, n in zip(labels.classes, labels.group_counts(), strict=True) if n < needed]:
        notes.warn(
            f"Too few local {unit}s to learn much from: {listing(few, 30)}. The model keeps what it knew of such a "
            f"class. Promising 90% coverage or sensitivity takes {needed} {unit}s, so the class is in every 90% set.",
            public=True,
        )
        if not costs.balanced:
            notes.warn(
                f"The costs '{costs.name}' weigh a class by its share, so those rare classes will seldom be decided, "
                "even cancers. If they are commoner than these labels show, give `predict` --prevalence.",
                public=True,
            )
    if unchecked := [each.inputs for each in original.all_patterns() if not having(each.inputs, present).any()]:
        notes.warn(
            f"No local {per} has these inputs: {'; '.join(map(' and '.join, unchecked))}. For a case that has them, "
            "the new model's calibration is unchecked, and its sets hold every class.",
            public=True,
        )
    notes.remark(
        f"The new model assumes the prevalence of these {len(labels):,} {per}s. If they were selected, and are "
        "neither consecutive nor from `choose`, give `predict` the clinic's real one with --prevalence.",
        public=True,
    )
