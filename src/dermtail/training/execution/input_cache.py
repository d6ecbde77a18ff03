"""The backbones and the cached inputs, which members share."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cache import Rows, RowsInMemory, cache_root, cached_pixels, pixel_store
from dermtail.data.cases.schema import IMAGE
from dermtail.data.dataset import Dataset
from dermtail.extraction import cached_features, feature_stores
from dermtail.files import in_units
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import GivenEmbeddings
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import PLAIN_CPU, Runtime
from dermtail.networks.top_blocks import Prefix, reading_blocks
from dermtail.progress import Progress
from dermtail.training.device_rows import DeviceRows
from dermtail.training.execution.records import Revision
from dermtail.training.execution.tasks import TrainingTask
from dermtail.training.feeds import CaseImages, FeatureFeed, Feed, InputFeed, MetadataFeed, PixelFeed
from dermtail.training.memory import MemoryNeed, memory_need
from dermtail.training.settings import MemberSettings

# Weights, Adam's two moments, the best weights and a stage's first ones; and the next checkpoint beside the last.
_COPIES_IN_CHECKPOINTS = 10


class InputCache:
    def __init__(self, dataset: Dataset, runtime: Runtime) -> None:
        self._dataset, self._runtime = dataset, runtime
        self._backbones: dict[object, Backbone] = {}
        self._prefixes: dict[object, Prefix] = {}
        self._cached: dict[object, Sequence[Rows]] = {}
        self._needs: dict[object, MemoryNeed] = {}
        self._rows: DeviceRows | None = None

    def backbone(self, member: MemberSettings) -> Backbone:
        """A member's starting backbone, built once for the members that share it."""
        request = member.backbone_request()
        key = (request, member.seed if member.weights == "random" else None, member.top_blocks > 0)
        if key not in self._backbones:
            with PLAIN_CPU.seeded(member.seed):
                backbone = create_backbone(request)
            self._backbones[key] = reading_blocks(backbone) if member.top_blocks else backbone
        return self._backbones[key]

    def _frozen(self, member: MemberSettings) -> Backbone | Prefix:
        """The part whose output is cached, for a member that has one."""
        key = (self.backbone(member), member.top_blocks)
        if member.top_blocks and key not in self._prefixes:
            self._prefixes[key] = Prefix(*key)
        return self._prefixes.get(key, key[0])

    def cached(self, member: MemberSettings, progress: Progress) -> Sequence[Rows]:
        backbone, paths, hashes = self._frozen(member), self._dataset.images, self._dataset.fingerprints.hashes
        key = (backbone, member.views) if member.has_prefix else backbone.spec.preprocessing
        if key not in self._cached:
            self._cached[key] = (
                cached_features(backbone, paths, hashes, member.views, self._runtime, progress)
                if member.has_prefix
                else [cached_pixels(paths, hashes, backbone.spec.preprocessing, progress)]
            )
        return self._cached[key]

    def feed(self, member: MemberSettings, training: Ints, progress: Progress) -> Feed:
        inputs, name = self._dataset.inputs, member.input or IMAGE
        if not member.reads_images:
            coded = MetadataFeed(inputs.metadata, inputs.schema.metadata, training, self._runtime)
            return Feed.by_case(coded, len(inputs.metadata), member, self._runtime)
        own = inputs.images_of(name)
        # A case without this modality is never predicted. Its other images serve a member that trains on all.
        images = CaseImages(inputs.owners, own | ~inputs.present()[name][inputs.owners])
        training_images = CaseImages(inputs.owners, own | member.all_modalities)
        return Feed(self._image_feed(member, progress), images, training_images, member, self._runtime)

    def _image_feed(self, member: MemberSettings, progress: Progress) -> InputFeed:
        """Members with the same cached rows share their place on the device while they follow one another."""
        if not member.has_backbone:
            if self._rows is None:
                self._rows = DeviceRows([RowsInMemory(np.array(self._dataset.images))], self._runtime)
            return FeatureFeed(self._rows, GivenEmbeddings(self._dataset.inputs.kind))
        cached = self.cached(member, progress)
        if self._rows is None or self._rows.columns is not cached:
            if self._rows is not None:
                self._rows.release()
            self._rows = DeviceRows(cached, self._runtime)
        if member.has_prefix:
            return FeatureFeed(self._rows, self._frozen(member))
        return PixelFeed(self._rows, self.backbone(member), member, self._runtime)

    def memory_need(self, member: MemberSettings, batch: int) -> MemoryNeed | None:
        """``None`` for a member that trains on cached features or on metadata, which takes little."""
        if member.has_prefix or not member.has_backbone:
            return None
        key = (self.backbone(member), member.optimizer, bool(member.ema_decay), batch)
        if key not in self._needs:
            self._needs[key] = memory_need(key[0], member, batch, self._runtime.dtype)
        return self._needs[key]

    def revisions(self, tasks: Sequence[TrainingTask]) -> dict[str, Revision]:
        """For each member that starts from a backbone's given weights."""
        given = (task for task in tasks if task.first.has_backbone and task.first.weights != "random")
        return {name: Revision.of(self.backbone(task.first)) for task in given for name in task.members}

    def announce_space(self, tasks: Sequence[TrainingTask], folder: Path, keeps_weights: bool) -> None:
        """Say how much disk the tasks need. It builds every backbone, so a wrong one stops the run here."""
        tasks = [task for task in tasks if task.first.has_backbone]
        if not tasks:
            return
        n_classes = len(self._dataset.labels.classes)
        trained = [self._trained_bytes(task.first, n_classes) for task in tasks]
        own = _COPIES_IN_CHECKPOINTS * max(trained)
        if keeps_weights:
            frozen = {self.backbone(task.first) for task in tasks if task.first.frozen}
            networks = (size * len(each.members) * len(each.folds) for size, each in zip(trained, tasks, strict=True))
            own += 2 * (sum(networks) + sum(map(_weight_bytes, frozen)))  # The model is built from copies.
        needs = {cache_root(): self._cache_bytes(task.first for task in tasks), folder: own}
        more = f"about {in_units(needs[cache_root()])}" if needs[cache_root()] else "nothing"
        notes.remark(
            f"The run needs {more} more in the cache, {cache_root()}, and up to {in_units(own)} in {folder}. "
            "If it is stopped, the same command resumes it."
        )
        for place in needs:
            needed = sum(size for other, size in needs.items() if other.stat().st_dev == place.stat().st_dev)
            if needed > (free := shutil.disk_usage(place).free):
                notes.warn(
                    f"The disk of {place} has {in_units(free)} free, and the run may need {in_units(needed)}. "
                    "Free some space; `dermtail cache` shows what the cache takes."
                )

    def _trained_bytes(self, member: MemberSettings, n_classes: int) -> int:
        backbone = self.backbone(member)
        head = backbone.width * (member.hidden + 2) + (member.hidden or backbone.width) * n_classes
        return 4 * head + (0 if member.frozen else _weight_bytes(backbone))

    def _cache_bytes(self, members: Iterable[MemberSettings]) -> int:
        hashes = self._dataset.fingerprints.hashes
        sizes: dict[object, int] = {}
        for backbone, views in {(self._frozen(member), member.views if member.has_prefix else 0) for member in members}:
            missing = [store.missing(hashes) for store in feature_stores(backbone, views, self._runtime)]
            for view, rows in enumerate(missing):
                sizes[backbone, view] = 4 * backbone.width * len(rows)
            if not views:
                way = backbone.spec.preprocessing
                sizes[way] = 3 * way.size**2 * len(pixel_store(way).missing(hashes))
        return sum(sizes.values())


def _weight_bytes(backbone: Backbone) -> int:
    return sum(tensor.nbytes for tensor in backbone.state_dict().values())
