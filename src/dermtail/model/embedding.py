"""From images to the features of some backbones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dermtail import notes
from dermtail.data.arrays import Pixels
from dermtail.data.cases.inputs import is_table, named_images
from dermtail.data.embeddings import Embeddings, finite
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image, unreadable
from dermtail.errors import DermtailError
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.progress import Progress, Step

_BATCH = 64


@dataclass(frozen=True)
class Embedder:
    """An embedding is each backbone's features, averaged over its number of ``views``, side by side."""

    views: Mapping[Backbone, int]
    runtime: Runtime

    @staticmethod
    def of_model(folder: ModelFolder) -> "Embedder":
        """A fine-tuned member gives the backbone of its first fold."""
        folder.require_images("embed images")
        entries = {name: entry for name, entry in folder.manifest.members.items() if entry.backbone}
        if not all(entry.frozen for entry in entries.values()):
            notes.warn(
                f"{folder.path} was fine-tuned, so the embeddings of its own training images hold their labels. Scores "
                "of anything that is trained on those will flatter."
            )
        first = {name: entry.model_copy(update={"folds": 1}) for name, entry in entries.items()}
        views = load_ensemble(folder.path, first, len(folder.classes)).views
        backbones = {encoder: count for encoder, count in views.items() if isinstance(encoder, Backbone)}
        return Embedder(backbones, choose_runtime(folder.device, folder.precision))

    @torch.no_grad()
    def embed(self, inputs: Sequence[object], progress: Progress, skip_bad: bool) -> Embeddings:
        if any(map(is_table, inputs)):
            raise DermtailError("Embeddings are made from images, and a table was given. Give images or folders.")
        images = named_images(inputs)
        names, faults, pieces = list(images), dict[str, UnreadableError](), []
        with decoding_pool() as pool, memory_advice("--device cpu"):
            for backbone in self.views:
                self.runtime.place(backbone)
            for start in range(0, len(names), _BATCH):
                progress(Step("Embedding", start, len(names)))
                batch, prepared = names[start : start + _BATCH], []
                for name, result in zip(batch, pool.map(self._prepared, (images[name] for name in batch)), strict=True):
                    if isinstance(result, UnreadableError):
                        faults[name] = UnreadableError(name, result.cause)
                    else:
                        prepared.append(result)
                if prepared:
                    pieces.append(self._features(prepared))
        progress(Step("Embedding", len(names), len(names)))
        if faults and not (skip_bad and pieces):
            raise unreadable(list(faults.values()))
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row.")))
        ids = tuple(name for name in names if name not in faults)
        values = finite(torch.cat(pieces).numpy(), ids, "The backbone")
        return Embeddings(ids, values, {name: fault.cause for name, fault in faults.items()})

    def _prepared(self, given: ImageInput) -> list[Pixels] | UnreadableError:
        try:
            image = load_image(given)
        except UnreadableError as error:
            return error.with_traceback(None)
        return [backbone.prepare(image) for backbone in self.views]

    def _features(self, prepared: Sequence[Sequence[Pixels]]) -> torch.Tensor:
        features = []
        for at, (backbone, views) in enumerate(self.views.items()):
            pixels = self.runtime.send(torch.from_numpy(np.stack([each[at] for each in prepared])))
            features.append(backbone.encode(pixels, range(views), self.runtime).mean(dim=1).cpu())
        return torch.cat(features, dim=1)
