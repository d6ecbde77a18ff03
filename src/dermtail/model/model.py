"""A trained model, as a program uses it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from PIL import Image

from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.images.inputs import Inputs, gather
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.tables.encodings import Encodings, parse_encodings
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.isic import isic_submission
from dermtail.files import StrPath, as_paths
from dermtail.fusion.prevalence import Prevalence
from dermtail.model.heat_folder import HeatFolder
from dermtail.model.predictor import DecisionOptions, Predictor
from dermtail.notes import Notes
from dermtail.predictions.members import TABLE_SUFFIXES, find_tables, read_members, tables_of
from dermtail.predictions.table import SET_SEPARATOR, Predictions
from dermtail.progress import Progress, silent


class Model:
    """A model folder. Its networks are loaded at the first prediction."""

    def __init__(self, path: StrPath, *, device: str = "auto", precision: str | None = None) -> None:
        self.path = Path(path)
        self._predictor = Predictor(self.path, device, precision)
        self._manifest = self._predictor.manifest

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
        explain: StrPath | None = None,
        progress: Progress = silent,
    ) -> Predictions:
        """Probabilities and decisions for files, folders or PIL images; for a model fused from tables, for tables.

        ``cost`` or ``rewards`` replace the model's own costs, and ``prevalence`` its class mix. ``coverage`` adds
        prediction sets. ``isic`` gives the challenge's submission instead: probabilities under an even mix, alone.
        ``class_map`` merges classes before the decision. An unreadable image is listed in the result's ``failures``.
        ``explain`` is a folder, which gets a heat map for each image.
        """
        notes, mapping = Notes(), ClassMap(class_map or {})
        options = DecisionOptions(
            cost, rewards, prevalence, coverage, min_sensitivity or {}, mapping, parse_encodings(encoding)
        )
        if isic and (options.recosted or options.promised or prevalence is not None):
            raise DermtailError(
                "--isic writes no decisions and takes an even class mix. Drop it, or the other options."
            )
        rule = self._predictor.rule(options, notes)
        if coverage is not None and any(SET_SEPARATOR in name for name in rule.costs.classes):
            raise DermtailError(f"A class has '{SET_SEPARATOR}' in its name, which divides a set. Rename the class.")
        if self._manifest.tables and explain is None:
            fused = self._fuse_tables(inputs, options.encodings)
        else:
            self._predictor.require_networks("draw heat maps", notes)
            maps = None if explain is None else HeatFolder(Path(explain), rule, mapping)
            fused = self._fuse_images(inputs, maps, notes, progress)
        predictions = rule.tabulate(fused.ids, mapping.summed(fused.probabilities, self.classes))
        _warn_of_marks(fused, isic, notes)
        mix = rule.mix
        if isic:
            return replace(isic_submission(predictions, mix, notes), failures=fused.failures)
        if mix is not None:
            assumed = zip(predictions.classes, mix, strict=True)
            notes.remark(
                f"The probabilities assume this class mix: {', '.join(f'{c} {100 * p:.3g}%' for c, p in assumed)}."
            )
        return replace(predictions, seen=fused.seen, failures=fused.failures, warnings=fused.warnings)

    def _fuse_tables(self, inputs: Inputs, encodings: Encodings) -> Predictions:
        files = tables_of(self._manifest.tables, find_tables(as_paths(cast(list[StrPath], inputs))))
        ids, _, members = read_members(files, self.classes, encodings, ClassMap(self._manifest.class_map))
        seen = self._predictor.seen_index.marks(ids, Fingerprints.unknown(len(ids)))
        return Predictions(ids, self.classes, self._manifest.fusion.probabilities([members]), seen=seen)

    def _fuse_images(self, inputs: Inputs, maps: HeatFolder | None, notes: Notes, progress: Progress) -> Predictions:
        inputs = [inputs] if isinstance(inputs, str | Path | Image.Image) else list(inputs)
        sources = gather(inputs, notes)
        if any(isinstance(each, Path) and each.suffix.lower() in TABLE_SUFFIXES for each in sources.values()):
            raise DermtailError(f"{self.path} predicts from images, and was given a table. Give images or folders.")
        ensemble, pieces, faults = self._predictor.ensemble, [], dict[str, UnreadableError]()
        if maps:
            maps.open(inputs, sources)
        for batch in ensemble.batches(sources, progress, traced=maps is not None):
            faults |= batch.failures
            if batch.ids:
                pieces.append(self._predictor.fuse(batch, batch.ids))
                if maps:
                    maps.write(pieces[-1], batch.heat)
        if not pieces:
            raise unreadable(list(faults.values()), "No other image was given.")
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row; the other images are predicted.")))
        return replace(Predictions.join(pieces), failures={image: fault.cause for image, fault in faults.items()})


def _warn_of_marks(fused: Predictions, isic: bool, notes: Notes) -> None:
    unmarked = "A submission can't mark them."
    if known := [image for image, mark in zip(fused.ids, fused.seen or (), strict=True) if mark]:
        notes.warn(
            f"The model has seen {len(known):,} of these images, by id or content: {listing(known, 3)}. "
            + (unmarked if isic else "The column 'seen' marks them; `evaluate` leaves them out.")
        )
    if strange := fused.unfamiliar():
        notes.warn(
            f"Unlike the training images, and so not to be trusted: {listing(strange, 3)}. "
            + (unmarked if isic else "The last column marks each unfamiliar image.")
        )


def load(path: StrPath, *, device: str = "auto", precision: str | None = None) -> Model:
    """Open a model folder. ``precision`` is ``auto`` or ``float32``; by default, the one that it was trained with."""
    return Model(path, device=device, precision=precision)
