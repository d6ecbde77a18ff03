"""A frozen backbone's features, computed once for each image and view."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import torch

from dermtail.data.arrays import Floats
from dermtail.data.cache import CachedRows, Store, cached_pixels
from dermtail.data.images.decoding import ImageInput
from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.networks.spec import BackboneRequest
from dermtail.networks.top_blocks import Prefix
from dermtail.progress import Progress, Step


def cached_features(
    backbone: Backbone | Prefix,
    paths: Sequence[ImageInput],
    hashes: Sequence[str],
    views: int,
    runtime: Runtime,
    progress: Progress,
) -> list[CachedRows]:
    """``[image, width]`` for each view. Only images whose features are missing are decoded."""
    stores = feature_stores(backbone, views, runtime)
    if any(store.missing(hashes) for store in stores):
        with memory_advice("--set size=N or --device cpu"):
            _fill(stores, backbone, paths, hashes, runtime, progress)
    return [store.rows(hashes) for store in stores]


def feature_stores(backbone: Backbone | Prefix, views: int, runtime: Runtime) -> list[Store]:
    settings = {"backbone": backbone.digest, "runtime": str(runtime)}
    return [Store("features", settings | {"view": number}) for number in range(views)]


@torch.no_grad()
def _fill(
    stores: Sequence[Store],
    backbone: Backbone | Prefix,
    paths: Sequence[ImageInput],
    hashes: Sequence[str],
    runtime: Runtime,
    progress: Progress,
) -> None:
    missing = [store.missing(hashes) for store in stores]
    needed = sorted(set().union(*missing))
    pixels = cached_pixels(
        [paths[at] for at in needed], [hashes[at] for at in needed], backbone.spec.preprocessing, progress
    )
    runtime.place(backbone)
    done, total = 0, sum(map(len, missing))
    for number, store in enumerate(stores):
        with closing(store.to_fill([hashes[at] for at in needed])) as shards:
            for shard in shards:
                images, features = runtime.send(torch.from_numpy(pixels.take(np.array(shard)))), []
                for batch in images.split(8 * runtime.inference_batch):
                    progress(Step("Computing features", done, total))
                    features.append(backbone.encode(batch, range(number, number + 1), runtime)[:, 0])
                    done += len(batch)
                store.add([hashes[needed[at]] for at in shard], _finite(torch.cat(features), backbone, runtime))
    progress(Step("Computing features", total, total))
    backbone.cpu()


def _finite(features: torch.Tensor, backbone: Backbone | Prefix, runtime: Runtime) -> Floats:
    if not features.isfinite().all():
        remedy = "Check its weights." if runtime.dtype == torch.float32 else "Try it with the precision float32."
        raise DermtailError(f"Some features of {backbone.spec.name} are not numbers. {remedy}")
    return features.cpu().numpy()


def search_features(
    name: str,
    layers: tuple[int, ...],
    paths: Sequence[ImageInput],
    hashes: Sequence[str],
    device: str,
    progress: Progress,
) -> CachedRows:
    """Features in which to look for near-duplicates."""
    runtime = choose_runtime(device)
    try:
        backbone = create_backbone(BackboneRequest(name, "pretrained", 112, "gray-world", layers, ("centre",)))
    except DermtailError as error:
        raise DermtailError(f"{error} To go without a backbone, add --backbone none.") from error
    return cached_features(backbone, paths, hashes, 1, runtime, progress)[0]
