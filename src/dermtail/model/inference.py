"""Running a model's networks on their device: from cases to each member's probabilities, and to heat maps."""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dermtail.checksums import Verified
from dermtail.data.arrays import Floats
from dermtail.data.cases.table import CaseTable
from dermtail.data.images.decoding import UnreadableError
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.images.preprocessing import Framing, Preprocessing
from dermtail.explain.overlay import HeatMap, lay_over
from dermtail.explain.shift import BatchReference
from dermtail.extraction import LESS_MEMORY, Extracted, Extractor, Extras
from dermtail.feature_cache import cached_features
from dermtail.journal import Journal
from dermtail.model.ensemble import load_ensemble, membership_of, refuse_if_not_numbers
from dermtail.model.manifest import Manifest
from dermtail.model.resuming import Work, finished_batches
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head
from dermtail.networks.runtime import Runtime, choose_runtime, memory_advice
from dermtail.networks.spec import NetworkEntry
from dermtail.predictions.stack import by_fold
from dermtail.progress import Progress, Step, silent
from dermtail.training.device_rows import in_pieces


@dataclass(frozen=True)
class MemberOutputs:
    """One batch. ``cases`` has its readable images, ``rows`` those cases' rows in the whole table, and ``folds`` each
    fold's ``[case, member, class]``. ``failures`` has the unreadable images, by their positions in the whole table.

    The rest goes by readable image. ``ood_scores`` is above 1 for an unfamiliar one, and ``coordinates`` has the
    ``[image, axis]`` places under each modality's check of batches. In a traced batch, ``heat`` maps a
    ``[case, class]`` mix to the evidence for it in each image. ``told`` has the images whose modality was unstated.
    """

    cases: CaseTable
    rows: list[int]
    failures: Mapping[int, UnreadableError]
    fingerprints: Fingerprints
    folds: list[Floats] = field(default_factory=list)
    ood_scores: Floats | None = None
    coordinates: Mapping[str, Floats] = field(default_factory=dict)
    told: frozenset[int] = frozenset()
    pictures: Sequence[Image.Image] = ()
    heat: Callable[[Floats], list[HeatMap]] = lambda _: []


