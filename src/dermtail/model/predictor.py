"""A model under the options of one use. ``predict``, the server and the export all go through it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.images.inputs import IMAGE, Case, Inputs, as_list, gather
from dermtail.data.labels.class_map import ClassMap
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.isic import isic_submission
from dermtail.explain.overlay import HeatMap
from dermtail.files import StrPath, as_paths
from dermtail.fusion.calibration import FLOOR, normalised
from dermtail.model.folder import ModelFolder
from dermtail.model.heat_folder import HeatFolder
from dermtail.model.options import DecisionOptions, decision_rule
from dermtail.notes import Notes
from dermtail.predictions.members import TABLE_SUFFIXES, find_tables, read_members, tables_of
from dermtail.predictions.table import SET_SEPARATOR, UNFAMILIAR, Predictions
from dermtail.progress import Progress

if TYPE_CHECKING:
    from dermtail.model.inference import MemberOutputs


@dataclass(frozen=True)
class Answers:
    """For a batch of cases: the positions of the readable ones, their table and any heat maps; the others' faults."""

    rows: list[int]
    table: Predictions | None
    heat_maps: list[HeatMap]
    failures: Mapping[int, UnreadableError]


class Predictor:
    def __init__(self, folder: ModelFolder, options: DecisionOptions) -> None:
        self.folder, self.options, self.notes = folder, options, Notes()
        self.rule = decision_rule(folder, options, self.notes)
        if not (folder.manifest.tables or folder.manifest.warns):
            self.notes.warn(f"{folder.path} has no check for unfamiliar images. Training it again adds one.")

    def predict(self, inputs: Inputs, explain: StrPath | None, progress: Progress) -> Predictions:
        """One table for images or, with a model that was fused from tables, for tables."""
        if self.options.coverage is not None and any(SET_SEPARATOR in name for name in self.rule.costs.classes):
            raise DermtailError(f"A class has '{SET_SEPARATOR}' in its name, which divides a set. Rename the class.")
        if explain is not None:
            self.folder.require_networks("draw heat maps")
        if self.folder.manifest.tables:
            table = self._from_tables(as_paths(cast(list[StrPath], inputs)))
        else:
            table = self._from_images(as_list(inputs), explain, progress)
        self._warn_of_marks(table)
        if self.options.isic:
            return replace(isic_submission(table, self.rule.mix, self.notes), failures=table.failures)
        if self.rule.mix is not None:
            shares = (f"{name} {100 * share:.3g}%" for name, share in zip(table.classes, self.rule.mix, strict=True))
            self.notes.remark(f"The probabilities assume this class mix: {', '.join(shares)}.")
        return table

    def answers(self, cases: Sequence[Case], explain: bool, progress: Progress) -> Iterator[Answers]:
        for outputs in self.folder.inference.batches(cases, progress, traced=explain):
            if outputs.rows:
                yield self._answered([cases[row].id for row in outputs.rows], outputs, explain)
            else:
                yield Answers([], None, [], outputs.failures)

    def _answered(self, ids: Sequence[str], outputs: "MemberOutputs", explain: bool) -> Answers:
        classes, class_map = self.folder.classes, self.options.class_map
        probabilities = self.folder.manifest.fusion.probabilities(outputs.folds)
        table = self.rule.tabulate(ids, class_map.summed(probabilities, classes))
        table = replace(table, seen=self.folder.seen_index.marks(ids, outputs.fingerprints))
        if outputs.ood_scores is not None:
            table = replace(table, warnings=tuple("" if score <= 1 else UNFAMILIAR for score in outputs.ood_scores))
        if not explain:
            return Answers(outputs.rows, table, [], outputs.failures)
        # A map shows the class that is called; for a merged class, its parts by their probabilities.
        parts = class_map.merge(classes)[1] == table.calls()[:, None]
        return Answers(
            outputs.rows, table, outputs.heat(normalised(parts * np.maximum(probabilities, FLOOR))), outputs.failures
        )

    def _from_tables(self, paths: Sequence[Path]) -> Predictions:
        manifest = self.folder.manifest
        files = tables_of(manifest.tables, find_tables(paths))
        ids, _, members = read_members(files, manifest.classes, self.options.encodings, ClassMap(manifest.class_map))
        probabilities = self.options.class_map.summed(manifest.fusion.probabilities([members]), manifest.classes)
        seen = self.folder.seen_index.marks(ids, Fingerprints.unknown(len(ids)))
        return replace(self.rule.tabulate(ids, probabilities), seen=seen)

    def _from_images(self, inputs: Sequence[object], explain: StrPath | None, progress: Progress) -> Predictions:
        cases = gather(inputs, self.notes)
        images = (case.inputs[IMAGE] for case in cases)
        if any(isinstance(each, Path) and each.suffix.lower() in TABLE_SUFFIXES for each in images):
            raise DermtailError(
                f"{self.folder.path} predicts from images, and was given a table. Give images or folders."
            )
        maps = None if explain is None else HeatFolder(Path(explain), inputs, [case.id for case in cases])
        pieces, faults = [], dict[str, UnreadableError]()
        for answers in self.answers(cases, maps is not None, progress):
            faults |= {cases[row].id: fault for row, fault in answers.failures.items()}
            if answers.table is not None:
                pieces.append(answers.table)
                if maps:
                    maps.write(answers.table, answers.heat_maps)
        if not pieces:
            raise unreadable(list(faults.values()), "No other image was given.")
        if faults:
            self.notes.warn(str(unreadable(list(faults.values()), "They have no row; the other images are predicted.")))
        table = replace(Predictions.join(pieces), failures={image: fault.cause for image, fault in faults.items()})
        sets = [piece.sets for piece in pieces if piece.sets is not None]
        return replace(table, sets=np.concatenate(sets)) if sets else table

    def _warn_of_marks(self, table: Predictions) -> None:
        seen_column = "The column 'seen' marks them; `evaluate` leaves them out."
        warning_column = "A column of warnings marks each unfamiliar image."
        if self.options.isic:
            seen_column = warning_column = "A submission can't mark them."
        if known := [image for image, mark in zip(table.ids, table.seen or (), strict=True) if mark]:
            self.notes.warn(
                f"The model has seen {len(known):,} of these images, by id or content: {listing(known, 3)}. "
                + seen_column
            )
        if strange := table.unfamiliar():
            self.notes.warn(
                f"Unlike the training images, and so not to be trusted: {listing(strange, 3)}. {warning_column}"
            )
