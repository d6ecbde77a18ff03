"""Training orders in this process, each member on each fold."""

import shutil
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from dermtail.errors import DermtailError, DiskError, listing
from dermtail.networks.factory import first_line
from dermtail.networks.runtime import Runtime, memory_advice
from dermtail.notes import Notes
from dermtail.progress import Progress, Step
from dermtail.training.checkpoints import SUFFIX, Checkpoint
from dermtail.training.distributed import Team
from dermtail.training.execution.input_cache import Supplies
from dermtail.training.execution.tasks import Order, TrainedNetwork
from dermtail.training.job import Job
from dermtail.training.loop import Tick, fit, refit, refit_epochs
from dermtail.training.methods import METHODS
from dermtail.training.sampling import draw_sample
from dermtail.training.settings import MemberSettings

Failures = dict[str, Exception]

_IMAGES_THAT_REPAY_COMPILING = 500_000
_FIT, _REFIT = f"fit{SUFFIX}", f"refit{SUFFIX}"


class Pool:
    def __init__(self, supplies: Supplies, runtime: Runtime, team: Team, progress: Progress) -> None:
        self._supplies, self._runtime, self._team, self._progress = supplies, runtime, team, progress

    def train(self, orders: Sequence[Order]) -> Failures:
        """Every input is cached before the first network trains. A member that fails doesn't stop the others."""
        lefts = self._team.leaders(lambda: [order.left() for order in orders])
        work = [(order, left) for order, left in zip(orders, lefts, strict=True) if left]
        for order, _ in work:
            self._supplies.cached(order.first, self._progress)
        done, total = 0, sum(order.epochs(left) for order, left in work)
        failures: Failures = {}

        def tick(before: int, place: str, epochs: float, stage: str) -> None:
            self._progress(Step("Training", before + epochs, total, f"{place}, epoch {int(epochs) + 1}, {stage}"))

        for order, left in work:
            for fold, names in left.items():
                for name in names:
                    place = name + f", fold {fold + 1}" * (len(order.folds) > 1)
                    ticks = partial(tick, done, place), partial(tick, done + order.first.epochs, place)
                    if name not in failures and (error := self._tried(partial(self._one, order, name, fold, *ticks))):
                        failures[name] = error
                        Notes().warn(f"{name} failed: {cause_of(error)}")
                    done += refit_epochs(METHODS[order.members[name].method].refit, order.first)
                done += order.first.epochs
                if self._team.leads and not failures.keys() & names:
                    _forget(order, fold)
        if total:
            self._progress(Step("Training", total, total))
        return failures

    def _tried(self, train: Callable[[], None]) -> Exception | None:
        try:
            with memory_advice("--set accumulation=N, which cuts each batch into N pieces"):
                train()
        except Exception as error:  # A user's own loss, or a backbone, may raise anything.
            if isinstance(error, DiskError) or self._team.size > 1:
                raise
            _release_locals(error)
            return error
        return None

    def _one(self, order: Order, name: str, number: int, tick: Tick, refit_tick: Tick) -> None:
        member, labels, fold, runtime = order.members[name], order.dataset.labels, order.folds[number], self._runtime
        method, feed = METHODS[member.method], self._supplies.feed(member, self._progress)
        rng = np.random.default_rng([member.seed, number])
        sample = draw_sample(member, labels, fold.train, rng)
        compiled, pieces = _compiles(order.run.compile, member, len(sample.rows), runtime), order.run.accumulation
        job = Job(member, feed, labels.targets, sample, fold.held_out, runtime, compiled, pieces, self._team)
        # The members after the first find their shared training finished, in its last checkpoint.
        shared = [order.keeper.folder(each, number) / _FIT for each in order.members]
        checkpoint = self._checkpoint(next(filter(Path.exists, shared), shared[0]))
        with runtime.seeded(int(rng.integers(2**63))), checkpoint:
            network = feed.new_network(len(labels.classes), fold.train, method.output)
            course = fit(network, job, method.stages, rng, tick, checkpoint)
        if method.refit:
            rng = np.random.default_rng([member.seed, number, 1])
            checkpoint = self._checkpoint(order.keeper.folder(name, number) / _REFIT)
            with runtime.seeded(int(rng.integers(2**63))), checkpoint:
                course = refit(network, job, method.refit, course, rng, refit_tick, checkpoint)
        rows = np.r_[fold.held_out, order.test]
        held_out, tested = np.split(job.predict(network, rows, member.views), [len(fold.held_out)])
        if self._team.leads:
            backbone, features = self._supplies.backbone(member), partial(feed.represent, network, fold.held_out)
            how = f"{runtime}" + f", {self._team.size} processes" * (self._team.size > 1)
            how += f", each batch in {pieces} pieces" * (pieces > 1)
            familiarity = partial(feed.familiarity, network, fold.train, fold.held_out)
            order.keeper.keep(
                TrainedNetwork(name, number, backbone, network, course, held_out, tested, features, familiarity, how)
            )

    def _checkpoint(self, file: Path) -> Checkpoint:
        return Checkpoint(file, self._team, overlap=self._runtime.accelerated)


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


def _release_locals(error: BaseException | None) -> None:
    """A traceback would otherwise hold the failed network on the device."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _forget(order: Order, fold: int) -> None:
    for name in order.members:
        for file in (_FIT, _REFIT):
            (order.keeper.folder(name, fold) / file).unlink(missing_ok=True)


def _compiles(setting: str, member: MemberSettings, n_rows: int, runtime: Runtime) -> bool:
    if setting != "auto":
        return setting == "always"
    long_enough = member.epochs * n_rows >= _IMAGES_THAT_REPAY_COMPILING
    has_tools = bool(find_spec("triton") and shutil.which("cc"))
    return runtime.device.type == "cuda" and not member.frozen and long_enough and has_tools
