"""An open model folder. Its tables and its networks are read when they are first needed."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dermtail.data.labels.class_map import ClassMap
from dermtail.errors import DermtailError
from dermtail.fusion.conformal import CalibrationSet
from dermtail.model.integrity import open_whole
from dermtail.model.manifest import Layout
from dermtail.model.seen import Seen, SeenIndex, read_seen
from dermtail.predictions.members import aligned
from dermtail.predictions.reading import read_predictions

if TYPE_CHECKING:
    from dermtail.model.embedding import Embedder
    from dermtail.model.inference import Inference


class ModelFolder:
    def __init__(self, path: Path, device: str = "auto", precision: str | None = None) -> None:
        self.path, self.manifest = path, open_whole(path)
        self.classes = self.manifest.classes
        self.device, self.precision = device, precision or self.manifest.precision

    def require_networks(self, purpose: str) -> None:
        if self.manifest.tables:
            raise DermtailError(
                f"{self.path} was fused from tables and has no networks, so it can't {purpose}. "
                "Give a model from `dermtail train`, or a fusion of such models."
            )

    def require_images(self, purpose: str) -> None:
        self.require_networks(purpose)
        if self.manifest.embedding_width:
            raise DermtailError(
                f"{self.path} was trained on embeddings and takes no images, so it can't {purpose}. "
                "Give a model that was trained on images."
            )

    def check_inputs(self, embedding_width: int) -> None:
        """Refuse inputs of another kind than the model's. Images have a width of 0."""
        own = self.manifest.embedding_width
        if embedding_width != own:
            kinds = [f"embeddings of {width:,} numbers" if width else "images" for width in (own, embedding_width)]
            remedy = "Give a table of embeddings from the same backbone and settings." if own else "Give the images."
            raise DermtailError(f"{self.path} was trained on {kinds[0]}, and was given {kinds[1]}. {remedy}")

    def held_out(self, class_map: ClassMap, pattern: int | None = None) -> CalibrationSet:
        """The rows that fitted the fusion, each as predicted by a fit without it; or those of one ``pattern``."""
        layout, labels = Layout(self.path), self.seen.held_out()
        file = layout.pattern(pattern) if pattern is not None and self.manifest.patterns else layout.val
        classes, places = class_map.merge(self.classes)
        if self.manifest.adaptation and file != layout.val and not file.exists():  # No local case had those inputs.
            return CalibrationSet(replace(labels.take(np.arange(0)), classes=classes), np.empty((0, len(classes))))
        table = read_predictions(file)
        if file != layout.val:
            labels = labels.take(np.flatnonzero(np.isin(labels.ids, table.ids)))
        probabilities = class_map.summed(aligned(table, labels.ids, self.classes, file), self.classes)
        return CalibrationSet(replace(labels, classes=classes, targets=places[labels.targets]), probabilities)

    @cached_property
    def seen_index(self) -> SeenIndex:
        return SeenIndex(self.seen)

    @cached_property
    def inference(self) -> "Inference":
        from dermtail.model.inference import Inference
        from dermtail.networks.runtime import choose_runtime

        return Inference(self.path, self.manifest, choose_runtime(self.device, self.precision))

    @cached_property
    def embedder(self) -> "Embedder":
        from dermtail.model.embedding import Embedder

        return Embedder.of_model(self)

    @cached_property
    def seen(self) -> Seen:
        return read_seen(self.path, self.classes)
