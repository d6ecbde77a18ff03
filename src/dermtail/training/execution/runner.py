"""Running training tasks in this process, each member on each fold."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cases.schema import IMAGE
from dermtail.data.split import Fold
from dermtail.errors import DermtailError, DiskError, first_line, listing
from dermtail.evaluation.history import Epoch
from dermtail.networks.backbone import Backbone
from dermtail.networks.head import Head
from dermtail.networks.network import Network
from dermtail.networks.runtime import Runtime, memory_advice
from dermtail.progress import EpochScores, Progress, Step
from dermtail.training.checkpoints import SUFFIX, Checkpoint
from dermtail.training.distributed import World
from dermtail.training.execution.fallbacks import Fallbacks, release_locals, wants_compiling
from dermtail.training.execution.input_cache import InputCache
from dermtail.training.execution.tasks import TrainedNetwork, TrainingTask
from dermtail.training.job import Job, Stage
from dermtail.training.loop import FitResult, Tick, fit, fit_shared_start, refit, refit_epochs, shared_limit
from dermtail.training.member_inputs import own_rows
from dermtail.training.memory import MemoryPlan
from dermtail.training.methods import METHODS, Method
from dermtail.training.sampling import draw_sample
from dermtail.training.settings import MemberSettings

Failures = dict[str, Exception]

_LAST_MOMENT = 1e-3  # In epochs. Only the last step of a task may say that it is done.
_FIT, _REFIT = f"fit{SUFFIX}", f"refit{SUFFIX}"


class Runner:
    def __init__(self, inputs: InputCache, runtime: Runtime, world: World, progress: Progress) -> None:
        self._inputs, self._runtime, self._world, self._progress = inputs, runtime, world, progress
        self._fallbacks = Fallbacks()

    def train(self, tasks: Sequence[TrainingTask]) -> Failures:
        """Every input is cached before the first network trains. A member that fails doesn't stop the others."""
        lefts = self._world.broadcast(lambda: [task.left() for task in tasks])
        work = [(task, left) for task, left in zip(tasks, lefts, strict=True) if left]
        for task, _ in work:
            self._inputs.fill(task, self._progress)
        # Progress counts epochs of the costliest kind, so that the time left follows from the share that is done.
        unit = max((task.epoch_cost for task, _ in work), default=1)
        done, total = 0.0, sum(task.epochs(left) * (task.epoch_cost / unit) for task, left in work)
        failures: Failures = {}

        def tick(
            name: str, fold: int, cost: float, before: float, epochs: float, stage: str, ended: Epoch | None = None
        ) -> None:
            place = f"{name}, fold {fold + 1}" if len(tasks[0].folds) > 1 else name
            detail = f"{place}, epoch {ended.epoch if ended else int(epochs) + 1}, {stage}"
            done = min(before + cost * epochs, total - _LAST_MOMENT)
            self._progress(Step("Training", done, total, detail, _scores(name, fold, ended) if ended else None))

        for task, left in work:
            cost = task.epoch_cost / unit
            for fold, names in left.items():
                for branch in task.branches(names).values():
                    for name in branch:
                        ticks = [partial(tick, name, fold, cost, done + cost * at) for at in (0, task.first.epochs)]
                        train = partial(self._one, task, name, fold, *ticks)
                        if name not in failures and (error := self._tried(train)):
                            failures[name] = error
                            notes.warn(f"{name} failed: {cause_of(error)}")
                        done += cost * refit_epochs(METHODS[task.members[name].method].refit, task.first)
                    done += cost * task.first.epochs
                if self._world.is_main and not failures.keys() & names:
                    _forget(task, fold)
        if total:
            self._progress(Step("Training", total, total))
        return failures

    def _tried(self, train: Callable[[], None]) -> Exception | None:
        try:
            remedy = "a smaller size or batch_size, or --set accumulation=N, which cuts each batch into N pieces"
            with self._runtime.configured(training=True), memory_advice(remedy):
                train()
        except Exception as error:  # A user's own loss, or a backbone, may raise anything.
            if isinstance(error, DiskError) or self._world.size > 1:
                raise
            release_locals(error)
            return error
        return None

    def _one(self, task: TrainingTask, name: str, number: int, tick: Tick, refit_tick: Tick) -> None:
        member, labels, runtime = task.members[name], task.dataset.labels, self._runtime
        present = task.dataset.inputs.present()[member.input or IMAGE]
        fold = own_rows(member, task.folds[number], present)
        method, rng = METHODS[member.method], np.random.default_rng([member.seed, number])
        sample = draw_sample(member, labels, fold.train, rng)
        compiled = wants_compiling(task.run.compile, member, len(sample.rows), runtime)
        memory = MemoryPlan(pieces=task.run.accumulation)
        sources = labels.source_numbers() if task.run.source_mix == "own" else None

        def job_of(own: MemberSettings) -> Job:
            feed = self._inputs.feed(own, task, fold.train, self._progress)
            job = Job(own, feed, labels.targets, sample, fold.held_out, runtime, world=self._world, sources=sources)
            return replace(job, lesson=task.lessons(own, number, runtime)) if task.lessons else job

        alone = None if member.frozen or not member.has_backbone else member.on_features()
        head = _fitted_head(job_of(alone), method, len(labels.classes), fold.train) if alone else None
        job = replace(job_of(member), compiled=compiled, memory=memory)
        need = self._inputs.memory_need(member, -(-min(member.batch_size, len(sample.rows)) // self._world.size))
        branches = task.branches(task.members)
        # The members after the first find their shared training finished, in its last checkpoint.
        files = [task.store.folder(each, number) / _FIT for each in branches[method.stages]]
        start = _start_file(task, number, list(branches)) if len(branches) > 1 else None

        @contextmanager
        def untrained(job: Job) -> Iterator[tuple[Network, np.random.Generator]]:
            own_rng = copy.deepcopy(rng)
            with runtime.seeded(int(own_rng.integers(2**63))):
                network = job.feed.new_network(len(labels.classes), fold.train, method.output)
                if head:
                    network.head.load_state_dict(head.state_dict())
                if job.memory.checkpointing and isinstance(network.encoder, Backbone):
                    network.encoder.enable_checkpointing()
                yield network, own_rng

        def train(job: Job) -> tuple[Job, Network, FitResult]:
            file = next(filter(Path.exists, files), files[0])
            if start and not self._world.broadcast(file.exists):
                with untrained(job) as (network, own_rng), self._checkpoint(start) as checkpoint:
                    fit_shared_start(network, job, list(branches), own_rng, tick, checkpoint)
                del network  # Or the device would hold two.
            with untrained(job) as (network, own_rng), self._checkpoint(file, start) as checkpoint:
                return job, network, fit(network, job, method.stages, own_rng, tick, checkpoint)

        job, network, result = self._fallbacks.run(name, job, need, train)
        if method.refit:
            refit_rng = np.random.default_rng([member.seed, number, 1])
            checkpoint = self._checkpoint(task.store.folder(name, number) / _REFIT)
            with runtime.seeded(int(refit_rng.integers(2**63))), checkpoint:
                result = refit(network, job, method.refit, result, refit_rng, refit_tick, checkpoint)
        rows = np.r_[task.folds[number].held_out, task.test]
        probabilities = np.full((len(rows), len(labels.classes)), np.nan)
        probabilities[present[rows]] = job.predict(network, rows[present[rows]], member.views)
        if not np.isfinite(probabilities[present[rows]]).all():
            raise DermtailError("Its probabilities are not numbers. Lower learning_rate, or set precision=float32.")
        held_out, tested = np.split(probabilities, [len(task.folds[number].held_out)])
        if self._world.is_main:
            backbone = self._inputs.backbone(member) if member.has_backbone else None
            fold = Fold(fold.train[present[fold.train]], fold.held_out)
            task.store.save(
                TrainedNetwork(name, number, task.dataset, fold, job, backbone, network, result, held_out, tested)
            )

    def _checkpoint(self, file: Path, start: Path | None = None) -> Checkpoint:
        return Checkpoint(file, self._world, overlap=self._runtime.accelerated, start=start)


def _fitted_head(job: Job, method: Method, n_classes: int, rows: Ints) -> Head:
    """By the method's first loss, on frozen features. A random head's first gradients would undo the pretraining."""
    with job.runtime.seeded(job.member.seed):
        network = job.feed.new_network(n_classes, rows, method.output)
        fit(network, job, method.stages[:1], np.random.default_rng(job.member.seed), lambda *_: None)
    return network.head


def _start_file(task: TrainingTask, fold: int, methods: Sequence[Sequence[Stage]]) -> Path:
    """The shared stage's checkpoint. Its name has its limit: a study may resume with methods that diverge earlier."""
    last_epoch, patience = shared_limit(methods, task.first)
    return task.store.folder(next(iter(task.members)), fold) / f"start-{last_epoch}-{patience}{SUFFIX}"


def _scores(member: str, fold: int, epoch: Epoch) -> EpochScores:
    scores = (epoch.learning_rate, epoch.loss, epoch.balanced_accuracy, epoch.accuracy)
    return EpochScores(member, fold + 1, epoch.epoch, epoch.stage, *scores)


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, DermtailError) else f"{type(error).__name__}: {first_line(error)}"


def report_failures(failures: Mapping[str, Exception], remedy: str) -> None:
    """Raise one error that gives each cause once."""
    causes: dict[str, list[str]] = {}
    for name, error in failures.items():
        causes.setdefault(cause_of(error), []).append(name)
    if failures:
        text = " ".join(f"{listing(names)} failed. {cause}" for cause, names in causes.items())
        raise DermtailError(f"{text} {remedy}".strip()) from next(iter(failures.values()))


def _forget(task: TrainingTask, fold: int) -> None:
    for name in task.members:
        for file in task.store.folder(name, fold).glob(f"*{SUFFIX}"):
            file.unlink(missing_ok=True)
