"""A model under the options of one use. ``predict``, the server and the export all go through it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cases.inputs import CaseImage, GatheredCase
from dermtail.data.cases.named_inputs import NamedInputs
from dermtail.data.images.decoding import UnreadableError
from dermtail.data.names import name_key
from dermtail.errors import listing
from dermtail.explain.overlay import HeatMap
from dermtail.fusion.calibration import FLOOR, normalised
from dermtail.fusion.patterns import choose_patterns, fuse_by_pattern, input_patterns
from dermtail.model.folder import ModelFolder
from dermtail.model.options import DecisionOptions, decision_rules
from dermtail.predictions.table import SET_SEPARATOR, UNFAMILIAR, Predictions
from dermtail.progress import Progress

if TYPE_CHECKING:
    from dermtail.model.inference import MemberOutputs


@dataclass(frozen=True)
class ImageAnswer:
    """``place`` is the image's in the test of a batch."""

    image: CaseImage
    warning: str
    heat_map: HeatMap | None
    fingerprint: bytes
    place: Floats | None


@dataclass(frozen=True)
class Answers:
    """For a batch: the ``rows`` of the cases that have a readable image, their ``table``, and each one's ``images``.

    ``failures`` has the unreadable images of any case, by its row.
    """

    rows: Sequence[int]
    table: Predictions | None
    images: Sequence[Sequence[ImageAnswer]]
    failures: Mapping[int, Sequence[tuple[CaseImage, UnreadableError]]]


class Predictor:
    """``rule`` decides for a case with every input. The other patterns' rules have the same costs and class mix."""

    def __init__(self, folder: ModelFolder, options: DecisionOptions) -> None:
        self.folder, self.options = folder, options
        self._rules = decision_rules(folder, options)
        self.rule = self._rules[0]
        if not (folder.manifest.tables or folder.manifest.warns):
            notes.warn(f"{folder.path} has no check for out-of-distribution images. Training it again adds one.")
        self._warn_of_unfused_inputs()

    def answers(self, cases: Sequence[GatheredCase], explain: bool, progress: Progress) -> Iterator[Answers]:
        explain = explain and self.folder.inference.draws_heat_maps
        for outputs in self.folder.inference.batches(cases, progress, traced=explain):
            if outputs.rows:
                yield self._answered([cases[row] for row in outputs.rows], outputs, explain)
            else:
                yield Answers([], None, [], outputs.failures)

    def _answered(self, cases: Sequence[GatheredCase], outputs: "MemberOutputs", explain: bool) -> Answers:
        manifest, class_map, owners = self.folder.manifest, self.options.class_map, outputs.owners
        schema, patterns = manifest.cases, manifest.all_patterns()
        modalities = np.array([schema.modalities.index(image.modality) for image in outputs.images])
        metadata = np.stack([case.metadata for case in cases])
        inputs = NamedInputs(schema, [image.id for image in outputs.images], owners, modalities, metadata)
        chosen = choose_patterns(patterns, inputs.present())
        probabilities = fuse_by_pattern(patterns, chosen, outputs.folds)
        table = self._decided([case.id for case in cases], chosen, class_map.summed(probabilities, manifest.classes))
        table = replace(table, per=schema.per, seen=self._seen(table.ids, outputs))
        if len(schema.inputs) > 1:
            table = replace(table, lacks=tuple(map(SET_SEPARATOR.join, inputs.lacks())))
        strange = np.zeros(len(owners), dtype=bool)
        if outputs.ood_scores is not None:
            strange = ~(outputs.ood_scores <= 1)
            table = replace(table, warnings=tuple(UNFAMILIAR if n else "" for n in np.bincount(owners, strange)))
        maps: Sequence[HeatMap | None] = [None] * len(owners)
        if explain:  # A map shows the class that is called; for a merged class, its parts by their probabilities.
            parts = class_map.merge(manifest.classes)[1] == table.calls()[:, None]
            maps = outputs.heat(normalised(parts * np.maximum(probabilities, FLOOR)))
        images: list[list[ImageAnswer]] = [[] for _ in cases]
        for at, owner in enumerate(owners.tolist()):
            image, fingerprint = outputs.images[at], outputs.fingerprints.perceptual[at].tobytes()
            place = outputs.coordinates[image.modality][at] if image.modality in outputs.coordinates else None
            images[owner].append(ImageAnswer(image, UNFAMILIAR if strange[at] else "", maps[at], fingerprint, place))
        return Answers(outputs.rows, table, images, outputs.failures)

    def _warn_of_unfused_inputs(self) -> None:
        schema, fitted = self.folder.manifest.cases, [each.inputs for each in self.folder.manifest.all_patterns()]
        for inputs in input_patterns(schema.inputs, schema.per):
            if inputs not in fitted:
                used = next(each for each in fitted if set(each) < set(inputs))
                notes.warn(
                    f"A case with {listing(inputs)} is predicted from {listing(used)} alone: too few held-out cases "
                    "had these inputs together."
                )

    def _decided(self, ids: Sequence[str], chosen: Ints, probabilities: Floats) -> Predictions:
        """Each row by the rule of its pattern."""
        pieces = []
        for at in np.unique(chosen).tolist():
            rows = np.flatnonzero(chosen == at)
            pieces.append(self._rules[at].tabulate([ids[row] for row in rows.tolist()], probabilities[rows]))
        return Predictions.join(pieces).take(np.argsort(np.argsort(chosen, kind="stable")))

    def _seen(self, ids: Sequence[str], outputs: "MemberOutputs") -> tuple[str, ...]:
        """A case is marked if any of its images is, or its lesion's id."""
        index = self.folder.seen_index
        marks = ["id" if name_key(case) in index.lesions else "" for case in ids]
        by_image = index.marks([image.id for image in outputs.images], outputs.fingerprints)
        for owner, mark in zip(outputs.owners.tolist(), by_image, strict=True):
            if mark and marks[owner] != "content":
                marks[owner] = mark
        return tuple(marks)
