"""The features of a frozen encoder, which are computed once for each image and view."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from dermtail.cluster import current_cluster
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows, Rows, RowsInMemory, Store
from dermtail.data.images.decoding import ImageInput, unreadable
from dermtail.errors import DermtailError
from dermtail.extraction import Extractor, Extras, Slot
from dermtail.networks.encoder import Encoder
from dermtail.networks.runtime import Runtime
from dermtail.progress import Progress, Step


def computing(runtime: Runtime) -> Runtime:
    """What computes the features that this process asks for: itself, or a cluster's workers."""
    return replace(runtime, device=torch.device(cluster.device)) if (cluster := current_cluster()) else runtime


def feature_stores(encoder: Encoder, views: int, runtime: Runtime) -> list[Store]:
    settings = {"backbone": encoder.digest, "runtime": str(computing(runtime))}
    return [Store("features", settings | {"view": number}) for number in range(views)]


def cached_features(
    encoder: Encoder,
    images: Sequence[ImageInput],
    hashes: Sequence[str],
    views: int,
    runtime: Runtime,
    progress: Progress,
) -> Sequence[Rows]:
    """``[image, width]`` for each view. Only images whose features the cache lacks are decoded."""
    if not encoder.kind.has_pixels:
        return [RowsInMemory(images)] * views
    stores = feature_stores(encoder, views, runtime)
    done, total = 0, sum(len(store.missing(hashes)) for store in stores)
    # A cluster is idle between two claims, so each is large enough to keep its workers busy for long.
    claimed = 4 * cluster.workers() if (cluster := current_cluster()) else 1
    for first, store in enumerate(stores):
        with closing(store.to_fill(hashes, claimed)) as claims:
            for claim in claims:
                extractor = Extractor({"": Slot.of(encoder, range(first, views))}, runtime)
                keys, pieces = [], []
                for batch in extractor.batches([images[at] for at in claim], np.arange(len(claim)), Extras()):
                    if batch.failures:
                        raise unreadable(list(batch.failures.values()))
                    keys += [hashes[claim[at]] for at in batch.images]
                    pieces.append(_finite(batch.features[""], runtime))
                    if len(keys) >= SHARD_ROWS or batch.images[-1] == len(claim) - 1:
                        _add(stores[first:], keys, np.concatenate(pieces))
                        keys, pieces = [], []
                    done += len(batch.images) * (views - first)
                    progress(Step("Computing features", min(done, total - 1), total))
        if first + 1 < views:
            stores[first + 1].refresh()
    if total:
        progress(Step("Computing features", total, total))
        encoder.cpu()
    return [store.rows(hashes) for store in stores]


def _add(stores: Sequence[Store], keys: Sequence[str], values: Floats) -> None:
    """The first view, whose lock is held, comes last. So a run that waits for it finds them all."""
    for view, store in reversed(list(enumerate(stores))):
        if new := store.missing(keys):
            store.add([keys[at] for at in new], values[new, view])


def cached_views(
    encoder: Encoder,
    images: Sequence[ImageInput],
    hashes: Sequence[str],
    counts: Ints,
    runtime: Runtime,
    progress: Progress,
) -> tuple[CachedRows, Ints]:
    """The first ``counts[i]`` views of each image ``i``, as the rows of one table; and each row's image."""
    total, done = missing_views(encoder, hashes, counts, runtime), 0.0

    def report(before: float, step: Step) -> None:
        nonlocal done
        done = before + step.done
        progress(Step("Computing augmented views", min(done, total - 1), total))

    for count in sorted({*counts.tolist()} - {0}):
        own = np.flatnonzero(counts == count).tolist()
        cached_features(
            encoder, [images[at] for at in own], [hashes[at] for at in own], count, runtime, partial(report, done)
        )
    if total:
        progress(Step("Computing augmented views", total, total))
    owners = [np.flatnonzero(counts > view) for view in range(counts.max())]
    stores = feature_stores(encoder, counts.max(), runtime)
    parts = [store.rows([hashes[at] for at in own.tolist()]) for store, own in zip(stores, owners, strict=True)]
    return CachedRows.joined(parts), np.concatenate(owners)


def missing_views(encoder: Encoder, hashes: Sequence[str], counts: Ints, runtime: Runtime) -> int:
    stores = enumerate(feature_stores(encoder, counts.max(), runtime))
    return sum(len(store.missing(list(compress(hashes, counts > view)))) for view, store in stores)


def _finite(features: Tensor, runtime: Runtime) -> Floats:
    if not features.isfinite().all():
        remedy = "Check its weights." if runtime.dtype == torch.float32 else "Try it with the precision float32."
        raise DermtailError(f"Some features of the backbone are not numbers. {remedy}")
    return features.cpu().numpy()
