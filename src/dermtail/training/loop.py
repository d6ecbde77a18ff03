"""The one training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.data.arrays import Floats
from dermtail.errors import DermtailError
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.networks.head import head_of
from dermtail.training.job import Job, Refit, Setting, Stage
from dermtail.training.optimisation import make_optimizer
from dermtail.training.settings import MemberSettings

Tick = Callable[[float, str], None]
"""Gets the epochs done, and the stage's name."""


class DivergedError(DermtailError):
    """A network's loss or output stopped being a number."""


@dataclass(frozen=True)
class Course:
    """For each epoch: its scores, and the probability that each held-out row gave to its true class."""

    history: list[Epoch]
    confidence: list[Floats]


def fit(network: nn.Sequential, job: Job, stages: Sequence[Stage], rng: np.random.Generator, tick: Tick) -> Course:
    """Train through the stages, and leave the kept epoch's weights in ``network``."""
    member, runtime, body, head = job.member, job.runtime, network[:-1], head_of(network)
    # Batches all have one size. The few rows left over differ from epoch to epoch.
    size = min(member.batch_size, len(job.sample.rows))
    steps = len(job.sample.rows) // size
    schedule = make_optimizer(network, member, steps)
    setting = Setting(torch.from_numpy(job.counts).float(), member, member.hidden or len(head.centre))

    def plain(inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = head.represent(body(inputs))
        return head.output(features), features

    forward = torch.compile(plain) if job.compiled else plain
    history, confidence = (course := Course([], [])).history, course.confidence
    best, best_epoch = -math.inf, 0
    best_weights: dict[str, Tensor] = {}

    for stage, (last_epoch, patience) in zip(stages, _limits(stages, member), strict=True):
        criterion, stale = stage.loss(setting).to(runtime.device), 0
        edit = stage.start(network, job) if stage.start and len(history) < last_epoch else None
        while len(history) < last_epoch and not 0 < patience <= stale:
            order = stage.sampler(job.targets[job.sample.rows], rng)[: steps * size].reshape(steps, size)
            rows = job.sample.rows[order]
            targets = runtime.send(torch.from_numpy(job.targets[rows]))
            rate, total = float(schedule.get_last_lr()[0]), torch.zeros((), device=runtime.device)
            network.train()
            for step, inputs in enumerate(job.feed.batches(rows, job.sample.copies[order], edit)):
                target = targets[step]
                if stage.mix:
                    inputs, target = stage.mix(inputs, target, len(setting.counts))
                with runtime.autocast():
                    logits, features = forward(inputs)
                loss = criterion(logits.float(), target, *([features.float()] if stage.reads_features else ()))
                loss.backward()
                schedule.optimizer.step()
                schedule.optimizer.zero_grad()
                schedule.step()
                total += loss.detach()
                tick(len(history) + step / steps, stage.name)

            epoch, given = _scored(network, job, len(history) + 1, stage.name, rate, total.item() / steps)
            if not (math.isfinite(epoch.loss) and np.isfinite(given).all()):
                raise DivergedError(
                    f"Training diverged in epoch {epoch.epoch} of {member.method}, seed {member.seed}: "
                    "the loss or the output is not a number. "
                    f"Lower the rate, such as with --set learning_rate={member.learning_rate / 10:g}."
                )
            history.append(epoch)
            confidence.append(given)
            stale += 1
            if (score := epoch.accuracy if member.monitor == "accuracy" else epoch.balanced_accuracy) > best:
                best, best_epoch, stale = score, len(history), 0
                if member.keep == "best":
                    best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}

    if best_weights:
        network.load_state_dict(best_weights)
    kept = best_epoch if best_weights else len(history)
    return Course([replace(epoch, kept=epoch.epoch == kept) for epoch in history], confidence)


def refit(network: nn.Sequential, job: Job, how: Refit, before: Course, rng: np.random.Generator, tick: Tick) -> Course:
    """Go on from a course with a new last layer. Only an epoch of that layer can be kept."""
    network.requires_grad_(False)
    name = how.step(network, job)
    if how.stage is None:
        epoch, given = _scored(network, job, 1, name, 0.0, math.nan)
        after = Course([replace(epoch, kept=True)], [given])
    else:
        changes = {"schedule": "cosine", "warmup": 0.0, "learning_rate": how.rate * job.member.learning_rate}
        member = job.member.model_copy(update=changes | {"epochs": refit_epochs(how, job.member)})
        after = fit(network, replace(job, member=member), [replace(how.stage, name=name)], rng, tick)
    history = [replace(epoch, kept=False) for epoch in before.history]
    history += [replace(epoch, epoch=len(before.history) + epoch.epoch) for epoch in after.history]
    return Course(history, before.confidence + after.confidence)


def refit_epochs(how: Refit | None, member: MemberSettings) -> int:
    return math.ceil(how.length * member.refit_epochs) if how and how.stage else 0


def _limits(stages: Sequence[Stage], member: MemberSettings) -> list[tuple[int, int]]:
    """Each stage's last epoch, counted over the run, and its patience. A short run still gives each stage an epoch."""
    limits = []
    for at, stage in enumerate(stages[:-1], 1):
        share = member.latest_switch if stage.until is None else stage.until
        last = round(member.epochs * share)
        if share < 1:
            last = min(member.epochs, max(at, min(last, member.epochs - len(stages) + at)))
        limits.append((last, member.switch_patience if stage.until is None else member.patience))
    return [*limits, (member.epochs, member.patience)]


def _scored(
    network: nn.Sequential, job: Job, number: int, stage: str, rate: float, loss: float
) -> tuple[Epoch, Floats]:
    probabilities, truth = job.feed.predict(network, job.held_out, views=1), job.targets[job.held_out]
    calls = probabilities.argmax(axis=1)
    epoch = Epoch(number, stage, rate, loss, balanced_accuracy(truth, calls), float(np.mean(truth == calls)))
    return epoch, probabilities[np.arange(len(truth)), truth]
