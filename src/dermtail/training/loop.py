"""The one training loop: stages, patience and the kept epoch."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Floats
from dermtail.errors import DermtailError
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.networks.network import Network
from dermtail.training.checkpoints import ChangingPart, Checkpoint, State, copied
from dermtail.training.job import Job, Refit, Stage
from dermtail.training.learner import Learner
from dermtail.training.settings import MemberSettings

_ATTEMPTS = 3

_Limit = tuple[int, int]
"""A stage's last epoch, counted over the run, and its patience."""


class Tick(Protocol):
    def __call__(self, epochs: float, stage: str, ended: Epoch | None = None, /) -> None:
        """Reports progress: the epochs done, the stage's name, and any epoch that has just ended."""


@dataclass(frozen=True)
class FitResult:
    """For each epoch: its scores, and the probability that each validation row gave to its true class.

    ``diverged`` says that training ended early, because the loss stayed not a number.
    """

    history: list[Epoch]
    confidence: list[Floats]
    diverged: bool = False


@dataclass
class _LoopState:
    """Where training stands between two epochs. ``opening`` has the weights that the stage's first step saw."""

    stage: int = 0
    stale: int = 0
    best: float = -math.inf
    best_epoch: int = 0
    best_weights: State = field(default_factory=dict)
    opening: State = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)
    confidence: list[Tensor] = field(default_factory=list)

    def add(self, epoch: Epoch, given: Floats, weights: State, member: MemberSettings) -> None:
        self.history.append(epoch)
        self.confidence.append(torch.from_numpy(given))
        self.stale += 1
        score = epoch.accuracy if member.monitor == "accuracy" else epoch.balanced_accuracy
        if score > self.best:
            self.best, self.best_epoch, self.stale = score, epoch.epoch, 0
            self.best_weights = weights if member.keep == "best" else {}

    def has_stalled(self, patience: int) -> bool:
        """A patience of 0 never runs out."""
        return 0 < patience <= self.stale

    def finish(self, network: Network, diverged: bool) -> FitResult:
        if self.best_weights:
            ChangingPart(network).load_state_dict(self.best_weights)
        kept = self.best_epoch if self.best_weights else len(self.history)
        history = [replace(epoch, kept=epoch.epoch == kept) for epoch in self.history]
        return FitResult(history, [each.numpy() for each in self.confidence], diverged)

    def state(self) -> State:
        return vars(self) | {"history": list(map(astuple, self.history)), "confidence": list(self.confidence)}

    @classmethod
    def of(cls, state: State) -> "_LoopState":
        return replace(cls(**state), history=[Epoch(*values) for values in state["history"]])


def fit(
    network: Network,
    job: Job,
    stages: Sequence[Stage],
    rng: np.random.Generator,
    tick: Tick,
    checkpoint: Checkpoint | None = None,
) -> FitResult:
    """Train through the stages, going on from any checkpoint, and leave the kept epoch's weights in ``network``."""
    return _run(network, job, list(zip(stages, _limits(stages, job.member), strict=True)), rng, tick, checkpoint)


def fit_shared_start(
    network: Network,
    job: Job,
    methods: Sequence[Sequence[Stage]],
    rng: np.random.Generator,
    tick: Tick,
    checkpoint: Checkpoint,
) -> None:
    """Train the first stage that the methods share, until one of them would leave it.

    Each method can then resume from ``checkpoint``, with the result that it would have had alone.
    """
    _run(network, job, [(methods[0][0], shared_limit(methods, job.member))], rng, tick, checkpoint)


def shared_limit(methods: Sequence[Sequence[Stage]], member: MemberSettings) -> _Limit:
    """The tightest of the limits that the methods put on their first stage."""
    limits = [_limits(stages, member)[0] for stages in methods]
    return min(last for last, _ in limits), min((patience for _, patience in limits if patience), default=0)


