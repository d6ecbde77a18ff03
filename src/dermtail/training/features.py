"""A frozen backbone's features, computed once for each image and view."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dermtail.data.cache import SHARD_ROWS, CachedRows, Store, cached_pixels
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime
from dermtail.networks.views import view_features
from dermtail.progress import Progress, Step


def cached_features(
    backbone: Backbone, paths: Sequence[Path], hashes: Sequence[str], views: int, runtime: Runtime, progress: Progress
) -> list[CachedRows]:
    """``[image, width]`` for each view. Only images whose features are missing are decoded."""
    settings = {"backbone": backbone.digest, "runtime": str(runtime)}
    stores = [Store("features", settings | {"view": number}) for number in range(views)]
    missing = [store.missing(hashes) for store in stores]
    if needed := sorted(set().union(*missing)):
        pixels = cached_pixels(
            [paths[at] for at in needed], [hashes[at] for at in needed], backbone.spec.preprocessing, progress
        )
        runtime.place(backbone)
        done, total = 0, sum(map(len, missing))
        for number, (store, todo) in enumerate(zip(stores, missing, strict=True)):
            for start in range(0, len(todo), SHARD_ROWS):
                shard, features = todo[start : start + SHARD_ROWS], []
                images = runtime.send(torch.from_numpy(pixels.take(np.searchsorted(needed, shard))))
                for batch in images.split(8 * runtime.inference_batch):
                    features.append(view_features(backbone, batch, [number], runtime)[:, 0])
                    progress(Step("Computing features", done := done + len(batch), total))
                store.add([hashes[at] for at in shard], torch.cat(features).cpu().numpy())
        backbone.cpu()
    return [store.rows(hashes) for store in stores]
