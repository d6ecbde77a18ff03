"""A trained model, as a program uses it."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dermtail.data.images import unreadable
from dermtail.data.inputs import Inputs, decode, failures, gather
from dermtail.data.predictions import Predictions
from dermtail.errors import DermtailError
from dermtail.evaluation.isic import isic_submission
from dermtail.files import StrPath
from dermtail.model.manifest import read_manifest
from dermtail.notes import Notes
from dermtail.progress import Progress, Step, silent

if TYPE_CHECKING:
    from dermtail.model.ensemble import Ensemble

_BATCH = 64


class Model:
    """A model folder. Its networks are loaded at the first prediction."""

    def __init__(self, path: StrPath, *, device: str = "auto", precision: str | None = None) -> None:
        self.path = Path(path)
        self._manifest = read_manifest(self.path)
        self._device, self._precision = device, precision or self._manifest.precision

    @property
    def classes(self) -> tuple[str, ...]:
        return self._manifest.classes

    @property
    def prevalence(self) -> dict[str, float] | None:
        """The class mix that the probabilities assume; ``None`` under a rule that has no calibration."""
        calibration = self._manifest.fusion.calibration
        return dict(zip(self.classes, calibration.prevalence, strict=True)) if calibration else None

    def predict(self, images: Inputs, *, isic: bool = False, progress: Progress = silent) -> Predictions:
        """Probabilities and decisions for files, folders or PIL images.

        With ``isic``, the result is a submission to the ISIC challenge: probabilities under an even class mix, alone.
        """
        notes, fusion = Notes(), self._manifest.fusion
        sources = gather(images, notes)
        ids, ensemble, pieces = list(sources), self._ensemble, []
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            for start in range(0, len(ids), _BATCH):
                progress(Step("Predicting", start, len(ids)))
                batch = ids[start : start + _BATCH]
                try:
                    prepared = list(pool.map(lambda image: ensemble.prepare(decode(sources[image])), batch))
                except DermtailError as error:
                    raise unreadable(failures([sources[image] for image in ids[start:]])) from error
                pieces.append(fusion.predict(batch, ensemble(prepared), self._manifest.costs))
        progress(Step("Predicting", len(ids), len(ids)))
        predictions, prevalence = Predictions.join(pieces), self.prevalence
        if isic:
            return isic_submission(predictions, np.array(list(prevalence.values())) if prevalence else None, notes)
        if prevalence:
            mix = ", ".join(f"{name} {100 * share:.3g}%" for name, share in prevalence.items())
            notes.remark(f"The probabilities assume this class mix: {mix}.")
        return predictions

    @cached_property
    def _ensemble(self) -> "Ensemble":
        from dermtail.model.ensemble import Ensemble
        from dermtail.networks.runtime import choose_runtime

        return Ensemble(self.path, self._manifest, choose_runtime(self._device, self._precision))


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder. ``precision`` is ``auto`` or ``float32``; by default, the one that it was trained with."""
    return Model(path, device=device, precision=precision)
