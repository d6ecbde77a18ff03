"""The learner trains a network for one epoch at a time, and holds all the state that a checkpoint needs."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dermtail.errors import DermtailError
from dermtail.networks.compiling import compiled, repeated_blocks
from dermtail.networks.network import Network
from dermtail.training.checkpoints import ChangingPart, State, copied
from dermtail.training.distributed import no_sync
from dermtail.training.feeds import Edit
from dermtail.training.job import Batch, Job, LossContext, Stage
from dermtail.training.optimisation import make_optimizer, restore_optimizer


class MovingAverage(nn.Module):
    """An exponential moving average of a network's weights and statistics.

    ``swap`` exchanges the two, so that the network holds the average between epochs, when it is scored and saved.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self._decay = decay
        self._own: list[Tensor] = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        self._others = [tensor.clone() for tensor in self._own]
        for at, tensor in enumerate(self._others):
            self.register_buffer(str(at), tensor)

    def swap(self) -> None:
        for own, other in zip(self._own, self._others, strict=True):
            held = own.clone()
            own.copy_(other)
            other.copy_(held)

    def update(self, steps: int) -> None:
        """Take in the weights after this many steps. The decay starts low, so that the first weights are soon gone."""
        torch._foreach_lerp_(self._others, self._own, 1 - min(self._decay, (1 + steps) / (10 + steps)))


