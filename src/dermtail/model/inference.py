"""Running an ensemble on its device: from cases to each member's probabilities, and to heat maps."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from dermtail.data.arrays import Floats, Ints, Pixels
from dermtail.data.cases.inputs import CaseImage, GatheredCase
from dermtail.data.collection import embedding_width
from dermtail.data.images.decoding import UnreadableError, decoding_pool, load_image
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.explain.cam import Trace
from dermtail.explain.overlay import HeatMap, lay_over, picture_of
from dermtail.explain.shift import BatchReference
from dermtail.model.ensemble import Encoded, Ensemble, Membership, load_ensemble, not_numbers
from dermtail.model.manifest import Manifest, damaged, read_spec
from dermtail.model.residency import Entries, Residency, residency
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import Encoder, Prepare
from dermtail.networks.head import Head
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.networks.spec import NetworkEntry
from dermtail.predictions.stack import by_fold
from dermtail.progress import Progress, Step, silent

_BATCH, _TRACED_BATCH, _VISITED_BATCH = 64, 16, 512
_LESS_MEMORY = "--device cpu, or no --explain; or close whatever else uses it"


@dataclass(frozen=True)
class _PreparedImage:
    image: CaseImage
    arrays: dict[Prepare, NDArray[Any]]
    digest: str
    fingerprint: Pixels
    picture: Image.Image | None


@dataclass(frozen=True)
class MemberOutputs:
    """For a batch: the ``rows`` of the cases with a readable image, and their ``[case, member, class]`` by fold.

    The rest goes by readable image: ``owners`` has its case's position in ``rows``, and ``ood_scores`` is above 1 for
    an unfamiliar one. ``coordinates`` has the ``[image, axis]`` places under each modality's check of batches.
    In a traced batch, ``heat`` maps a ``[case, class]`` mix to the evidence for it in each image.
    ``failures`` has the unreadable images of any case, by its row.
    """

    failures: dict[int, list[tuple[CaseImage, UnreadableError]]]
    rows: list[int] = field(default_factory=list)
    folds: list[Floats] = field(default_factory=list)
    images: list[CaseImage] = field(default_factory=list)
    owners: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    fingerprints: Fingerprints = field(default_factory=lambda: Fingerprints.unknown(0))
    ood_scores: Floats | None = None
    coordinates: Mapping[str, Floats] = field(default_factory=dict)
    heat: Callable[[Floats], list[HeatMap]] = lambda _: []


class Inference:
    """The manifest's members, or only the given ``members``."""

    def __init__(
        self, root: Path, manifest: Manifest, runtime: Runtime, members: Mapping[str, NetworkEntry] | None = None
    ) -> None:
        self._runtime, self._schema = runtime, manifest.cases
        self._root, self._names, self._n_classes = root, list(members or manifest.members), len(manifest.classes)
        loaded = Residency(members, []) if members else residency(root, manifest, runtime)
        self._ensemble, self._visiting = self._load(loaded.resident), loaded.visiting
        self._ways = {encoder.prepare for encoder in self._ensemble.views if not isinstance(encoder, MetadataEncoder)}
        visitors = {entry.backbone for entries in self._visiting for entry in entries.values() if entry.backbone}
        try:
            self._ways |= {read_spec(root, name).preprocessing for name in visitors}
        except (OSError, ValueError) as error:
            raise damaged(root, error) from error
        self._explainers: dict[tuple[Backbone, str], list[tuple[Head, float]]] = defaultdict(list)
        for modality in self._schema.modalities:
            for name, weight in manifest.explainers(modality).items():
                network = self._ensemble.members[name].networks[0]
                if isinstance(backbone := network.encoder, Backbone) and backbone.has_grid:
                    self._explainers[backbone, modality].append((network.head, weight))

    @property
    def draws_heat_maps(self) -> bool:
        return {modality for _, modality in self._explainers} == set(self._schema.modalities)

    def batch_references(self) -> dict[str, BatchReference]:
        """For each modality whose batches can be tested."""
        return {name: check.reference for name, (_, check) in self._ensemble.checks().items() if check.reference}

    def batches(self, cases: Sequence[GatheredCase], progress: Progress, traced: bool) -> Iterator[MemberOutputs]:
        """Each batch of cases in turn. An image is decoded once, for all the members."""
        batches = _in_batches(cases, _TRACED_BATCH if traced else _VISITED_BATCH if self._visiting else _BATCH)
        with decoding_pool() as pool:

            @lru_cache(2)
            def started(number: int) -> dict[int, list[Future[_PreparedImage | UnreadableError]]]:
                rows = batches[number] if number < len(batches) else []
                return {row: [pool.submit(self._prepare, each, traced) for each in cases[row].images] for row in rows}

            for number, rows in enumerate(batches):
                progress(Step("Predicting", rows[0], len(cases)))
                results = {row: [future.result() for future in own] for row, own in started(number).items()}
                if self._runtime.accelerated:  # On a CPU, decoding ahead would only take cores from the networks.
                    started(number + 1)
                with memory_advice(_LESS_MEMORY), self._runtime.configured():
                    outputs = self._run(cases, results, traced)
                yield outputs
        progress(Step("Predicting", len(cases), len(cases)))

    def _load(self, entries: Entries) -> Ensemble:
        with memory_advice(_LESS_MEMORY):
            return self._runtime.place(load_ensemble(self._root, entries, self._n_classes))

    def _prepare(self, given: CaseImage, traced: bool) -> _PreparedImage | UnreadableError:
        if embedding_width([given.content]):
            arrays = {way: way(given.content) for way in self._ways}
            return _PreparedImage(
                given, arrays, content_hash(given.content), Fingerprints.unknown(1).perceptual[0], None
            )
        try:
            image = load_image(given.content)
            digest = "" if isinstance(given.content, Image.Image) else content_hash(given.content)
        except UnreadableError as error:
            return UnreadableError(given.content if isinstance(given.content, Path) else given.id, error.cause)
        picture = picture_of(image) if traced else None
        return _PreparedImage(given, {way: way(image) for way in self._ways}, digest, fingerprint_of(image), picture)

    @torch.no_grad()
    def _run(
        self, cases: Sequence[GatheredCase], results: Mapping[int, list[_PreparedImage | UnreadableError]], traced: bool
    ) -> MemberOutputs:
        failures, good, image_rows = defaultdict(list), [], []
        for row, own in results.items():
            for given, result in zip(cases[row].images, own, strict=True):
                if isinstance(result, UnreadableError):
                    failures[row].append((given, result))
                else:
                    good.append(result)
                    image_rows.append(row)
        if not good:
            return MemberOutputs(failures)
        rows, owners = np.unique(image_rows, return_inverse=True)
        prepared: dict[Prepare, torch.Tensor] = {
            way: self._send(np.stack([each.arrays[way] for each in good])) for way in self._ways
        }
        prepared[self._schema.metadata] = self._send(np.stack([cases[row].metadata for row in rows]))
        backbones = dict.fromkeys(backbone for backbone, _ in self._explainers) if traced else {}
        traces = {each: Trace(each, prepared[each.prepare], self._runtime) for each in backbones}
        first_views: dict[Encoder, torch.Tensor] = {each: trace.features[:, None] for each, trace in traces.items()}
        membership = self._membership(good, owners)
        encoded = self._ensemble.encode(prepared, membership, self._runtime, first_views)
        ood_scores = self._ensemble.ood_scores(prepared, encoded, membership)
        return MemberOutputs(
            failures=failures,
            rows=rows.tolist(),
            folds=self._folds(prepared, encoded, membership),
            images=[each.image for each in good],
            owners=owners,
            fingerprints=Fingerprints(
                tuple(each.digest for each in good), np.stack([each.fingerprint for each in good])
            ),
            ood_scores=None if ood_scores is None else ood_scores.cpu().numpy(),
            coordinates={
                name: check.features.coordinates(encoded[encoder][:, 0]).cpu().numpy()
                for name, (encoder, check) in self._ensemble.checks().items()
            },
            heat=partial(self._heat, traces, good, owners),
        )

    def _folds(
        self, prepared: Mapping[Prepare, torch.Tensor], encoded: Encoded, membership: Membership
    ) -> list[Floats]:
        """Each fold's ``[case, member, class]``. A member that was not loaded has no weight, and guesses evenly."""
        found = _by_member(self._ensemble, encoded, membership)
        for entries in self._visiting:
            ensemble = self._load(entries)
            found |= _by_member(ensemble, ensemble.encode(prepared, membership, self._runtime, {}), membership)
            del ensemble
        if broken := [name for name, probabilities in found.items() if not np.isfinite(probabilities).all()]:
            raise not_numbers(self._root, broken, self._runtime)
        even = np.full_like(next(iter(found.values()))[:1], 1 / self._n_classes)
        return by_fold([list(found.get(name, even)) for name in self._names])

    def _membership(self, images: Sequence[_PreparedImage], owners: Ints) -> Membership:
        if self._schema.is_plain:
            return {}
        own = np.arange(owners.max() + 1)[:, None] == owners
        modalities = np.array([each.image.modality for each in images])
        return {name: self._send(own & (modalities == name)) for name in self._schema.modalities}

    def _heat(
        self, traces: Mapping[Backbone, Trace], images: Sequence[_PreparedImage], owners: Ints, wanted: Floats
    ) -> list[HeatMap]:
        """Each image's map is drawn by the members that read its modality."""
        mix, maps = self._send(wanted[owners].astype(np.float32)), defaultdict(list)
        for (backbone, modality), heads in self._explainers.items():
            maps[modality].append((backbone.prepare.framing, traces[backbone].maps(heads, mix).cpu().numpy()))
        return [
            lay_over(each.picture, [(framing, grids[at]) for framing, grids in maps[each.image.modality]])
            for at, each in enumerate(images)
            if each.picture
        ]

    def _send(self, array: NDArray[Any]) -> torch.Tensor:
        return self._runtime.send(torch.from_numpy(array))


