"""A model folder's networks at work: from images to each member's probabilities, and to heat maps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dermtail.data.arrays import Floats, Pixels
from dermtail.data.images.decoding import UnreadableError, decoding_pool, load_image
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.data.images.inputs import ImageInput
from dermtail.data.images.preprocessing import Framing, Preprocessing
from dermtail.explain.cam import Trace
from dermtail.explain.overlay import HeatMap, lay_over, picture_of
from dermtail.model.manifest import Manifest, NetworkEntry
from dermtail.model.networks import Trunk, load_trunks
from dermtail.networks.head import mean_probabilities
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.networks.views import view_features
from dermtail.predictions.stack import by_fold
from dermtail.progress import Progress, Step, silent

_BATCH, _TRACED_BATCH = 64, 16


@dataclass(frozen=True)
class _Prepared:
    pixels: dict[Preprocessing, Pixels]
    digest: str
    print: Pixels
    picture: Image.Image | None


@dataclass(frozen=True)
class Batch:
    """The readable images, with ``[image, member, class]`` for each fold, and the others' faults.

    ``strangeness`` is above 1 for an unfamiliar image. In a traced batch, ``heat`` maps an ``[image, class]`` mix to
    the evidence for it in each image.
    """

    ids: list[str]
    folds: list[Floats]
    fingerprints: Fingerprints
    failures: dict[str, UnreadableError]
    ood_scores: Floats | None = None
    heat: Callable[[Floats], list[HeatMap]] = lambda _: []


class Ensemble:
    """The manifest's members, or only the given ``members``."""

    def __init__(
        self, root: Path, manifest: Manifest, runtime: Runtime, members: Mapping[str, NetworkEntry] | None = None
    ) -> None:
        self._runtime, self._members, self._explainers = runtime, members or manifest.members, manifest.explainers()
        self._trunks = load_trunks(root, self._members, len(manifest.classes))
        with memory_advice("--device cpu"):
            for trunk in self._trunks:
                for module in trunk.modules():
                    runtime.place(module)

    def batches(self, sources: Mapping[str, ImageInput], progress: Progress, traced: bool = False) -> Iterator[Batch]:
        """Each batch of images in turn. An image is decoded once, for all the members."""
        steps, ids = {trunk.backbone.spec.preprocessing for trunk in self._trunks}, list(sources)
        size = _TRACED_BATCH if traced else _BATCH

        def prepare(source: ImageInput) -> _Prepared | UnreadableError:
            try:
                image, digest = load_image(source), "" if isinstance(source, Image.Image) else content_hash(source)
            except UnreadableError as error:
                return error.with_traceback(None)
            picture = picture_of(image) if traced else None
            return _Prepared({step: step(image) for step in steps}, digest, fingerprint_of(image), picture)

        with decoding_pool() as pool:

            @lru_cache(2)
            def started(start: int) -> dict[str, Future[_Prepared | UnreadableError]]:
                return {name: pool.submit(prepare, sources[name]) for name in ids[start : start + size]}

            for start in range(0, len(ids), size):
                progress(Step("Predicting", start, len(ids)))
                results = {name: future.result() for name, future in started(start).items()}
                if self._runtime.accelerated:  # On a CPU, decoding ahead would only take cores from the networks.
                    started(start + size)
                failures = {name: each for name, each in results.items() if isinstance(each, UnreadableError)}
                good = {name: each for name, each in results.items() if isinstance(each, _Prepared)}
                yield self._run(good, failures, traced) if good else Batch([], [], Fingerprints.unknown(0), failures)
        progress(Step("Predicting", len(ids), len(ids)))

    @torch.no_grad()
    def _run(self, good: dict[str, _Prepared], failures: dict[str, UnreadableError], traced: bool) -> Batch:
        images, runtime = list(good.values()), self._runtime
        found, traces, ood_scores = defaultdict(list), [], None
        for trunk in self._trunks:
            stacked = np.stack([image.pixels[trunk.backbone.spec.preprocessing] for image in images])
            pixels, views = runtime.send(torch.from_numpy(stacked)), []
            if traced and self._explaining(trunk):
                traces.append((trunk, trace := Trace(trunk.backbone, pixels, runtime)))
                views.append(trace.features[:, None])
            if others := range(len(views), trunk.views):
                views.append(view_features(trunk.backbone, pixels, others, runtime))
            features = torch.cat(views, dim=1)
            for branch in trunk.branches:
                probabilities = mean_probabilities(branch.head(features[:, : branch.views]))
                found[branch.member].append(probabilities.cpu().numpy().astype(float))
            if trunk.ood_detector:
                ood_scores = trunk.ood_detector(features[:, 0]).cpu().numpy()
        fingerprints = Fingerprints(
            tuple(image.digest for image in images), np.stack([image.print for image in images])
        )
        heat = partial(self._heat, traces, [image.picture for image in images if image.picture])
        return Batch(
            list(good), by_fold([found[name] for name in self._members]), fingerprints, failures, ood_scores, heat
        )

    def _explaining(self, trunk: Trunk) -> list[tuple[torch.nn.Module, float]]:
        chosen = (each for each in trunk.branches if each.fold == 0 and each.member in self._explainers)
        return [(branch.head, self._explainers[branch.member]) for branch in chosen]

    def _heat(self, traces: list[tuple[Trunk, Trace]], pictures: list[Image.Image], wanted: Floats) -> list[HeatMap]:
        mix = self._runtime.send(torch.from_numpy(wanted).float())
        maps: list[tuple[Framing, Floats]] = [
            (trunk.backbone.spec.preprocessing.framing, trace.maps(self._explaining(trunk), mix).cpu().numpy())
            for trunk, trace in traces
        ]
        return [
            lay_over(picture, [(framing, grids[at]) for framing, grids in maps]) for at, picture in enumerate(pictures)
        ]


def heat_maps(
    root: Path, manifest: Manifest, files: Mapping[str, Path], calls: Mapping[str, int]
) -> dict[str, HeatMap]:
    """The evidence for a class in each of a few images. Only the networks that draw it are loaded, on the CPU."""
    first = {name: manifest.members[name].model_copy(update={"folds": 1, "views": 1}) for name in manifest.explainers()}
    ensemble, found = Ensemble(root, manifest, choose_runtime("cpu", manifest.precision), first), dict[str, HeatMap]()
    for batch in ensemble.batches({image: files[image] for image in calls}, silent, traced=True):
        wanted = np.eye(len(manifest.classes))[[calls[image] for image in batch.ids]]
        found |= zip(batch.ids, batch.heat(wanted), strict=True)
    return found
