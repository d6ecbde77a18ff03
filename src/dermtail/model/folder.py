"""An open model folder, and the records beside it. Each file is verified when it is read."""

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dermtail import notes
from dermtail.checksums import Verified, changed_files, checksums_of
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.seen import Seen
from dermtail.data.seen_index import SeenIndex
from dermtail.data.tables.table import stored_table
from dermtail.errors import DermtailError, listing
from dermtail.fusion.conformal import CalibrationSet
from dermtail.model.calibration import Calibrations, calibrations_of, read_calibrations
from dermtail.model.layout import CALIBRATION, DIGESTS, SEEN, VAL, is_network_file, pattern_table, records_of
from dermtail.model.manifest import FORMAT, Parent, read_manifest, refusing_damage
from dermtail.model.places import READY_MADE, fetched, local_folder
from dermtail.predictions.reading import Expected, as_predictions
from dermtail.predictions.table import Predictions

if TYPE_CHECKING:
    from dermtail.model.embedding import Embedder
    from dermtail.model.inference import Inference

_DIGEST_BYTES = 32
_BY_BYTES = "only exact copies and the ISIC Archive's ids are recognised, and no lesions or resized copies."


class ModelFolder:
    """``files`` gives what predicting needs. ``records`` gives the tables of its cases, as far as they are at hand."""

    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        self.path, self.manifest = path, read_manifest(local := local_folder(path))
        self.classes, self.device, self.precision = self.manifest.classes, device, precision or self.manifest.precision
        root, own, records = local.resolve(), self.manifest.checksums, self.manifest.records
        if self.manifest.format < FORMAT:  # The records lie inside, and not every file has a checksum.
            found = [*root.glob("*.csv"), *root.glob("*/**/*")]
            listed = checksums_of(root, (file for file in found if file.relative_to(root).as_posix() not in own)) | own
            own = {name: each for name, each in listed.items() if is_network_file(Path(name))}
            records = {name: each for name, each in listed.items() if name not in own}
        on_hub = self.manifest.on_hub
        if changed := changed_files(root, {name: each for name, each in own.items() if name not in on_hub}):
            raise DermtailError(
                f"The model folder {path} is damaged or incomplete. Missing, or not as it was written: "
                f"{listing(changed)}. Copy it again, whole."
            )
        beside = root if self.manifest.format < FORMAT else records_of(root)
        self.files = Verified(root, own, elsewhere={name: fetched(on_hub[name], name, own[name]) for name in on_hub})
        self.is_ready_made = root.parent == READY_MADE
        if self.is_ready_made:
            notes.remark(
                f"The ready-made model '{path}' is under the licence CC BY-NC 4.0, and for research only. "
                "`dermtail models` says how much worse it is at other clinics."
            )
        self.records = Verified(beside, {name: each for name, each in records.items() if (beside / name).exists()})

    def on(self, device: str, precision: str | None) -> "ModelFolder":
        """The same model, wherever these ask for something other than it has."""
        wanted = (self.device if device == "auto" else device, precision or self.precision)
        if wanted == (self.device, self.precision):
            return self
        other = copy.copy(self)
        other.device, other.precision = wanted
        for loaded in ("inference", "embedder"):
            vars(other).pop(loaded, None)
        return other

    @property
    def as_parent(self) -> Parent:
        return Parent(self.name, self.manifest.digest)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def require_images(self, purpose: str) -> None:
        if self.manifest.tables:
            raise DermtailError(
                f"{self.path} was fused from tables and has no networks, so it can't {purpose}. "
                "Give a model from `dermtail train`, or a fusion of such models."
            )
        if not self.manifest.kind.has_pixels:
            raise DermtailError(
                f"{self.path} was trained on embeddings and takes no images, so it can't {purpose}. "
                "Give a model that was trained on images."
            )

    def record(self, name: Path, purpose: str) -> Verified:
        """One that a command can't do without."""
        file = self.records / name
        if self.is_ready_made:
            raise DermtailError(
                f"{purpose} takes a model's labelled cases, and the ready-made '{self.path}' comes with none. "
                "Adapt it to yours first, with `dermtail adapt`."
            )
        if not file.exists() or changed_files(self.records.root, {name.as_posix(): file.checksum}):
            fault = "is not as this model wrote it" if file.exists() else "is missing"
            raise DermtailError(f"{purpose} takes the records of {self.path}, and {file} {fault}. Bring them back.")
        return file

    def predictions(self, name: Path, purpose: str) -> Predictions:
        return as_predictions(stored_table(self.record(name, purpose)), Expected())

    def held_out(self, class_map: ClassMap, pattern: int | None = None) -> CalibrationSet:
        """The rows that fitted the fusion, each as predicted by a fit without it; or those of one ``pattern``."""
        name = pattern_table(pattern) if pattern is not None and self.manifest.patterns else VAL
        everything = self.calibrations[VAL]
        # An adapted model has no rows for inputs that no local case had.
        none = CalibrationSet(everything.labels.take(np.arange(0)), everything.probabilities[:0])
        own, (classes, places) = self.calibrations.get(name, none), class_map.merge(self.classes)
        labels = replace(own.labels, classes=classes, targets=places[own.labels.targets])
        return CalibrationSet(labels, class_map.summed(own.probabilities, self.classes))

    @cached_property
    def calibrations(self) -> Calibrations:
        if self.manifest.format == FORMAT:
            with refusing_damage(self.path):
                return read_calibrations((self.files / CALIBRATION).read_bytes(), self.manifest)
        purpose = "Setting thresholds"
        patterns = [pattern_table(at) for at in range(len(self.manifest.patterns))]
        names = [name for name in patterns if not self.manifest.adaptation or (self.records / name).exists()]
        tables = {name: self.predictions(name, purpose) for name in (VAL, *names)}
        return calibrations_of(self.required_seen(purpose).held_out(), tables)

    def required_seen(self, purpose: str) -> Seen:
        file = self.record(SEEN, purpose)
        with refusing_damage(self.path):
            return Seen.read(file, self.classes)

    @cached_property
    def seen(self) -> Seen | None:
        """``None`` without the records, or beside those of another model."""
        try:
            return self.required_seen("Recognising copies")
        except DermtailError:
            return None

    @cached_property
    def digests(self) -> frozenset[str]:
        """The SHA-256 of each image that made the model."""
        if self.manifest.format < FORMAT:
            return self.seen.digests() if self.seen else frozenset()
        content = (self.files / DIGESTS).read_bytes()
        return frozenset(content[at : at + _DIGEST_BYTES].hex() for at in range(0, len(content), _DIGEST_BYTES))

    @cached_property
    def seen_index(self) -> SeenIndex:
        return SeenIndex(self.digests, self.seen)

    def note_missing_records(self) -> None:
        """Say what the check for seen cases can't do."""
        if self.seen_index.is_whole or self.is_ready_made:  # Its images are public ones, and known by their ids.
            return
        unchecked = (
            f"Of its training images, {_BY_BYTES}" if self.digests else "No case can be checked for having been seen."
        )
        if self.seen is not None:
            notes.remark(f"The model was made without its parent's records. Of that model's images, {_BY_BYTES}")
        elif (self.records / SEEN).exists():
            notes.warn(f"{self.records / SEEN} is not as this model wrote it. {unchecked}")
        else:
            notes.remark(f"The model's records are not at {self.records}. {unchecked}")

    @cached_property
    def inference(self) -> "Inference":
        from dermtail.model.inference import Inference
        from dermtail.networks.runtime import choose_runtime

        return Inference(self.files, self.manifest, choose_runtime(self.device, self.precision))

    @cached_property
    def embedder(self) -> "Embedder":
        from dermtail.model.embedding import Embedder
        from dermtail.networks.runtime import choose_runtime

        self.require_images("embed images")
        return Embedder.of_model(self.files, self.manifest, self.digests, choose_runtime(self.device, self.precision))