class Inference:
    """The members that count in a fusion or check the images, or only the given ``entries``."""

    def __init__(
        self, files: Verified, manifest: Manifest, runtime: Runtime, entries: Mapping[str, NetworkEntry] | None = None
    ) -> None:
        self._files, self._manifest, self._runtime = files, manifest, runtime
        needed = manifest.weighted_members() | set(manifest.checkers().values())
        entries = entries or {name: entry for name, entry in manifest.members.items() if name in needed}
        with memory_advice(LESS_MEMORY):
            self._ensemble = runtime.place(load_ensemble(files, manifest, entries))
        explainers: dict[tuple[str, str], list[tuple[Head, float]]] = defaultdict(list)
        for modality in manifest.cases.modalities:
            for name, weight in manifest.explainers(modality).items():
                member = self._ensemble.members[name]
                explainers[member.encoders[0], modality].append((member.heads[0], weight))
        self._extractor = Extractor(self._ensemble.slots, runtime, pinned={key for key, _ in explainers})
        self._explainers = {
            (key, modality): heads
            for (key, modality), heads in explainers.items()
            if isinstance(backbone := self._extractor.loaded[key], Backbone) and backbone.has_grid
        }

    @property
    def draws_heat_maps(self) -> bool:
        return {modality for _, modality in self._explainers} == set(self._manifest.cases.modalities)

    def in_float32(self) -> "Inference | None":
        """The same loaded networks in full precision; ``None`` if they already run in it."""
        if self._runtime.dtype == torch.float32:
            return None
        other = copy.copy(self)
        other._extractor = copy.copy(self._extractor)
        other._runtime = other._extractor.runtime = replace(self._runtime, dtype=torch.float32)
        other._extractor.stays_here = True
        return other

    def batch_references(self) -> dict[str, BatchReference]:
        """For each modality whose batches can be tested."""
        return {name: check.reference for name, (_, check) in self._ensemble.checks.items() if check.reference}

    @torch.no_grad()
    def coordinates(self, files: Sequence[Path], hashes: Sequence[str], progress: Progress) -> dict[str, Floats]:
        """As in ``MemberOutputs``, for images whose features the cache may hold."""
        found, pieces = {}, in_pieces(np.arange(len(files)))
        for name, (key, check) in self._ensemble.checks.items():
            (rows,) = cached_features(self._ensemble.slots[key].load(), files, hashes, 1, self._runtime, progress)
            features = (self._runtime.send(torch.from_numpy(rows.take(piece))) for piece in pieces)
            found[name] = torch.cat(list(map(check.features.coordinates, features))).cpu().numpy()
        return found

    def batches(
        self, cases: CaseTable, progress: Progress, traced: bool, journal: Journal | None = None
    ) -> Iterator[MemberOutputs]:
        statistics = any(check.statistics for _, check in self._ensemble.checks.values())
        extras = Extras(
            self._ensemble.reads(cases), True, {key for key, _ in self._explainers if traced}, traced, statistics
        )
        digests = (
            hashlib.sha256(each.tobytes()).hexdigest() for each in (cases.owners, cases.modalities, cases.metadata)
        )
        identity = [self._manifest.digest, *digests] if journal else []
        work = Work(cases.images, cases.owners, extras, partial(self._classified, cases), identity)
        progress(Step("Predicting", 0, len(cases)))
        for batch in finished_batches(self._extractor, work, journal):
            rows = np.unique(cases.owners[batch.images]).tolist()
            outputs = MemberOutputs(cases.with_images(batch.images), rows, batch.failures, batch.fingerprints)
            if rows:
                outputs = self._completed(outputs, batch)
                progress(Step("Predicting", rows[-1], len(cases)))
            yield outputs
        progress(Step("Predicting", len(cases), len(cases)))

    @torch.no_grad()
    def _classified(self, all_cases: CaseTable, batch: Extracted) -> dict[str, Tensor]:
        ensemble, cases, runtime = self._ensemble, all_cases.with_images(batch.images), self._runtime
        found = {}
        if (unstated := cases.modalities < 0).any():
            likeliest = ensemble.modalities(batch.features, cases.schema.modalities)
            cases = replace(cases, modalities=np.where(unstated, likeliest, cases.modalities))
            found["modalities"] = torch.from_numpy(cases.modalities)
        membership, metadata = membership_of(cases, runtime), runtime.send(torch.from_numpy(cases.metadata))
        found["probabilities"] = ensemble.probabilities(ensemble.by_case(batch.features, membership, metadata))
        if (scores := ensemble.ood_scores(batch.prepared, batch.features, membership)) is not None:
            found["ood"] = scores
        for number, (key, check) in enumerate(ensemble.checks.values()):
            found[f"places {number}"] = check.features.coordinates(batch.features[key][:, 0])
        return found

    def _completed(self, outputs: MemberOutputs, batch: Extracted) -> MemberOutputs:
        results = {name: each.cpu().numpy() for name, each in batch.features.items()}
        if "modalities" in results:
            told = frozenset(np.flatnonzero(outputs.cases.modalities < 0).tolist())
            outputs = replace(outputs, cases=replace(outputs.cases, modalities=results["modalities"]), told=told)
        by_member = results["probabilities"].astype(float).transpose(2, 0, 1, 3)
        found = dict(zip(self._ensemble.members, by_member, strict=True))
        refuse_if_not_numbers(found, self._files, self._runtime)
        # A member that was not loaded has no weight, and guesses evenly.
        even = np.full_like(by_member[0][:1], 1 / len(self._manifest.classes))
        return replace(
            outputs,
            folds=by_fold([list(found.get(name, even)) for name in self._manifest.members]),
            ood_scores=results.get("ood"),
            coordinates={name: results[f"places {number}"] for number, name in enumerate(self._ensemble.checks)},
            pictures=batch.pictures,
            heat=partial(self._heat, batch, outputs.cases),
        )

    def _heat(self, batch: Extracted, cases: CaseTable, wanted: Floats) -> list[HeatMap]:
        """Each image's map is drawn by the members that read its modality."""
        mix, maps = self._runtime.send(torch.from_numpy(wanted[cases.owners]).float()), defaultdict(list)
        lesions: dict[str, tuple[Framing, Floats]] = {}
        for (key, modality), heads in self._explainers.items():
            framing, trace = cast(Preprocessing, self._ensemble.slots[key].prepare).framing, batch.traces[key]
            maps[modality].append((framing, trace.maps(heads, mix).cpu().numpy()))
            if trace.lesion is not None:
                lesions.setdefault(modality, (framing, trace.lesion))
        found = []
        for at, picture in enumerate(batch.pictures):
            found.append(lay_over(picture, [(framing, grids[at]) for framing, grids in maps[cases.modality_of(at)]]))
            if own := lesions.get(cases.modality_of(at)):
                found[-1] = replace(found[-1], lesion=lay_over(picture, [(own[0], own[1][at] - 0.5)]).evidence > 0)
        return found


def heat_maps(files: Verified, manifest: Manifest, shown: CaseTable, calls: Mapping[str, int]) -> dict[str, HeatMap]:
    """The evidence for a class in a few of the ``shown`` cases, each of one image. Only what draws it is loaded."""
    names = [name for modality in manifest.cases.modalities for name in manifest.explainers(modality)]
    first = {name: manifest.members[name].model_copy(update={"folds": 1, "views": 1}) for name in names}
    inference = Inference(files, manifest, choose_runtime("cpu", manifest.precision), first)
    found: dict[str, HeatMap] = {}
    if inference.draws_heat_maps:
        cases = shown.with_images(np.flatnonzero([shown.ids[row] in calls for row in shown.owners]))
        for batch in inference.batches(cases, silent, traced=True):
            ids = batch.cases.ids
            found |= zip(ids, batch.heat(np.eye(len(manifest.classes))[[calls[case] for case in ids]]), strict=True)
    return found