def _by_member(ensemble: Ensemble, encoded: Encoded, membership: Membership) -> dict[str, Floats]:
    """``[fold, case, class]``."""
    probabilities = ensemble.probabilities(encoded, membership).cpu().numpy().astype(float)
    return {name: probabilities[:, :, at] for at, name in enumerate(ensemble.members)}


def _in_batches(cases: Sequence[GatheredCase], size: int) -> list[list[int]]:
    """The cases' rows, cut wherever a batch has reached ``size`` images."""
    batches: list[list[int]] = []
    images = size
    for row, case in enumerate(cases):
        if images >= size:
            batches.append([])
            images = 0
        batches[-1].append(row)
        images += len(case.images)
    return batches


def heat_maps(
    root: Path, manifest: Manifest, case_of: Callable[[str], GatheredCase], calls: Mapping[str, int]
) -> dict[str, HeatMap]:
    """The evidence for a class in each of a few cases of one image. Only the networks that draw it are loaded."""
    names = [name for modality in manifest.cases.modalities for name in manifest.explainers(modality)]
    first = {name: manifest.members[name].model_copy(update={"folds": 1, "views": 1}) for name in names}
    inference = Inference(root, manifest, choose_runtime("cpu", manifest.precision), first)
    found: dict[str, HeatMap] = {}
    if not inference.draws_heat_maps:
        return found
    cases = list(map(case_of, calls))
    for batch in inference.batches(cases, silent, traced=True):
        ids = [cases[row].id for row in batch.rows]
        found |= zip(ids, batch.heat(np.eye(len(manifest.classes))[[calls[case] for case in ids]]), strict=True)
    return found
