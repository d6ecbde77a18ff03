"""The one training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.data.arrays import Ints
from dermtail.errors import DermtailError
from dermtail.evaluation.history import Epoch
from dermtail.evaluation.metrics import balanced_accuracy
from dermtail.networks.runtime import Runtime
from dermtail.training.feeds import Feed
from dermtail.training.methods import Stage
from dermtail.training.optimisation import make_optimizer
from dermtail.training.sampling import Sample
from dermtail.training.settings import MemberSettings


@dataclass(frozen=True)
class Job:
    """One network to train. ``sample`` and ``held_out`` are rows of ``feed`` and of ``targets``."""

    member: MemberSettings
    stages: Sequence[Stage]
    feed: Feed
    targets: Ints
    sample: Sample
    held_out: Ints
    runtime: Runtime
    compiled: bool = False


def fit(network: nn.Sequential, job: Job, rng: np.random.Generator, tick: Callable[[float, str], None]) -> list[Epoch]:
    """Train through the stages, and leave the kept epoch's weights in ``network``. ``tick`` gets the epochs done."""
    member, runtime = job.member, job.runtime
    # Batches all have one size. The few rows left over differ from epoch to epoch.
    size = min(member.batch_size, len(job.sample.rows))
    steps = len(job.sample.rows) // size
    schedule = make_optimizer(network, member, steps)
    forward = cast(nn.Module, torch.compile(network)) if job.compiled else network
    history: list[Epoch] = []
    best, best_epoch = -math.inf, 0
    best_weights: dict[str, Tensor] = {}

    for stage in job.stages:
        criterion, stale = stage.loss.to(runtime.device), 0
        while len(history) < stage.last_epoch and not 0 < stage.patience <= stale:
            order = rng.permutation(len(job.sample.rows))[: steps * size].reshape(steps, size)
            rows = job.sample.rows[order]
            targets = runtime.send(torch.from_numpy(job.targets[rows]))
            rate, total = float(schedule.get_last_lr()[0]), torch.zeros((), device=runtime.device)
            network.train()
            for step, inputs in enumerate(job.feed.batches(rows, job.sample.copies[order])):
                with runtime.autocast():
                    logits = forward(inputs)
                loss = criterion(logits.float(), targets[step])
                loss.backward()
                schedule.optimizer.step()
                schedule.optimizer.zero_grad()
                schedule.step()
                total += loss.detach()
                tick(len(history) + step / steps, stage.name)

            probabilities = job.feed.predict(network, job.held_out, views=1)
            if not (math.isfinite(mean_loss := total.item() / steps) and np.isfinite(probabilities).all()):
                raise DermtailError(
                    f"Training diverged in epoch {len(history) + 1}: the loss or the output is not a number. "
                    f"Lower the rate, such as with --set learning_rate={member.learning_rate / 10:g}."
                )
            truth, calls = job.targets[job.held_out], probabilities.argmax(axis=1)
            scores = {"balanced-accuracy": balanced_accuracy(truth, calls), "accuracy": float(np.mean(truth == calls))}
            history.append(
                Epoch(len(history) + 1, stage.name, rate, mean_loss, scores["balanced-accuracy"], scores["accuracy"])
            )
            stale += 1
            if (score := scores[member.monitor]) > best:
                best, best_epoch, stale = score, len(history), 0
                if member.keep == "best":
                    best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}

    if best_weights:
        network.load_state_dict(best_weights)
    kept = best_epoch if best_weights else len(history)
    return [replace(epoch, kept=epoch.epoch == kept) for epoch in history]
