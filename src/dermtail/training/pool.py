"""Training each member of a recipe on each fold."""

import copy
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import CachedRows, cached_pixels
from dermtail.data.dataset import Dataset
from dermtail.data.names import malignant_classes
from dermtail.data.split import Fold
from dermtail.errors import DermtailError, listing
from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime, memory_advice
from dermtail.networks.sources import create_backbone
from dermtail.networks.spec import BackboneRequest
from dermtail.notes import Notes
from dermtail.progress import Progress, Step
from dermtail.training.features import cached_features
from dermtail.training.feeds import DeviceRows, FeatureFeed, Feed, ImageFeed
from dermtail.training.job import Job
from dermtail.training.loop import Course, fit, refit, refit_epochs
from dermtail.training.methods import METHODS, Method
from dermtail.training.recipe import Recipe
from dermtail.training.sampling import class_shares, draw_sample
from dermtail.training.settings import MemberSettings

_IMAGES_THAT_REPAY_COMPILING = 500_000


@dataclass(frozen=True)
class TrainedNetwork:
    """One member on one fold. ``backbone`` is as it was before training; ``network`` is the part that was trained."""

    member: str
    fold: int
    backbone: Backbone
    network: nn.Sequential
    course: Course
    held_out: Floats
    test: Floats
    held_out_features: Callable[[], Tensor]


def for_classes(recipe: Recipe, classes: tuple[str, ...], notes: Notes) -> Recipe:
    """The recipe without the members whose class distribution these classes don't allow."""
    for member in recipe.members.values():
        if (cancers := malignant_classes(classes, member.malignant)) and member.distribution > 2:
            notes.remark(f"Dist-3 and Dist-4 take {listing(cancers)} as malignant, and the other classes as benign.")
    members = {name: member for name, member in recipe.members.items() if class_shares(member, classes) is not None}
    if left_out := [name for name in recipe.members if name not in members]:
        text = (
            f"Dist-3 and Dist-4 need both malignant and benign classes, which leaves out {listing(left_out)}. "
            "Name the malignant ones with --set malignant=NAME,NAME."
        )
        if not members:
            raise DermtailError(text)
        notes.remark(text)
    return replace(recipe, members=members)


def train_pool(
    recipe: Recipe, dataset: Dataset, folds: Sequence[Fold], test: Ints, runtime: Runtime, progress: Progress
) -> Iterator[TrainedNetwork]:
    """Every backbone is built, and every image read, before the first network trains."""
    backbones = _backbones(recipe)
    sources = {name: (backbones[name], member.frozen and member.views) for name, member in recipe.members.items()}
    cached = {source: _cached(*source, dataset, runtime, progress) for source in dict.fromkeys(sources.values())}
    rows: DeviceRows | None = None
    labels = dataset.labels
    starts = [_start(member) for member in recipe.members.values()]
    learned: dict[tuple[object, int], tuple[nn.Sequential, Course]] = {}
    epochs = sum(member.epochs for member, _ in set(starts))
    epochs += sum(refit_epochs(METHODS[member.method].refit, member) for member in recipe.members.values())
    done, total = 0, len(folds) * epochs

    def tick(before: int, place: str, epochs: float, stage: str) -> None:
        progress(Step("Training", before + epochs, total, f"{place}, epoch {int(epochs) + 1}, {stage}"))

    for at, (name, member) in enumerate(recipe.members.items()):
        backbone, method, start = backbones[name], METHODS[member.method], starts[at]
        # Members with the same inputs share their place on the device while they follow one another.
        if rows is None or rows.columns is not cached[sources[name]]:
            if rows is not None:
                rows.release()
            rows = DeviceRows(cached[sources[name]], runtime)
        feed: Feed = (
            FeatureFeed(rows, backbone.width, member, runtime)
            if member.frozen
            else ImageFeed(rows, backbone, member, runtime)
        )
        for number, fold in enumerate(folds):
            rng = np.random.default_rng([member.seed, number])
            sample = draw_sample(member, labels, fold.train, rng)
            compiled = _compiles(recipe.run.compile, member, len(sample.rows), runtime)
            job = Job(member, feed, labels.targets, sample, fold.held_out, runtime, compiled)
            place = name + f", fold {number + 1}" * (len(folds) > 1)
            with _seeded(int(rng.integers(2**63)), runtime), memory_advice("--set batch_size=N or --set size=N"):
                if (start, number) in learned:
                    network, course = learned.pop((start, number))
                else:
                    network = feed.new_network(len(labels.classes), fold.train, method.output)
                    course = fit(network, job, method.stages, rng, partial(tick, done, place))
                    done += member.epochs
                if start in starts[at + 1 :]:
                    learned[start, number] = copy.deepcopy(network), course
            if method.refit:
                # Seeded anew, so that the result is the same whether or not the first part was shared.
                rng = np.random.default_rng([member.seed, number, 1])
                with _seeded(int(rng.integers(2**63)), runtime):
                    course = refit(network, job, method.refit, course, rng, partial(tick, done, place))
                done += refit_epochs(method.refit, member)
            held_out, tested = np.split(
                feed.predict(network, np.r_[fold.held_out, test], member.views), [len(fold.held_out)]
            )
            features = partial(feed.represent, network, fold.held_out)
            yield TrainedNetwork(name, number, backbone, network, course, held_out, tested, features)
    progress(Step("Training", total, total))


def _start(member: MemberSettings) -> tuple[MemberSettings, Method]:
    """All that decides a network up to its refit. Members that agree in it share that training."""
    return member.model_copy(update={"method": ""}), replace(METHODS[member.method], refit=None)


def _backbones(recipe: Recipe) -> dict[str, Backbone]:
    """Each member's starting backbone, built once for the members that share it."""
    built: dict[object, Backbone] = {}
    backbones = {}
    for name, member in recipe.members.items():
        request = BackboneRequest(
            member.backbone, member.weights, member.size, member.colour, member.layers, member.summaries, member.framing
        )
        key = (request, member.seed if member.weights == "random" else None)
        if key not in built:
            with _seeded(member.seed, Runtime(torch.device("cpu"), bfloat16=False)):
                built[key] = create_backbone(request)
        backbones[name] = built[key]
    return backbones


def _cached(
    backbone: Backbone, frozen_views: int, dataset: Dataset, runtime: Runtime, progress: Progress
) -> list[CachedRows]:
    if frozen_views:
        return cached_features(backbone, dataset.paths, dataset.contents.hashes, frozen_views, runtime, progress)
    return [cached_pixels(dataset.paths, dataset.contents.hashes, backbone.spec.preprocessing, progress)]


def _compiles(setting: str, member: MemberSettings, n_rows: int, runtime: Runtime) -> bool:
    if setting != "auto":
        return setting == "always"
    long_enough = member.epochs * n_rows >= _IMAGES_THAT_REPAY_COMPILING
    has_tools = bool(find_spec("triton") and shutil.which("cc"))
    return runtime.device.type == "cuda" and not member.frozen and long_enough and has_tools


@contextmanager
def _seeded(seed: int, runtime: Runtime) -> Iterator[None]:
    """Seed torch for a block, and give the caller's random state back after it."""
    devices = [runtime.device] if runtime.accelerated else []
    with torch.random.fork_rng(devices, device_type=runtime.device.type):
        torch.default_generator.manual_seed(seed)
        if runtime.device.type == "cuda":
            torch.cuda.default_generators[runtime.device.index].manual_seed(seed)
        elif runtime.device.type == "mps":
            torch.mps.manual_seed(seed)
        yield
