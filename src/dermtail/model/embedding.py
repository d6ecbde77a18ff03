"""From images to the features of some backbones."""

import hashlib
import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import numpy as np
import torch
from torch import Tensor

from dermtail import notes
from dermtail.checksums import Verified
from dermtail.data.cases.inputs import is_table, named_images
from dermtail.data.collection import unpacked
from dermtail.data.embeddings import Embeddings, finite
from dermtail.data.images.decoding import UnreadableError, unreadable
from dermtail.data.kinds import LEARNT
from dermtail.errors import DermtailError
from dermtail.extraction import Extracted, Extractor, Extras, Slot
from dermtail.files import writing
from dermtail.journal import Journal
from dermtail.model.ensemble import load_ensemble
from dermtail.model.manifest import Manifest
from dermtail.model.resuming import Work, finished_batches
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime
from dermtail.progress import Progress, Step

_MOST_IN_MEMORY = 2**27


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

    def embed(
        self, inputs: Sequence[object], progress: Progress, skip_bad: bool, journal: Journal | None = None
    ) -> Embeddings:
        """With a ``journal``, many embeddings are mapped from a temporary file beside it, and so take no memory."""
        if any(map(is_table, inputs)):
            raise DermtailError("Embeddings are made from images, and a table was given. Give images or folders.")
        images = named_images(unpacked(inputs))
        names, faults, is_learnt = list(images), dict[str, UnreadableError](), False
        extras, width = (
            Extras(fingerprints=bool(self.learnt)),
            sum(each.width for each in self.extractor.slots.values()),
        )
        work = Work(list(images.values()), np.arange(len(names)), extras, _joined, [self.made_by, extras.fingerprints])
        place = journal.out if journal and 4 * width * len(names) > _MOST_IN_MEMORY else None
        progress(Step("Embedding", 0, len(names)))
        with _spool(place) as spool:
            for batch in finished_batches(self.extractor, work, journal):
                is_learnt |= not self.learnt.isdisjoint(batch.fingerprints.hashes)
                faults |= {names[at]: UnreadableError(names[at], fault.cause) for at, fault in batch.failures.items()}
                if len(batch.images):
                    own = [names[at] for at in batch.images]
                    spool.write(finite(batch.features["embedding"].cpu().numpy(), own, "The backbone").tobytes())
                    progress(Step("Embedding", int(batch.images[-1]), len(names)))
            progress(Step("Embedding", len(names), len(names)))
            ids = tuple(name for name in names if name not in faults)
            if faults and not (skip_bad and ids):
                raise unreadable(list(faults.values()))
            spool.flush()
            content = spool.getbuffer() if isinstance(spool, io.BytesIO) else np.memmap(spool, mode="c")
            values = np.frombuffer(content, np.float32).reshape(-1, width)
        if faults:
            notes.warn(str(unreadable(list(faults.values()), "They have no row.")))
        if is_learnt:
            notes.warn("The model was fine-tuned on some of these images, so their embeddings hold their labels.")
        causes = {name: fault.cause for name, fault in faults.items()}
        return Embeddings(ids, values, causes, self.made_by + LEARNT * is_learnt)


def _joined(batch: Extracted) -> dict[str, Tensor]:
    return {"embedding": torch.cat([each.mean(dim=1) for each in batch.features.values()], dim=1)}


@contextmanager
def _spool(beside: Path | None) -> Iterator[IO[bytes]]:
    if beside is None:
        yield io.BytesIO()
        return
    with writing(beside):
        beside.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=beside.parent) as file:
            yield file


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
