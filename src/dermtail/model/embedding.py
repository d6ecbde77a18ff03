"""From images to the features of some backbones."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch

from dermtail import notes
from dermtail.checksums import Verified
from dermtail.data.cases.inputs import is_table, named_images
from dermtail.data.embeddings import Embeddings, finite
from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.kinds import LEARNT
from dermtail.errors import DermtailError
from dermtail.extraction import Extractor, Extras, Slot
from dermtail.model.ensemble import load_ensemble
from dermtail.model.manifest import Manifest
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime
from dermtail.progress import Progress, Step


@dataclass(frozen=True)
class Embedder:
    """An embedding is each backbone's features, averaged over its views, side by side.

    ``learnt`` has the digests of the images that a backbone was tuned on.
    """

    extractor: Extractor
    made_by: str
    learnt: frozenset[str] = frozenset()

    @staticmethod
    def of(backbone: Backbone, views: int, runtime: Runtime) -> "Embedder":
        return Embedder(Extractor({"": Slot.of(backbone, range(views))}, runtime), _described(backbone, views))

    @staticmethod
    def of_model(files: Verified, manifest: Manifest, digests: frozenset[str], runtime: Runtime) -> "Embedder":
        """A fine-tuned member gives the backbone of its first fold."""
        entries = {name: entry for name, entry in manifest.members.items() if entry.backbone}
        first = {name: entry.model_copy(update={"folds": 1}) for name, entry in entries.items()}
        slots = load_ensemble(files, manifest, first).slots
        made_by = " + ".join(_described(cast(Backbone, slot.load()), len(slot.views)) for slot in slots.values())
        is_frozen = all(entry.frozen for entry in entries.values())
        return Embedder(Extractor(slots, runtime), made_by, frozenset() if is_frozen else digests)

    def embed(self, inputs: Sequence[object], progress: Progress, skip_bad: bool) -> Embeddings:
        if any(map(is_table, inputs)):
            raise DermtailError("Embeddings are made from images, and a table was given. Give images or folders.")
        images = named_images(inputs)
        names, faults, pieces = list(images), dict[str, UnreadableError](), []
        progress(Step("Embedding", 0, len(names)))
        extras, is_learnt = Extras(fingerprints=bool(self.learnt)), False
        for batch in self.extractor.batches(list(images.values()), np.arange(len(names)), extras):
            is_learnt |= not self.learnt.isdisjoint(batch.fingerprints.hashes)
            faults |= {names[at]: UnreadableError(names[at], fault.cause) for at, fault in batch.failures.items()}
            if len(batch.images):
                pieces.append(torch.cat([each.mean(dim=1) for each in batch.features.values()], dim=1).cpu())
                progress(Step("Embedding", int(batch.images[-1]), len(names)))
        progress(Step("Embedding", len(names), len(names)))
        if faults and not (skip_bad and pieces):
            raise unreadable(list(faults.values()))
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row.")))
        ids = tuple(name for name in names if name not in faults)
        values = finite(torch.cat(pieces).numpy(), ids, "The backbone")
        if is_learnt:
            notes.warn("The model was fine-tuned on some of these images, so their embeddings hold their labels.")
        causes = {name: fault.cause for name, fault in faults.items()}
        return Embeddings(ids, values, causes, self.made_by + LEARNT * is_learnt)


def _described(backbone: Backbone, views: int) -> str:
    """Its name, and a digest of the weights and settings, which no library's version and no folder's place changes."""
    spec, way = backbone.spec, backbone.prepare
    digest = hashlib.sha256(repr((spec.mean, spec.std, spec.layers, spec.summaries, way.framing)).encode())
    for part in sorted(
        hashlib.sha256(each.detach().cpu().contiguous().numpy().data).digest() for each in backbone.parameters()
    ):
        digest.update(part)
    name = Path(spec.name.partition("@")[0]).name
    return f"{name} (size {way.size}, colour {way.colour}, views {views}, {digest.hexdigest()[:8]})"
