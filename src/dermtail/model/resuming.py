"""Running an extractor over many files so that a stopped command loses only the batch that it was at."""

import hashlib
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.images.decoding import ImageInput, UnreadableError
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.images.packed import PackedImage
from dermtail.extraction import LESS_MEMORY, Extracted, Extractor, Extras
from dermtail.journal import Arrays, Journal
from dermtail.networks.runtime import memory_advice

_RESULT = "result "


@dataclass(frozen=True)
class Work:
    """``finish`` makes a batch's results of its features. ``identity`` is all that decides those, but the images."""

    images: Sequence[ImageInput]
    owners: Ints
    extras: Extras
    finish: Callable[[Extracted], dict[str, Tensor]]
    identity: Sequence[object]


def finished_batches(extractor: Extractor, work: Work, journal: Journal | None) -> Iterator[Extracted]:
    """Each batch, with its results in place of its features. Images in memory and pictures are never journalled."""

    def computed(batches: Sequence[Ints]) -> Generator[Extracted, None, None]:
        with closing(extractor.run(work.images, batches, work.extras)) as running:
            for batch in running:
                with memory_advice(LESS_MEMORY), extractor.runtime.configured():
                    results = work.finish(batch) if len(batch.images) else {}
                yield replace(batch, features=results)

    batches = extractor.cut(work.owners, work.extras)
    are_files = all(isinstance(each, Path | PackedImage) for each in work.images)
    if journal is None or len(batches) < 2 or work.extras.pictures or not are_files:
        yield from computed(batches)
        return
    job = hashlib.sha256(repr([version("dermtail"), str(extractor.runtime), *work.identity]).encode()).hexdigest()
    keys, kept = [_key(job, work.images, rows) for rows in batches], journal.open()
    if done := sum(len(rows) for rows, key in zip(batches, keys, strict=True) if key in kept):
        notes.remark(f"An earlier run finished {done:,} of the {len(work.images):,} images, and this one goes on.")
    told = len(notes.current().warnings)
    with closing(computed([rows for rows, key in zip(batches, keys, strict=True) if key not in kept])) as fresh:
        for rows, key in zip(batches, keys, strict=True):
            if key in kept and (arrays := journal.read(key)):
                yield _unpacked(arrays, work.images)
                continue
            batch = next(computed([rows]) if key in kept else fresh)
            journal.write(key, _packed(batch, notes.current().warnings[told:]))
            yield batch


def _key(job: str, images: Sequence[ImageInput], rows: Ints) -> str:
    """A file is known by its place, its size and its times. Its bytes would have to be read twice."""
    digest = hashlib.sha256(job.encode() + rows.tobytes())
    for image in map(images.__getitem__, rows.tolist()):
        file, entry = (image.file, image.key) if isinstance(image, PackedImage) else (image, "")
        assert isinstance(file, Path)
        try:
            status = file.stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        except OSError:
            stamp = []
        digest.update(repr([str(file.absolute()), entry, stamp]).encode())
    return digest.hexdigest()[:32]


def _packed(batch: Extracted, warnings: Sequence[str]) -> Arrays:
    causes = [[at, fault.cause] for at, fault in batch.failures.items()]
    texts = {"hashes": batch.fingerprints.hashes, "failures": causes, "warnings": warnings}
    arrays = {
        "images": batch.images,
        "prints": batch.fingerprints.perceptual,
        "texts": np.array(json.dumps(texts).encode()),
    }
    return arrays | {_RESULT + name: each.cpu().numpy() for name, each in batch.features.items()}


def _unpacked(arrays: Arrays, images: Sequence[ImageInput]) -> Extracted:
    texts = json.loads(arrays["texts"].item())
    for text in texts["warnings"]:
        notes.warn(text)
    return Extracted(
        arrays["images"],
        {at: UnreadableError(images[at], cause) for at, cause in texts["failures"]},
        {name.removeprefix(_RESULT): torch.from_numpy(arrays[name]) for name in arrays if name.startswith(_RESULT)},
        fingerprints=Fingerprints(tuple(texts["hashes"]), arrays["prints"]),
    )