def _run(
    network: Network,
    job: Job,
    plan: Sequence[tuple[Stage, _Limit]],
    rng: np.random.Generator,
    tick: Tick,
    checkpoint: Checkpoint | None,
) -> FitResult:
    learner, saved = Learner(network, job, rng), checkpoint.read() if checkpoint else None
    loop = _LoopState.of(saved["loop"]) if saved else _LoopState()
    for at, (stage, (last_epoch, patience)) in enumerate(plan[loop.stage :], loop.stage):
        if not saved:
            loop.stage, loop.stale = at, 0
            loop.opening = copied(network.state_dict()) if stage.start else {}
        elif loop.opening:
            network.load_state_dict(loop.opening)
        learner.begin(stage, has_epochs=len(loop.history) < last_epoch)
        if saved:
            learner.resume(saved["learner"])
        saved, good = None, learner.state()
        while len(loop.history) < last_epoch and not loop.has_stalled(patience):
            outcome = _finite_epoch(learner, good, network, job, len(loop.history) + 1, stage.name, tick)
            if outcome is None:
                if loop.history:
                    return loop.finish(network, diverged=True)
                raise DermtailError(
                    "Training diverged in epoch 1: the loss or the output is not a number. "
                    f"Lower the learning rate, such as to learning_rate={job.member.learning_rate / 10:g}."
                )
            good = learner.state()
            loop.add(*outcome, good["network"], job.member)
            if checkpoint:
                checkpoint.write({"loop": loop.state(), "learner": good})
            tick(len(loop.history), stage.name, outcome[0])
    return loop.finish(network, diverged=False)


def refit(
    network: Network,
    job: Job,
    how: Refit,
    before: FitResult,
    rng: np.random.Generator,
    tick: Tick,
    checkpoint: Checkpoint,
) -> FitResult:
    """Replace a trained network's last layer, and fit only that. The kept epoch is one of the new layer's."""

    def tick_on(epochs: float, stage: str, ended: Epoch | None = None) -> None:
        tick(epochs, stage, ended and replace(ended, epoch=len(before.history) + ended.epoch))

    network.requires_grad_(False)
    name = how.step(network, job)
    job.world.sync_state(network)
    if how.stage is None:
        epoch, given = _scored(network, job, 1, name, 0.0, math.nan)
        after = FitResult([replace(epoch, kept=True)], [given])
        tick_on(0, name, epoch)
    else:
        changes = {"schedule": "cosine", "warmup": 0.0, "learning_rate": how.rate * job.member.learning_rate}
        member = job.member.model_copy(update=changes | {"epochs": refit_epochs(how, job.member)})
        after = fit(network, replace(job, member=member), [replace(how.stage, name=name)], rng, tick_on, checkpoint)
    history = [replace(epoch, kept=False) for epoch in before.history]
    history += [replace(epoch, epoch=len(before.history) + epoch.epoch) for epoch in after.history]
    return FitResult(history, before.confidence + after.confidence, before.diverged or after.diverged)


def refit_epochs(how: Refit | None, member: MemberSettings) -> int:
    return math.ceil(how.length * member.refit_epochs) if how and how.stage else 0


def divergence_warning(name: str) -> str:
    return (
        f"The loss of {name} stayed not a number, so its training stopped early and kept its last good weights. "
        "A lower learning_rate may let it finish."
    )


def _limits(stages: Sequence[Stage], member: MemberSettings) -> list[_Limit]:
    """A short run still gives each stage an epoch."""
    limits = []
    for at, stage in enumerate(stages[:-1], 1):
        share = member.latest_switch if stage.until is None else stage.until
        last = round(member.epochs * share)
        if share < 1:
            last = min(member.epochs, max(at, min(last, member.epochs - len(stages) + at)))
        limits.append((last, member.switch_patience if stage.until is None else member.patience))
    return [*limits, (member.epochs, member.patience)]


def _finite_epoch(
    learner: Learner, good: State, network: Network, job: Job, number: int, stage: str, tick: Tick
) -> tuple[Epoch, Floats] | None:
    """An epoch whose loss or output is not a number is undone, and tried again in another order."""
    for _ in range(_ATTEMPTS):
        rate, loss = learner.rate, learner.epoch(lambda share: tick(number - 1 + share, stage))
        epoch, given = _scored(network, job, number, stage, rate, loss)
        if math.isfinite(loss) and np.isfinite(given).all():
            return epoch, given
        learner.rewind(good)
    return None


def _scored(network: Network, job: Job, number: int, stage: str, rate: float, loss: float) -> tuple[Epoch, Floats]:
    probabilities, truth = job.predict(network, job.held_out, views=1), job.targets[job.held_out]
    predicted = probabilities.argmax(axis=1)
    epoch = Epoch(number, stage, rate, loss, balanced_accuracy(truth, predicted), float(np.mean(truth == predicted)))
    return epoch, probabilities[np.arange(len(truth)), truth]
