"""An open model folder, and the terms on which it decides: what ``predict``, ``serve`` and ``export`` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.fusion.conformal import CalibrationSet
from dermtail.fusion.costs import Costs, error_costs, load_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.fusion.prevalence import Prevalence, load_prevalence
from dermtail.model.manifest import Layout, read_manifest
from dermtail.model.seen import Seen, SeenIndex, read_seen
from dermtail.notes import Notes
from dermtail.predictions.members import aligned
from dermtail.predictions.table import UNFAMILIAR, Predictions, read_predictions

if TYPE_CHECKING:
    from dermtail.model.ensemble import Batch, Ensemble


@dataclass(frozen=True)
class DecisionOptions:
    """What one use changes of the model's own costs, class mix and classes, and the promises that it asks for."""

    cost: StrPath | None = None
    rewards: StrPath | None = None
    prevalence: Prevalence | None = None
    coverage: float | None = None
    min_sensitivity: Mapping[str, float] = field(default_factory=dict)
    class_map: ClassMap = field(default_factory=lambda: ClassMap({}))
    encodings: Encodings = UTF8

    @property
    def recosted(self) -> bool:
        return self.cost is not None or self.rewards is not None

    @property
    def promised(self) -> bool:
        return self.coverage is not None or bool(self.min_sensitivity)


class Predictor:
    """The networks are loaded when they are first needed."""

    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        self.path, self.manifest = path, read_manifest(path)
        self.classes = self.manifest.classes
        self._device, self._precision = device, precision or self.manifest.precision

    def require_networks(self, purpose: str, notes: Notes) -> None:
        if self.manifest.tables:
            raise DermtailError(
                f"{self.path} was fused from tables and has no networks, so it can't {purpose}. "
                "Give a model from `dermtail train`, or a fusion of such models."
            )
        if not self.manifest.warns:
            notes.warn(f"{self.path} has no check for unfamiliar images. Training it again adds one.")

    def rule(self, options: DecisionOptions, notes: Notes) -> DecisionRule:
        class_map = options.class_map
        class_map.check(self.classes)
        classes, calibration = class_map.merge(self.classes)[0], self.manifest.fusion.calibration
        if calibration is None and (options.recosted or options.prevalence is not None):
            raise DermtailError(
                f"Other costs or another prevalence need calibrated probabilities, and the rule of {self.path} is "
                f"'{self.manifest.fusion.rule}'. Fuse its members again with `dermtail fuse --rule auto`."
            )
        if options.recosted:
            costs = load_costs(options.cost, classes, notes, options.rewards, options.encodings)
        else:
            costs = self._costs(classes)
        mix = None if calibration is None else class_map.summed(np.array(calibration.prevalence), self.classes)
        rule = DecisionRule(costs, mix)
        if options.prevalence is not None:
            rule = replace(rule, prevalence=load_prevalence(options.prevalence, classes, options.encodings))
        if options.promised:
            held_out = self.held_out(class_map, notes)
            rule = rule.with_floors(held_out, options.min_sensitivity, notes)
            if options.coverage is not None:
                rule = rule.with_sets(held_out, options.coverage, notes)
        return rule

    def fuse(self, batch: "Batch", ids: Sequence[str]) -> Predictions:
        """A batch's probabilities under the model's own classes and mix, with their marks and no decisions."""
        strange = batch.ood_scores
        return Predictions(
            tuple(ids),
            self.classes,
            self.manifest.fusion.probabilities(batch.folds),
            seen=self.seen_index.marks(ids, batch.fingerprints),
            warnings=None if strange is None else tuple("" if each <= 1 else UNFAMILIAR for each in strange),
        )

    def held_out(self, class_map: ClassMap, notes: Notes) -> CalibrationSet:
        file, labels = Layout(self.path).val, self._seen.split.labels.take(np.flatnonzero(self._seen.folds))
        notes.remark(
            f"Coverage and sensitivity are approximate: the held-out {labels.unit}s that set their thresholds also "
            "fitted the fusion. They hold on average, for new images like those."
        )
        classes, places = class_map.merge(self.classes)
        probabilities = class_map.summed(aligned(read_predictions(file), labels.ids, self.classes, file), self.classes)
        return CalibrationSet(replace(labels, classes=classes, targets=places[labels.targets]), probabilities)

    def _costs(self, classes: tuple[str, ...]) -> Costs:
        """The model's own costs, for its classes after any renaming."""
        own = self.manifest.costs
        if len(classes) == len(own.classes):
            names = dict(zip(own.classes, classes, strict=True))
            return replace(own, classes=classes, choices=tuple(names.get(choice, choice) for choice in own.choices))
        if len(classes) < 2:
            raise DermtailError("--map leaves only one class, and so nothing to decide. Merge fewer.")
        if own.name in ("balanced", "accuracy") or self.manifest.fusion.calibration is None:
            return error_costs(classes, own.balanced)
        raise DermtailError(f"The costs '{own.name}' don't price merged classes. Give --cost for {listing(classes)}.")

    @cached_property
    def _seen(self) -> Seen:
        return read_seen(self.path, self.classes)

    @cached_property
    def seen_index(self) -> SeenIndex:
        return SeenIndex(self._seen)

    @cached_property
    def ensemble(self) -> "Ensemble":
        from dermtail.model.ensemble import Ensemble
        from dermtail.networks.runtime import choose_runtime

        return Ensemble(self.path, self.manifest, choose_runtime(self._device, self._precision))
