"""Running an ensemble on its device: from images to each member's probabilities, and to heat maps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from dermtail.data.arrays import Floats, Pixels
from dermtail.data.images.decoding import UnreadableError, decoding_pool, load_image
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.data.images.inputs import IMAGE, Case, ImageInput
from dermtail.explain.cam import Trace
from dermtail.explain.overlay import HeatMap, lay_over, picture_of
from dermtail.model.ensemble import load_ensemble
from dermtail.model.manifest import Manifest
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import Encoder, Prepare
from dermtail.networks.head import Head
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.networks.spec import NetworkEntry
from dermtail.progress import Progress, Step, silent

_BATCH, _TRACED_BATCH = 64, 16


@dataclass(frozen=True)
class _PreparedImage:
    arrays: dict[Prepare, NDArray[Any]]
    digest: str
    fingerprint: Pixels
    picture: Image.Image | None


@dataclass(frozen=True)
class MemberOutputs:
    """The positions of a batch's readable cases, their ``[case, member, class]`` by fold, and the others' faults.

    ``ood_scores`` are above 1 for an unfamiliar image. In a traced batch, ``heat`` maps an ``[image, class]`` mix to
    the evidence for it in each image.
    """

    rows: list[int]
    folds: list[Floats]
    fingerprints: Fingerprints
    failures: dict[int, UnreadableError]
    ood_scores: Floats | None = None
    heat: Callable[[Floats], list[HeatMap]] = lambda _: []


class Inference:
    """The manifest's members, or only the given ``members``."""

    def __init__(
        self, root: Path, manifest: Manifest, runtime: Runtime, members: Mapping[str, NetworkEntry] | None = None
    ) -> None:
        self._runtime, self._ensemble = runtime, load_ensemble(root, members or manifest.members, len(manifest.classes))
        with memory_advice("--device cpu"):
            runtime.place(self._ensemble)
        self._ways = {encoder.prepare for encoder in self._ensemble.views}
        self._explainers: dict[Backbone, list[tuple[Head, float]]] = defaultdict(list)
        for name, weight in manifest.explainers().items():
            network = self._ensemble.members[name].networks[0]
            if isinstance(backbone := network.encoder(IMAGE), Backbone):
                self._explainers[backbone].append((network.head, weight))

    def batches(self, cases: Sequence[Case], progress: Progress, traced: bool) -> Iterator[MemberOutputs]:
        """Each batch of cases in turn. An image is decoded once, for all the members."""
        size = _TRACED_BATCH if traced else _BATCH
        with decoding_pool() as pool:

            @lru_cache(2)
            def started(start: int) -> dict[int, Future[_PreparedImage | UnreadableError]]:
                rows = range(len(cases))[start : start + size]
                return {row: pool.submit(self._prepare, cases[row].inputs[IMAGE], traced) for row in rows}

            for start in range(0, len(cases), size):
                progress(Step("Predicting", start, len(cases)))
                results = {row: future.result() for row, future in started(start).items()}
                if self._runtime.accelerated:  # On a CPU, decoding ahead would only take cores from the networks.
                    started(start + size)
                yield self._run(results, traced)
        progress(Step("Predicting", len(cases), len(cases)))

    def _prepare(self, given: ImageInput, traced: bool) -> _PreparedImage | UnreadableError:
        try:
            image = load_image(given)
            digest = "" if isinstance(given, Image.Image) else content_hash(given)
        except UnreadableError as error:
            return error.with_traceback(None)
        picture = picture_of(image) if traced else None
        return _PreparedImage({way: way(image) for way in self._ways}, digest, fingerprint_of(image), picture)

    @torch.no_grad()
    def _run(self, results: Mapping[int, _PreparedImage | UnreadableError], traced: bool) -> MemberOutputs:
        failures = {row: each for row, each in results.items() if isinstance(each, UnreadableError)}
        good = {row: each for row, each in results.items() if isinstance(each, _PreparedImage)}
        if not good:
            return MemberOutputs([], [], Fingerprints.unknown(0), failures)
        images, runtime = list(good.values()), self._runtime
        prepared = {
            way: runtime.send(torch.from_numpy(np.stack([image.arrays[way] for image in images]))) for way in self._ways
        }
        traces = {each: Trace(each, prepared[each.prepare], runtime) for each in self._explainers} if traced else {}
        first_views: dict[Encoder, torch.Tensor] = {each: trace.features[:, None] for each, trace in traces.items()}
        encoded = self._ensemble.encode(prepared, runtime, first_views)
        ood_scores = self._ensemble.ood_scores(encoded)
        return MemberOutputs(
            rows=list(good),
            folds=list(self._ensemble.probabilities(encoded).cpu().numpy().astype(float)),
            fingerprints=Fingerprints(
                tuple(image.digest for image in images), np.stack([image.fingerprint for image in images])
            ),
            failures=failures,
            ood_scores=None if ood_scores is None else ood_scores.cpu().numpy(),
            heat=partial(self._heat, traces, [image.picture for image in images if image.picture]),
        )

    def _heat(self, traces: Mapping[Backbone, Trace], pictures: Sequence[Image.Image], wanted: Floats) -> list[HeatMap]:
        mix = self._runtime.send(torch.from_numpy(wanted).float())
        maps = [
            (backbone.prepare.framing, trace.maps(self._explainers[backbone], mix).cpu().numpy())
            for backbone, trace in traces.items()
        ]
        return [
            lay_over(picture, [(framing, grids[at]) for framing, grids in maps]) for at, picture in enumerate(pictures)
        ]


def heat_maps(
    root: Path, manifest: Manifest, files: Mapping[str, Path], calls: Mapping[str, int]
) -> dict[str, HeatMap]:
    """The evidence for a class in each of a few images. Only the networks that draw it are loaded, on the CPU."""
    first = {name: manifest.members[name].model_copy(update={"folds": 1, "views": 1}) for name in manifest.explainers()}
    inference = Inference(root, manifest, choose_runtime("cpu", manifest.precision), first)
    found: dict[str, HeatMap] = {}
    cases = [Case(image, {IMAGE: files[image]}) for image in calls]
    for batch in inference.batches(cases, silent, traced=True):
        ids = [cases[row].id for row in batch.rows]
        found |= zip(ids, batch.heat(np.eye(len(manifest.classes))[[calls[image] for image in ids]]), strict=True)
    return found
