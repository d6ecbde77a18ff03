"""A model under the options of one use. ``predict``, the server and the export all go through it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cases.table import CaseTable
from dermtail.data.images.decoding import UnreadableError
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.errors import listing
from dermtail.explain.overlay import HeatMap
from dermtail.fusion.calibration import FLOOR, normalised
from dermtail.fusion.patterns import choose_patterns, fuse_by_pattern, input_patterns
from dermtail.journal import Journal
from dermtail.model.folder import ModelFolder
from dermtail.model.options import DecisionOptions, decision_rules
from dermtail.predictions.table import SET_SEPARATOR, UNFAMILIAR, Predictions
from dermtail.progress import Progress, silent

if TYPE_CHECKING:
    from dermtail.model.inference import MemberOutputs


_ROUNDING = 0.2
"""How far 16 bits may move the log odds of two classes: about three times the most that bfloat16 was seen to."""


@dataclass(frozen=True)
class ImageAnswer:
    """``place`` is the image's in the test of a batch. An explained image has its ``picture``, and the ``maps`` of the
    class that is called and of the likeliest cancer. ``is_told`` says that the model itself told the ``modality``."""

    id: str
    modality: str
    warning: str
    fingerprints: Fingerprints
    place: Floats | None
    picture: Image.Image | None
    maps: Mapping[str, HeatMap]
    is_told: bool = False

    @property
    def heat_map(self) -> HeatMap | None:
        return next(iter(self.maps.values()), None)


@dataclass(frozen=True)
class Answers:
    """For a batch: the ``rows`` of the cases that have a readable image, their ``table``, and each one's ``images``.

    ``failures`` has the unreadable images of any case, by their positions.
    """

    rows: Sequence[int]
    table: Predictions | None
    images: Sequence[Sequence[ImageAnswer]]
    failures: Mapping[int, UnreadableError]


class Predictor:
    """``rule`` decides for a case with every input. The other patterns' rules have the same costs and prevalence."""

    def __init__(self, folder: ModelFolder, options: DecisionOptions) -> None:
        self.folder, self.options = folder, options
        self._rules = decision_rules(folder, options)
        self.rule = self._rules[0]
        if not (folder.manifest.tables or folder.manifest.warns):
            notes.warn(f"{folder.path} has no check for out-of-distribution images. Training it again adds one.")
        self._warn_of_unfused_inputs()

    def answers(
        self, cases: CaseTable, explain: bool, progress: Progress, journal: Journal | None = None
    ) -> Iterator[Answers]:
        for outputs in self.folder.inference.batches(cases, progress, explain, journal):
            if outputs.rows:
                yield self._answered(self._settled(outputs), explain)
            else:
                yield Answers([], None, [], outputs.failures)

    def _settled(self, outputs: "MemberOutputs") -> "MemberOutputs":
        """A case whose decision the rounding of 16 bits could change is predicted again in float32."""
        if (exact := self.folder.inference.in_float32()) is None:
            return outputs
        cases, manifest = outputs.cases, self.folder.manifest
        chosen = choose_patterns(manifest.all_patterns(), cases.present())
        fused = fuse_by_pattern(manifest.all_patterns(), chosen, outputs.folds)
        probabilities = self.options.class_map.summed(fused, manifest.classes)
        costs = self.rule.costs
        gains = np.exp(_ROUNDING * np.vstack([np.eye(len(costs.classes)), np.isin(costs.classes, costs.cancers)]))
        tables = [self._decided(cases.ids, chosen, normalised(probabilities * gain)) for gain in (*gains, *1 / gains)]
        answers = np.array(
            [(*table.decisions, *(table.diagnoses or table.decisions)) for table in tables if table.decisions]
        )
        is_close = (answers != answers[0]).any(axis=0).reshape(2, -1).any(axis=0)
        if self.rule.referral:
            referred = np.array([table.refer for table in tables])
            is_close |= (referred != referred[0]).any(axis=0)
        folds, rows = [fold.copy() for fold in outputs.folds], np.flatnonzero(is_close)
        for again in exact.batches(cases.with_images(np.flatnonzero(is_close[cases.owners])), silent, traced=False):
            for fold, own in zip(folds, again.folds, strict=False):
                fold[rows[again.rows]] = own
        return replace(outputs, folds=folds)

    def _answered(self, outputs: "MemberOutputs", explain: bool) -> Answers:
        manifest, class_map, cases = self.folder.manifest, self.options.class_map, outputs.cases
        schema, patterns, owners = manifest.cases, manifest.all_patterns(), cases.owners
        chosen = choose_patterns(patterns, cases.present())
        probabilities = fuse_by_pattern(patterns, chosen, outputs.folds)
        table = self._decided(cases.ids, chosen, class_map.summed(probabilities, manifest.classes))
        table = replace(table, per=schema.per, seen=self.folder.seen_index.marks(cases, outputs.fingerprints))
        if len(schema.inputs) > 1:
            table = replace(table, lacks=tuple(map(SET_SEPARATOR.join, cases.lacks())))
        strange = np.zeros(len(owners), dtype=bool)
        if outputs.ood_scores is not None:
            strange = ~(outputs.ood_scores <= 1)
            table = replace(table, warnings=tuple(UNFAMILIAR if n else "" for n in np.bincount(owners, strange)))
        maps: list[dict[str, HeatMap]] = [{} for _ in owners]
        if explain and self.folder.inference.draws_heat_maps:
            is_cancer = np.isin(table.classes, self.rule.costs.cancers)
            cancers = np.where(is_cancer, table.probabilities, -1).argmax(axis=1)
            for wanted in (table.calls(), cancers)[: 1 + int(is_cancer.any())]:
                # A merged class is shown by its parts, each as far as it is probable.
                parts = class_map.merge(manifest.classes)[1] == wanted[:, None]
                for at, each in enumerate(outputs.heat(normalised(parts * np.maximum(probabilities, FLOOR)))):
                    maps[at].setdefault(table.classes[wanted[owners[at]]], each)
        images: list[list[ImageAnswer]] = [[] for _ in cases.ids]
        for at, owner in enumerate(owners.tolist()):
            modality, warning = cases.modality_of(at), UNFAMILIAR if strange[at] else ""
            place = outputs.coordinates[modality][at] if modality in outputs.coordinates else None
            prints, picture = outputs.fingerprints.take([at]), outputs.pictures[at] if explain else None
            images[owner].append(
                ImageAnswer(
                    cases.image_ids[at], modality, warning, prints, place, picture, maps[at], at in outputs.told
                )
            )
        return Answers(outputs.rows, table, images, outputs.failures)

    def _warn_of_unfused_inputs(self) -> None:
        schema, fitted = self.folder.manifest.cases, [each.inputs for each in self.folder.manifest.all_patterns()]
        for inputs in input_patterns(schema.inputs, schema.per):
            if inputs not in fitted:
                used = next(each for each in fitted if set(each) < set(inputs))
                notes.warn(
                    f"A case with {listing(inputs)} is predicted from {listing(used)} alone: too few validation cases "
                    "had these inputs together."
                )

    def _decided(self, ids: Sequence[str], chosen: Ints, probabilities: Floats) -> Predictions:
        """Each row by the rule of its pattern."""
        pieces = []
        for at in np.unique(chosen).tolist():
            rows = np.flatnonzero(chosen == at)
            pieces.append(self._rules[at].tabulate([ids[row] for row in rows.tolist()], probabilities[rows]))
        return Predictions.join(pieces).take(np.argsort(np.argsort(chosen, kind="stable")))
