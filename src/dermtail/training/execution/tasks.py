"""The networks that are to be trained, and where their results go."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from torch import Tensor

from dermtail.data.arrays import Floats, Ints
from dermtail.data.dataset import Dataset
from dermtail.data.split import Fold
from dermtail.networks.backbone import Backbone
from dermtail.networks.network import Network
from dermtail.networks.runtime import Runtime
from dermtail.training.job import Job, Lesson, Stage
from dermtail.training.loop import FitResult, refit_epochs
from dermtail.training.methods import METHODS
from dermtail.training.settings import MemberSettings, RunSettings


@dataclass(frozen=True)
class TrainedNetwork:
    """One member on one fold. ``backbone`` is as it was before, and ``rows`` are those that have the member's input.

    The ``held_out`` and ``test`` probabilities are NaN for the other rows.
    """

    member: str
    fold: int
    dataset: Dataset
    rows: Fold
    job: Job
    backbone: Backbone | None
    network: Network
    result: FitResult
    held_out: Floats
    test: Floats

    @property
    def how(self) -> str:
        """The device, the precision and any cutting of the batches."""
        processes = f"{self.job.world.size} processes" if self.job.world.size > 1 else ""
        return ", ".join(filter(None, [str(self.job.runtime), processes, str(self.job.memory)]))

    def held_out_features(self) -> Tensor:
        return self.job.feed.represent(self.network, self.rows.held_out)


class ResultStore(Protocol):
    """Keeps results on disk, where the caller reads them once the tasks have ended. Ray pickles it."""

    def folder(self, member: str, fold: int) -> Path:
        """Where a network's checkpoints go."""

    def save(self, trained: TrainedNetwork) -> None:
        """Store a result, whole or not at all."""

    def has(self, member: str, fold: int) -> bool: ...


Lessons = Callable[[MemberSettings, int, Runtime], Lesson | None]
"""What a teacher has for a member in a fold. Ray pickles it."""


@dataclass(frozen=True)
class TrainingTask:
    """Members that differ only in what follows their first stage, and so share that stage's epochs."""

    members: Mapping[str, MemberSettings]
    run: RunSettings
    dataset: Dataset
    folds: Sequence[Fold]
    test: Ints
    store: ResultStore
    lessons: Lessons | None

    @property
    def first(self) -> MemberSettings:
        return next(iter(self.members.values()))

    @property
    def reads_features(self) -> bool:
        """Whether only heads train, on a frozen backbone's cached features."""
        return self.first.frozen and self.first.has_backbone

    def left(self) -> dict[int, list[str]]:
        """The members that have no result yet, for each fold that has any."""
        folds = {at: [name for name in self.members if not self.store.has(name, at)] for at in range(len(self.folds))}
        return {at: names for at, names in folds.items() if names}

    def epochs(self, left: Mapping[int, Sequence[str]]) -> int:
        refits = (METHODS[self.members[name].method].refit for names in left.values() for name in names)
        branches = sum(len(self.branches(names)) for names in left.values())
        return branches * self.first.epochs + sum(refit_epochs(how, self.first) for how in refits)

    @property
    def epoch_cost(self) -> float:
        """An epoch's rough time, as a share of a fine-tuning epoch's."""
        return 0.001 if self.first.frozen or not self.first.has_backbone else 1

    @property
    def training_rows(self) -> Ints:
        """The cases that any fold trains on."""
        return np.unique(np.concatenate([fold.train for fold in self.folds]))

    def branches(self, names: Iterable[str]) -> dict[tuple[Stage, ...], list[str]]:
        """The members by their stages. Those of one branch differ only in their refit."""
        branches = defaultdict(list)
        for name in names:
            branches[METHODS[self.members[name].method].stages].append(name)
        return dict(branches)


def tasks_for(
    members: Mapping[str, MemberSettings],
    run: RunSettings,
    dataset: Dataset,
    folds: Sequence[Fold],
    test: Ints,
    store: ResultStore,
    lessons: Lessons | None = None,
) -> list[TrainingTask]:
    groups: dict[object, dict[str, MemberSettings]] = defaultdict(dict)
    for name, member in members.items():
        method = METHODS[member.method]
        start = replace(method.stages[0], until=None)
        groups[member.model_copy(update={"method": ""}), method.output, start][name] = member
    return [TrainingTask(group, run, dataset, folds, test, store, lessons) for group in groups.values()]
