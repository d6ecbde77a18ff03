"""A trained model, as a program uses it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from dermtail.data.class_map import ClassMap
from dermtail.data.contents import Contents
from dermtail.data.encodings import Encodings, parse_encodings
from dermtail.data.images import UnreadableError, unreadable
from dermtail.data.inputs import Inputs, gather
from dermtail.data.member_tables import TABLE_SUFFIXES, aligned, find_tables, read_members, tables_of
from dermtail.data.predictions import Predictions, read_predictions
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.isic import isic_submission
from dermtail.files import StrPath, as_paths
from dermtail.fusion.conformal import Evidence
from dermtail.fusion.costs import Costs, error_costs, load_costs
from dermtail.fusion.policy import Policy
from dermtail.fusion.prevalence import Prevalence, load_prevalence
from dermtail.model.manifest import Layout, read_manifest
from dermtail.model.seen import Memory, Seen, read_seen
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
        class_map: Mapping[str, str] | None = None,
        encoding: str | Sequence[str] = (),
        progress: Progress = silent,
    ) -> Predictions:
        """Probabilities and decisions for files, folders or PIL images; for a model fused from tables, for tables.

        ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix. ``coverage`` adds
        prediction sets. ``isic`` gives the challenge's submission instead: probabilities under an even mix, alone.
        ``class_map`` merges classes before the decision. An unreadable image is listed in the result's ``failures``.
        """
        notes, encodings, merging = Notes(), parse_encodings(encoding), ClassMap(class_map or {})
        recosted, promised = cost is not None or rewards is not None, coverage is not None or bool(min_sensitivity)
        if isic and (recosted or promised or prevalence is not None):
            raise DermtailError(
                "--isic writes no decisions and takes an even class mix. Drop it, or the other options."
            )
        merging.check(self.classes)
        classes, fusion = merging.merge(self.classes)[0], self._manifest.fusion
        if fusion.calibration is not None:
            shares = merging.summed(np.array(fusion.calibration.prevalence), self.classes)
            fusion = replace(fusion, calibration=replace(fusion.calibration, prevalence=tuple(shares.tolist())))
        elif recosted or prevalence is not None:
            raise DermtailError(
                f"Other costs or another prevalence need calibrated probabilities, and the rule of {self.path} is "
                f"'{fusion.rule}'. Fuse its members again with `dermtail fuse --rule auto`."
            )
        policy = Policy(
            fusion,
            load_costs(cost, classes, notes, rewards, encodings) if recosted else self._costs(classes),
            None if prevalence is None else load_prevalence(prevalence, classes, encodings),
            coverage,
            min_sensitivity or {},
            self._evidence(merging, notes) if promised else None,
        )
        # On no rows, so that a promise that can't be kept is refused before the networks run.
        policy.apply([], np.empty((0, len(classes))), notes)
        fused = (
            self._fuse_tables(inputs, encodings)
            if self._manifest.tables
            else self._fuse_images(inputs, notes, progress)
        )
        predictions = policy.apply(fused.ids, merging.summed(fused.probabilities, self.classes), notes)
        if known := [image for image, mark in zip(fused.ids, fused.seen or (), strict=True) if mark]:
            notes.warn(
                f"The model has seen {len(known):,} of these images, by id or content: {listing(known, 3)}. "
                + (
                    "A submission can't mark them."
                    if isic
                    else "The column 'seen' marks them; `evaluate` leaves them out."
                )
            )
        mix = np.array(fusion.calibration.prevalence) if fusion.calibration else None
        if isic:
            return replace(isic_submission(predictions, mix, notes), failures=fused.failures)
        if mix is not None:
            assumed = zip(classes, mix if policy.prevalence is None else policy.prevalence, strict=True)
            notes.remark(
                f"The probabilities assume this class mix: {', '.join(f'{c} {100 * p:.3g}%' for c, p in assumed)}."
            )
        return replace(predictions, seen=fused.seen, failures=fused.failures)

    def _costs(self, classes: tuple[str, ...]) -> Costs:
        """The model's own costs, for its classes after any renaming."""
        own = self._manifest.costs
        if len(classes) == len(own.classes):
            names = dict(zip(own.classes, classes, strict=True))
            return replace(own, classes=classes, choices=tuple(names.get(choice, choice) for choice in own.choices))
        if len(classes) < 2:
            raise DermtailError("--map leaves only one class, and so nothing to decide. Merge fewer.")
        if own.name in ("balanced", "accuracy") or self._manifest.fusion.calibration is None:
            return error_costs(classes, own.balanced)
        raise DermtailError(f"The costs '{own.name}' don't price merged classes. Give --cost for {listing(classes)}.")

    def _fuse_tables(self, inputs: Inputs, encodings: Encodings) -> Predictions:
        files = tables_of(self._manifest.tables, find_tables(as_paths(cast(list[StrPath], inputs))))
        ids, _, members = read_members(files, self.classes, encodings, ClassMap(self._manifest.class_map))
        seen = self._memory.marks(ids, Contents.unknown(len(ids)))
        return Predictions(ids, self.classes, self._manifest.fusion.probabilities([members]), seen=seen)

    def _fuse_images(self, inputs: Inputs, notes: Notes, progress: Progress) -> Predictions:
        sources, memory = gather(inputs, notes), self._memory
        if any(isinstance(each, Path) and each.suffix.lower() in TABLE_SUFFIXES for each in sources.values()):
            raise DermtailError(f"{self.path} predicts from images, and was given a table. Give images or folders.")
        ids: list[str] = []
        seen: list[str] = []
        faults: dict[str, UnreadableError] = {}
        probabilities = []
        for batch in self._ensemble.batches(sources, progress):
            faults |= batch.failures
            if batch.ids:
                ids += batch.ids
                seen += memory.marks(batch.ids, batch.contents)
                probabilities.append(self._manifest.fusion.probabilities(batch.folds))
        if not ids:
            raise unreadable(list(faults.values()), "No other image was given.")
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row; the other images are predicted.")))
        failures = {image: fault.cause for image, fault in faults.items()}
        return Predictions(tuple(ids), self.classes, np.concatenate(probabilities), seen=tuple(seen), failures=failures)

    def _evidence(self, merging: ClassMap, notes: Notes) -> Evidence:
        file, labels = Layout(self.path).val, self._seen.split.labels.take(np.flatnonzero(self._seen.folds))
        notes.remark(
            f"Coverage and sensitivity are approximate: the held-out {labels.unit}s that set their thresholds also "
            "fitted the fusion. They hold on average, for new images like those."
        )
        classes, places = merging.merge(self.classes)
        probabilities = merging.summed(aligned(read_predictions(file), labels.ids, self.classes, file), self.classes)
        return Evidence(replace(labels, classes=classes, targets=places[labels.targets]), probabilities)

    @cached_property
    def _seen(self) -> Seen:
        return read_seen(self.path, self.classes)

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self._seen)

    @cached_property
    def _ensemble(self) -> "Ensemble":
        from dermtail.model.ensemble import Ensemble
        from dermtail.networks.runtime import choose_runtime

        return Ensemble(self.path, self._manifest, choose_runtime(self._device, self._precision))


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder. ``precision`` is ``auto`` or ``float32``; by default, the one that it was trained with."""
    return Model(path, device=device, precision=precision)
