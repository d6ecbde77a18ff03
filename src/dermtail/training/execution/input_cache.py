"""The backbones and the cached inputs, which members share."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cache import Rows, cache_root, cached_pixels, pixel_store
from dermtail.data.cases.schema import IMAGE
from dermtail.data.dataset import Dataset
from dermtail.feature_cache import cached_features, cached_views, missing_views
from dermtail.files import in_units
from dermtail.networks.augmentation import AugmentedViews
from dermtail.networks.backbone import Backbone
from dermtail.networks.encoder import Encoder, GivenEmbeddings
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import PLAIN_CPU, Runtime
from dermtail.progress import Progress
from dermtail.training.device_rows import DeviceRows
from dermtail.training.execution.records import Revision
from dermtail.training.execution.tasks import TrainingTask
from dermtail.training.feeds import (
    AugmentedRows,
    CaseImages,
    FeatureFeed,
    Feed,
    InputFeed,
    MetadataFeed,
    PixelFeed,
    augmentation_of,
)
from dermtail.training.memory import MemoryNeed, memory_need
from dermtail.training.settings import MemberSettings
from dermtail.training.views import view_counts

# Weights, Adam's two moments, the best weights and a stage's first ones; and the next checkpoint beside the last.
_COPIES_IN_CHECKPOINTS = 10


class InputCache:
    def __init__(self, dataset: Dataset, runtime: Runtime) -> None:
        self._dataset, self._runtime = dataset, runtime
        self._backbones: dict[object, Backbone] = {}
        self._cached: dict[object, Sequence[Rows]] = {}
        self._views: dict[object, tuple[Sequence[Rows], CaseImages]] = {}
        self._needs: dict[object, MemoryNeed] = {}
        self._placed: dict[int, DeviceRows] = {}

    def backbone(self, member: MemberSettings) -> Backbone:
        """A member's starting backbone, built once for the members that share it."""
        request = member.backbone_request()
        key = (request, member.seed if member.weights == "random" else None)
        if key not in self._backbones:
            with PLAIN_CPU.seeded(member.seed):
                self._backbones[key] = create_backbone(request)
        return self._backbones[key]

    def fill(self, task: TrainingTask, progress: Progress) -> None:
        """Cache all that a task reads."""
        if task.first.has_backbone:
            self._plain(task.first, progress)
            if head := task.first.on_features():
                self._plain(head, progress)
                self._augmented(head, task, progress)

    def feed(self, member: MemberSettings, task: TrainingTask, training: Ints, progress: Progress) -> Feed:
        inputs, name = self._dataset.inputs, member.input or IMAGE
        if not member.reads_images:
            coded = MetadataFeed(inputs.metadata, inputs.schema.metadata, training, self._runtime)
            return Feed.by_case(coded, len(inputs.metadata), member, self._runtime)
        own = inputs.images_of(name)
        # A case without this modality is never predicted. Its other images serve a member that trains on all.
        images = CaseImages(inputs.owners, own | ~inputs.present()[name][inputs.owners])
        training_images = CaseImages(inputs.owners, own | member.all_modalities)
        return Feed(self._image_feed(member, task, progress), images, training_images, member, self._runtime)

    def _plain(self, member: MemberSettings, progress: Progress) -> Sequence[Rows]:
        """Each view's features for a frozen member, and otherwise the pixels."""
        paths, hashes = self._dataset.images, self._dataset.fingerprints.hashes
        encoder = self.backbone(member) if member.has_backbone else GivenEmbeddings(self._dataset.inputs.kind)
        key = (encoder, member.views) if member.frozen and member.has_backbone else encoder.prepare
        if key not in self._cached:
            self._cached[key] = (
                [cached_pixels(paths, hashes, encoder.prepare, progress)]
                if isinstance(encoder, Backbone) and not member.frozen
                else cached_features(encoder, paths, hashes, member.views, self._runtime, progress)
            )
        return self._cached[key]

    def _augmented(
        self, member: MemberSettings, task: TrainingTask, progress: Progress
    ) -> tuple[Sequence[Rows], CaseImages] | None:
        if not (member.has_backbone and member.augmented_views):
            return None
        encoder, counts = self._wanted_views(member, task)
        if (key := (encoder.digest, counts.tobytes())) not in self._views:
            paths, hashes = self._dataset.images, self._dataset.fingerprints.hashes
            rows, owners = cached_views(encoder, paths, hashes, counts, self._runtime, progress)
            self._views[key] = [rows], CaseImages(owners, np.ones(len(owners), bool))
        return self._views[key]

    def _wanted_views(self, member: MemberSettings, task: TrainingTask) -> tuple[AugmentedViews, Ints]:
        """Only the images that some fold trains on get any, and only their labels count."""
        owners = self._dataset.inputs.owners
        trained, counts = np.isin(owners, task.training_rows), np.zeros(len(owners), int)
        counts[trained] = view_counts(self._dataset.labels.targets[owners[trained]], member.augmented_views)
        return AugmentedViews(self.backbone(member), augmentation_of(member)), counts

    def _image_feed(self, member: MemberSettings, task: TrainingTask, progress: Progress) -> InputFeed:
        plain = self._plain(member, progress)
        if not member.has_backbone:
            return FeatureFeed(self._place(plain)[0], GivenEmbeddings(self._dataset.inputs.kind))
        if not member.frozen:
            return PixelFeed(self._place(plain)[0], self.backbone(member), member, self._runtime)
        if (augmented := self._augmented(member, task, progress)) is None:
            return FeatureFeed(self._place(plain)[0], self.backbone(member))
        rows, others = self._place(plain, augmented[0])
        return FeatureFeed(rows, self.backbone(member), AugmentedRows(others, augmented[1]))

    def _place(self, *cached: Sequence[Rows]) -> list[DeviceRows]:
        """Members with the same cached rows share their place on the device while they follow one another."""
        for key in self._placed.keys() - map(id, cached):
            self._placed.pop(key).release()
        for each in cached:
            if id(each) not in self._placed:
                self._placed[id(each)] = DeviceRows(each, self._runtime)
        return [self._placed[id(each)] for each in cached]

    def memory_need(self, member: MemberSettings, batch: int) -> MemoryNeed | None:
        """``None`` for a member that trains on cached features or on metadata, which takes little."""
        if member.frozen or not member.has_backbone:
            return None
        key = (
            self.backbone(member),
            member.optimizer,
            bool(member.ema_decay),
            member.top_blocks,
            member.lora_rank,
            batch,
        )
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
            frozen = {self.backbone(task.first) for task in tasks if not task.first.stores_backbone}
            networks = (size * len(each.members) * len(each.folds) for size, each in zip(trained, tasks, strict=True))
            own += 2 * (sum(networks) + sum(map(_weight_bytes, frozen)))  # The model is built from copies.
        needs = {cache_root(): self._cache_bytes(tasks), folder: own}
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

    def _cache_bytes(self, tasks: Sequence[TrainingTask]) -> int:
        hashes = self._dataset.fingerprints.hashes
        ways = {self.backbone(task.first).prepare for task in tasks if not task.first.frozen}
        wanted: dict[tuple[str, bytes], tuple[Encoder, Ints]] = {}
        for task in tasks:
            if head := task.first.on_features():
                plain: list[tuple[Encoder, Ints]] = [(self.backbone(head), np.full(len(hashes), head.views))]
                for encoder, counts in plain + ([self._wanted_views(head, task)] if head.augmented_views else []):
                    wanted[encoder.digest, counts.tobytes()] = encoder, counts
        sizes: dict[str, int] = {}
        for encoder, counts in wanted.values():
            size = 4 * encoder.width * missing_views(encoder, hashes, counts, self._runtime)
            sizes[encoder.digest] = max(size, sizes.get(encoder.digest, 0))
        return sum(sizes.values()) + sum(3 * way.size**2 * len(pixel_store(way).missing(hashes)) for way in ways)


def _weight_bytes(backbone: Backbone) -> int:
    return sum(tensor.nbytes for tensor in backbone.state_dict().values())