class Learner:
    """A network with its optimiser, its learning-rate schedule and its current loss."""

    def __init__(self, network: Network, job: Job, rng: np.random.Generator) -> None:
        self._network, self._job, self._rng = network, job, rng
        # Batches all have one size. The few rows left over differ from epoch to epoch.
        self._size = min(job.member.batch_size, len(job.sample.rows))
        self._steps = len(job.sample.rows) // self._size
        pieces = job.memory.pieces * job.world.size
        if pieces > 1 and self._size < 2 * pieces:
            raise DermtailError(
                f"A batch of {self._size} images can't be cut into {pieces} pieces of two or more. "
                "Raise batch_size, or lower accumulation or the number of processes."
            )
        self._schedule = make_optimizer(network, job.member, self._steps)
        self._average = MovingAverage(network, job.member.ema_decay) if job.member.ema_decay else None
        self._forward = job.world.parallel(network)
        prior = torch.from_numpy(job.counts / job.counts.sum()).float().to(job.runtime.device)
        self._adjustment = torch.xlogy(job.member.adjustment, prior)
        self._mix_ratios = job.mix_ratios()
        self._scaler = job.runtime.loss_scaler()
        self._blocks, self._graphs = list[nn.Module](), False
        if job.compiled:
            torch.compiler.reset()  # torch stops compiling one piece of code after eight networks.
            self._blocks += repeated_blocks(network.encoder)
            if not self._blocks:
                # A CUDA graph reuses its memory, which would overwrite the gradients that earlier pieces have left.
                self._graphs = job.runtime.device.type == "cuda" and pieces == 1
                self._forward.compile(mode="reduce-overhead" if self._graphs else None)
            for teacher in job.lesson.encoders if job.lesson else ():
                self._blocks += repeated_blocks(teacher)

    @property
    def rate(self) -> float:
        return float(self._schedule.get_last_lr()[0])

    def begin(self, stage: Stage, has_epochs: bool) -> None:
        """Build a stage's loss and, if it has epochs left to train, its edit of the images."""
        job, width = self._job, self._job.member.hidden or len(self._network.head.centre)
        self._stage = stage
        self._criterion = stage.loss(LossContext(torch.from_numpy(job.counts).float(), job.member, width))
        self._criterion.to(job.runtime.device)
        self._edit: Edit | None = stage.start(self._network, job) if stage.start and has_epochs else None

    def epoch(self, tick: Callable[[float], None]) -> float:
        """Train once over the sample, and give the mean loss. ``tick`` gets the share of the epoch that is done."""
        with compiled(self._blocks):
            return self._epoch(tick)

    def _epoch(self, tick: Callable[[float], None]) -> float:
        job, steps, size, n_classes = self._job, self._steps, self._size, len(self._job.counts)
        order = self._stage.sampler(job.targets[job.sample.rows], self._rng)[: steps * size].reshape(steps, size)
        order = order[:, job.world.shard(size)]
        job.world.seed_each_rank(self._rng)
        rows = job.sample.rows[order]
        targets = job.runtime.send(torch.from_numpy(job.targets[rows]))
        ratios = (
            None if self._mix_ratios is None else job.runtime.send(torch.from_numpy(self._mix_ratios[order]).float())
        )
        total = torch.zeros((), device=job.runtime.device)
        self._swap()
        self._network.train()
        self._network.encoder.train(not self._stage.holds_statistics)
        for step, batch in enumerate(job.feed.batches(rows, job.sample.copies[order], self._edit)):
            inputs, target = [batch] if ratios is None else [batch, ratios[step]], targets[step]
            if job.lesson:
                taught = job.runtime.send(torch.from_numpy(job.lesson.logits(rows[step], batch)))
                target = self._adjusted(taught, inputs).softmax(1)
            if self._graphs:
                torch.compiler.cudagraph_mark_step_begin()
            if self._stage.mix:
                inputs, target = self._stage.mix(inputs, target, n_classes)
            for number, (piece, piece_target) in enumerate(_cut(inputs, target, job.memory.pieces), 1):
                with no_sync(self._forward) if number < job.memory.pieces else nullcontext():
                    total += self._backward(piece, piece_target)
            self._scaler.step(self._schedule.optimizer)
            self._scaler.update()
            self._schedule.optimizer.zero_grad()
            self._schedule.step()
            if self._average:
                self._average.update(self._schedule.last_epoch)
            tick(step / steps)
        job.world.sync_state(self._network)
        self._swap()
        return float(np.mean(job.world.all_gather(total.item() / steps)))

    def state(self) -> State:
        random = {"numpy": self._rng.bit_generator.state, "torch": self._job.runtime.random_state()}
        return copied({name: part.state_dict() for name, part in self._parts().items()}) | random

    def rewind(self, state: State) -> None:
        """Restore a state, but not its random generators, so that a failed epoch is tried in another order."""
        for name, part in self._parts().items():
            if isinstance(part, torch.optim.Optimizer):
                restore_optimizer(part, copied(state[name]))  # It would adopt the tensors, and change them.
            elif name != "scaler" or name in state:  # The run may have begun on a card that needs no scaling.
                part.load_state_dict(copied(state[name]))

    def resume(self, state: State) -> None:
        self.rewind(state)
        self._rng.bit_generator.state = state["numpy"]
        self._job.runtime.set_random_state(state["torch"])

    def _parts(self) -> dict[str, Any]:
        return {
            "network": ChangingPart(self._network),
            "criterion": self._criterion,
            "optimizer": self._schedule.optimizer,
            "schedule": self._schedule,
            **({"average": self._average} if self._average else {}),
            **({"scaler": self._scaler} if self._scaler.is_enabled() else {}),
        }

    def _swap(self) -> None:
        if self._average:
            self._average.swap()
            self._job.world.sync_state(self._network)

    def _adjusted(self, logits: Tensor, inputs: Batch) -> Tensor:
        """Each row's source's prevalence is given, so recognising the source gains the network nothing."""
        logits = logits.float() / (self._job.lesson.temperature if self._job.lesson else 1) + self._adjustment
        for ratios in inputs[1:]:
            logits = logits + ratios.log()
        return logits

    def _backward(self, inputs: Batch, target: Tensor) -> Tensor:
        """Add a piece's gradient, weighted by its share of the batch. Several processes take their mean."""
        with self._job.runtime.autocast():
            logits, features = self._forward(inputs[0])
        logits = self._adjusted(logits, inputs)
        if self._stage.reads_features:
            loss = self._criterion(logits, target, features.float())
        else:
            loss = self._criterion(logits, target)
        loss = loss * (len(target) * self._job.world.size / self._size)
        # Checkpointed blocks run again, and would count the batch twice in their running statistics.
        buffers = {each: each.clone() for each in self._network.buffers()} if self._job.memory.checkpointing else {}
        self._scaler.scale(loss).backward()
        for buffer, before in buffers.items():
            buffer.copy_(before)
        return loss.detach()


def _cut(batch: Batch, target: Tensor, pieces: int) -> Iterator[tuple[Batch, Tensor]]:
    for *own, own_target in zip(*(tensor.tensor_split(pieces) for tensor in (*batch, target)), strict=True):
        yield own, own_target
