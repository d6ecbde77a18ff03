"""A trained model, as a program uses it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.inputs import Inputs, gather
from dermtail.data.member_tables import TABLE_SUFFIXES, aligned, find_tables, read_members, tables_of
from dermtail.data.predictions import Predictions, read_predictions
from dermtail.errors import DermtailError
from dermtail.evaluation.isic import isic_submission
from dermtail.files import StrPath, as_paths
from dermtail.fusion.conformal import Evidence
from dermtail.fusion.costs import load_costs
from dermtail.fusion.policy import Policy
from dermtail.fusion.prevalence import Prevalence, load_prevalence
from dermtail.model.manifest import Layout, read_manifest
from dermtail.model.seen import read_seen
from dermtail.notes import Notes
from dermtail.progress import Progress, silent

if TYPE_CHECKING:
    from dermtail.model.ensemble import Ensemble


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

    def predict(
        self,
        inputs: Inputs,
        *,
        cost: StrPath | None = None,
        rewards: StrPath | None = None,
        prevalence: Prevalence | None = None,
        coverage: float | None = None,
        min_sensitivity: Mapping[str, float] | None = None,
        isic: bool = False,
        progress: Progress = silent,
    ) -> Predictions:
        """Probabilities and decisions for files, folders or PIL images; for a model fused from tables, for tables.

        ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix. ``coverage`` adds
        prediction sets. ``isic`` gives the challenge's submission instead: probabilities under an even mix, alone.
        """
        notes, fusion = Notes(), self._manifest.fusion
        recosted, promised = cost is not None or rewards is not None, coverage is not None or bool(min_sensitivity)
        if isic and (recosted or promised or prevalence is not None):
            raise DermtailError(
                "--isic writes no decisions and takes an even class mix. Drop it, or the other options."
            )
        if fusion.calibration is None and (recosted or prevalence is not None):
            raise DermtailError(
                f"Other costs or another prevalence need calibrated probabilities, and the rule of {self.path} is "
                f"'{fusion.rule}'. Fuse its members again with `dermtail fuse --rule auto`."
            )
        policy = Policy(
            fusion,
            load_costs(cost, self.classes, notes, rewards) if recosted else self._manifest.costs,
            None if prevalence is None else load_prevalence(prevalence, self.classes),
            coverage,
            min_sensitivity or {},
            self._evidence(notes) if promised else None,
        )
        # On no rows, so that a promise that can't be kept is refused before the networks run.
        policy.apply([], np.empty((0, len(self.classes))), notes)
        fused = self._fuse_tables(inputs) if self._manifest.tables else self._fuse_images(inputs, notes, progress)
        predictions = policy.apply(*fused, notes)
        mix = np.array(fusion.calibration.prevalence) if fusion.calibration else None
        if isic:
            return isic_submission(predictions, mix, notes)
        if mix is not None:
            shares = zip(self.classes, mix if policy.prevalence is None else policy.prevalence, strict=True)
            notes.remark(
                f"The probabilities assume this class mix: {', '.join(f'{c} {100 * p:.3g}%' for c, p in shares)}."
            )
        return predictions

    def _fuse_tables(self, inputs: Inputs) -> tuple[list[str], Floats]:
        files = tables_of(self._manifest.tables, find_tables(as_paths(cast(list[StrPath], inputs))))
        ids, _, members = read_members(files, self.classes)
        return list(ids), self._manifest.fusion.probabilities([members])

    def _fuse_images(self, inputs: Inputs, notes: Notes, progress: Progress) -> tuple[list[str], Floats]:
        sources = gather(inputs, notes)
        if any(isinstance(each, Path) and each.suffix.lower() in TABLE_SUFFIXES for each in sources.values()):
            raise DermtailError(f"{self.path} predicts from images, and was given a table. Give images or folders.")
        batches = self._ensemble.batches(list(sources.values()), progress)
        return list(sources), np.concatenate([self._manifest.fusion.probabilities(folds) for folds in batches])

    def _evidence(self, notes: Notes) -> Evidence:
        seen, file = read_seen(self.path, self.classes), Layout(self.path).val
        labels = seen.split.labels.take(np.flatnonzero(seen.folds))
        notes.remark(
            f"Coverage and sensitivity are approximate: the held-out {labels.unit}s that set their thresholds also "
            "fitted the fusion. They hold on average, for new images like those."
        )
        return Evidence(labels, aligned(read_predictions(file), labels.ids, self.classes, file))

    @cached_property
    def _ensemble(self) -> "Ensemble":
        from dermtail.model.ensemble import Ensemble
        from dermtail.networks.runtime import choose_runtime

        return Ensemble(self.path, self._manifest, choose_runtime(self._device, self._precision))


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder. ``precision`` is ``auto`` or ``float32``; by default, the one that it was trained with."""
    return Model(path, device=device, precision=precision)
