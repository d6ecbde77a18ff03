"""What a batch without labels shows as a whole: whether it comes from elsewhere, and its likely prevalence."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.errors import listing
from dermtail.explain.shift import LEAST_IMAGES, BatchReference
from dermtail.fusion.prevalence import estimate_mix
from dermtail.model.predictor import Answers
from dermtail.predictions.table import Predictions


class BatchCheck:
    """Gathers one place for each case and modality. Copies count once, and the model's own images not at all."""

    def __init__(self) -> None:
        self._places: dict[str, dict[bytes, Floats]] = defaultdict(dict)

    def add(self, answers: Answers) -> None:
        seen = answers.table.seen if answers.table else None
        for mark, images in zip(seen or (), answers.images, strict=True):
            for modality, each in {each.modality: each for each in images}.items():
                if mark != "content" and each.place is not None and np.isfinite(each.place).all():
                    self._places[modality][each.fingerprints.perceptual.tobytes()] = each.place

    def shifted(self, references: Mapping[str, BatchReference]) -> bool | None:
        """``None`` if the batch can't be tested."""
        batches = {name: list(own.values()) for name, own in self._places.items() if len(own) >= LEAST_IMAGES}
        tested = [name for name in batches if name in references]
        if len(tested) < len(batches):
            notes.remark("This model can't tell whether a batch comes from a new clinic. Training it again adds that.")
        if not tested:
            return None
        shifted = [name for name in tested if references[name].shift(np.stack(batches[name])) > 1]
        if shifted:
            kind = f" ({listing(shifted)})" if len(references) > 1 else ""
            notes.warn(
                f"As a batch, these images{kind} are unlike the model's validation set, at any prevalence. They "
                "may come from another clinic, camera or population. The model's scores, calibration, conformal sets "
                "and sensitivity floors don't carry over to them. Label a few hundred, and give them to "
                "`dermtail adapt`."
            )
        return bool(shifted)


def with_estimated_mix(table: Predictions, assumed: Floats) -> Predictions:
    """The estimate holds only if each class looks as it did in training, so the batch must have passed that test."""
    if table.shifted is not False:
        return table
    mix = estimate_mix(table.probabilities, assumed)
    shares = listing((f"{name} {share:.0%}" for name, share in zip(table.classes, mix, strict=True)), 30)
    notes.remark(f"A rough estimate of this batch's prevalence, which is not applied: {shares}.")
    return replace(table, estimated_mix=dict(zip(table.classes, mix.tolist(), strict=True)))
