"""The processes that train one network together under ``torchrun``. One process alone is a world of size 1."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from dermtail.data.arrays import Floats, Ints

Value = TypeVar("Value")

_LONGEST_WAIT = timedelta(days=1)  # The others wait while one fills the cache. torchrun ends them all if one dies.


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process reads and writes the run's folder."""
        return self.rank == 0

    def shard(self, n: int) -> slice:
        """This process's part of ``n`` things."""
        return slice(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def all_gather(self, value: Value) -> list[Value]:
        """Each process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast(self, make: Callable[[], Value]) -> Value:
        """What ``make`` gives in the main process, which alone calls it."""
        values: list[Any] = [make() if self.is_main else None]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def map_rows(self, compute: Callable[[Ints], Floats], rows: Ints) -> Floats:
        """``compute(rows)``, with each row computed by exactly one process."""
        own = rows[self.shard(len(rows))]
        return np.concatenate(
            [part for part in self.all_gather(compute(own) if len(own) else None) if part is not None]
        )

    def parallel(self, module: nn.Module) -> nn.Module:
        """The module, with gradients averaged over the processes. A backbone may have blocks that are never read."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)

    def sync_state(self, module: nn.Module) -> None:
        """Give every process the main one's state, in which batch normalisation's statistics had drifted apart."""
        if self.size > 1:
            for tensor in module.state_dict().values():
                distributed.broadcast(tensor, 0)

    def seed_each_rank(self, rng: np.random.Generator) -> None:
        """Have each process draw its own augmentations and dropout. ``rng`` stays as it is, and so do the batches."""
        if self.size > 1:
            torch.manual_seed(int(copy.deepcopy(rng).integers(2**63, size=self.size)[self.rank]))


SINGLE_PROCESS = World()


def no_sync(module: nn.Module) -> AbstractContextManager[object]:
    """Gradients from this block are exchanged only with those of the next pass outside it."""
    return module.no_sync() if isinstance(module, DistributedDataParallel) else nullcontext()


def under_torchrun() -> bool:
    """Whether this is one of several processes that ``torchrun`` started."""
    return distributed.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_secondary_rank() -> bool:
    """Whether ``torchrun`` started this process, and another one leads."""
    return under_torchrun() and os.environ["RANK"] != "0"


def local_device(device: str) -> str:
    """Under ``torchrun``, each process takes its own GPU."""
    if not under_torchrun() or device not in ("auto", "cuda"):
        return device
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "cuda" or torch.cuda.is_available() else "cpu"


@contextmanager
def process_group(device: torch.device) -> Iterator[World]:
    """The world that ``torchrun`` started, or else one of this process alone."""
    if not under_torchrun():
        yield SINGLE_PROCESS
        return
    if ours := not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        has_nccl = device.type == "cuda" and distributed.is_nccl_available()  # Windows has none.
        distributed.init_process_group("nccl" if has_nccl else "gloo", timeout=_LONGEST_WAIT)
    try:
        yield World(distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
