"""A model folder's networks, loaded: from images to each member's probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError

from dermtail.data.arrays import Floats, Pixels
from dermtail.data.contents import Contents, print_of
from dermtail.data.images import UnreadableError, content_hash, decoding_pool, load_image
from dermtail.data.inputs import Source
from dermtail.data.preprocessing import Preprocessing
from dermtail.data.stack import by_fold
from dermtail.errors import DermtailError
from dermtail.model.manifest import Layout, Manifest, damaged
from dermtail.networks.backbone import Backbone, read_weights
from dermtail.networks.head import Head, mean_probabilities
from dermtail.networks.runtime import Runtime, memory_advice
from dermtail.networks.sources import load_backbone
from dermtail.networks.spec import BackboneSpec
from dermtail.networks.views import view_features
from dermtail.progress import Progress, Step

_BATCH = 64
_Prepared = tuple[dict[Preprocessing, Pixels], str, Pixels]


@dataclass(frozen=True)
class _Branch:
    """A head, and its place among the members and the folds."""

    head: Head
    views: int
    member: int
    fold: int


@dataclass(frozen=True)
class _Trunk:
    """A backbone, which runs once for all the heads on it."""

    backbone: Backbone
    branches: list[_Branch] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """The readable images, with ``[image, member, class]`` for each fold, and the others' faults."""

    ids: list[str]
    folds: list[Floats]
    contents: Contents
    failures: dict[str, UnreadableError]


class Ensemble:
    def __init__(self, root: Path, manifest: Manifest, runtime: Runtime) -> None:
        self._runtime = runtime
        self._folds = [entry.folds for entry in manifest.members.values()]
        try:
            # Building a network draws its initial weights, which must not disturb the caller's random state.
            with torch.random.fork_rng([]):
                self._trunks = _load(Layout(root), manifest)
        except (OSError, ValueError, RuntimeError, SafetensorError, DermtailError) as error:
            raise damaged(root, error) from error
        with memory_advice("--device cpu"):
            for trunk in self._trunks:
                for module in (trunk.backbone, *(branch.head for branch in trunk.branches)):
                    runtime.place(module)

    def batches(self, sources: Mapping[str, Source], progress: Progress) -> Iterator[Batch]:
        """Each batch of images in turn. An image is decoded once, for all the members."""
        steps, ids = {trunk.backbone.spec.preprocessing for trunk in self._trunks}, list(sources)

        def prepare(source: Source) -> _Prepared | UnreadableError:
            try:
                image, digest = load_image(source), content_hash(source) if isinstance(source, Path) else ""
            except UnreadableError as error:
                return error.with_traceback(None)
            return {step: step(image) for step in steps}, digest, print_of(image)

        with decoding_pool() as pool:

            @lru_cache(2)
            def started(start: int) -> dict[str, Future[_Prepared | UnreadableError]]:
                return {name: pool.submit(prepare, sources[name]) for name in ids[start : start + _BATCH]}

            for start in range(0, len(ids), _BATCH):
                progress(Step("Predicting", start, len(ids)))
                results = {name: future.result() for name, future in started(start).items()}
                if self._runtime.accelerated:  # On a CPU, decoding ahead would only take cores from the networks.
                    started(start + _BATCH)
                failures = {name: each for name, each in results.items() if isinstance(each, UnreadableError)}
                if not (good := {name: each for name, each in results.items() if isinstance(each, tuple)}):
                    yield Batch([], [], Contents.unknown(0), failures)
                    continue
                pixels, hashes, prints = zip(*good.values(), strict=True)
                yield Batch(list(good), self._folds_of(pixels), Contents(hashes, np.stack(prints)), failures)
        progress(Step("Predicting", len(ids), len(ids)))

    @torch.no_grad()
    def _folds_of(self, images: Sequence[dict[Preprocessing, Pixels]]) -> list[Floats]:
        """``[image, member, class]`` for each fold."""
        found = {}
        for trunk in self._trunks:
            pixels = torch.from_numpy(np.stack([image[trunk.backbone.spec.preprocessing] for image in images]))
            views = range(max(branch.views for branch in trunk.branches))
            features = view_features(trunk.backbone, self._runtime.send(pixels), views, self._runtime)
            for branch in trunk.branches:
                probabilities = mean_probabilities(branch.head(features[:, : branch.views]))
                found[branch.member, branch.fold] = probabilities.cpu().numpy().astype(float)
        return by_fold([[found[member, fold] for fold in range(folds)] for member, folds in enumerate(self._folds)])


def _load(layout: Layout, manifest: Manifest) -> list[_Trunk]:
    trunks: dict[Path, _Trunk] = {}
    for member, (name, entry) in enumerate(manifest.members.items()):
        spec = TypeAdapter(BackboneSpec).validate_json(layout.backbone_spec(entry.backbone).read_bytes())
        for fold in range(entry.folds):
            folder = layout.backbone(entry.backbone) if entry.frozen else layout.fold(name, fold)
            if folder not in trunks:
                trunks[folder] = _Trunk(load_backbone(spec, folder))
            head = Head(trunks[folder].backbone.width, entry.hidden, len(manifest.classes), kind=entry.output)
            head.load_state_dict(read_weights(layout.head(name, fold)))
            trunks[folder].branches.append(_Branch(head.eval(), entry.views, member, fold))
    return list(trunks.values())
