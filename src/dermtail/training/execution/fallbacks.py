"""Making one member's training fit its machine: with or without compiling, and in the memory that there is."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeVar

import torch

from dermtail import notes
from dermtail.errors import DermtailError, first_line
from dermtail.files import in_gib
from dermtail.networks.runtime import Runtime, is_out_of_memory
from dermtail.training.job import Job
from dermtail.training.memory import MemoryNeed, MemoryPlan
from dermtail.training.settings import MemberSettings

COMPILING_NEEDS = (
    "It needs a C++ compiler and Python's headers (Python.h, as in Debian's g++ and python3-dev), and on a GPU Triton, "
    "with a card of compute capability 7.0 or more."
)

_IMAGES_THAT_REPAY_COMPILING = 500_000


def wants_compiling(setting: str, member: MemberSettings, n_rows: int, runtime: Runtime) -> bool:
    if setting != "auto":
        return setting == "always"
    long_enough = member.epochs * n_rows >= _IMAGES_THAT_REPAY_COMPILING
    return runtime.device.type == "cuda" and member.has_backbone and not member.frozen and long_enough


@cache
def compiling_fault(device: torch.device) -> str | None:
    """Why a tiny function can't be compiled for this device, if it can't."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device)).cpu()
    except Exception as error:  # The compiler, Triton and their subprocesses share no narrower base class.
        return first_line(error)
    return None


Trained = TypeVar("Trained")


class Fallbacks:
    """Trains a member in the first way that works, and remembers that way for its later folds."""

    def __init__(self) -> None:
        self._plans: dict[str, list[MemoryPlan]] = {}
        self._uncompiled: set[str] = set()

    def run(self, name: str, asked: Job, need: MemoryNeed | None, train: Callable[[Job], Trained]) -> Trained:
        """Call ``train``, which goes on from its checkpoint, until it fits. Processes that train together try once."""
        if name not in self._plans:
            self._plans[name] = self._likely_to_fit(name, asked, need)
        plans = self._plans[name]
        while True:
            job = replace(asked, memory=plans[0])
            job = replace(job, compiled=self._compiles(name, job))
            try:
                return train(job)
            except Exception as error:  # A compiler may raise anything.
                if isinstance(error, DermtailError) or job.world.size > 1:
                    raise
                if is_out_of_memory(error) and len(plans) > 1:
                    plans.pop(0)
                    self._say(f"{name} ran out of memory, and goes on with", plans[0], asked)
                elif job.compiled:
                    self._uncompiled.add(name)
                    notes.warn(f"{name} failed when compiled, and goes on without: {first_line(error)}")
                else:
                    raise
                release_locals(error)

    def _likely_to_fit(self, name: str, job: Job, need: MemoryNeed | None) -> list[MemoryPlan]:
        if need is None:
            return [job.memory]
        room = min(job.world.all_gather(job.runtime.free_memory()))
        plans = need.plans(room, job.memory.pieces)
        if plans[0] != job.memory:
            text = f"{name} would need about {in_gib(need.bytes(job.memory))} of {in_gib(room)}, so it trains with"
            self._say(text, plans[0], job)
        return plans

    def _compiles(self, name: str, job: Job) -> bool:
        if not job.compiled or name in self._uncompiled:
            return False
        if job.memory.checkpointing:
            notes.remark(f"{name} is not compiled, since it uses activation checkpointing.")
            return False
        if fault := next(filter(None, job.world.all_gather(compiling_fault(job.runtime.device))), None):
            notes.warn(f"torch.compile fails here, so training goes on without it: {fault} {COMPILING_NEEDS}")
        return not fault

    def _say(self, text: str, plan: MemoryPlan, asked: Job) -> None:
        if plan.pieces > asked.memory.pieces:
            notes.warn(f"{text} {plan}. Any batch normalisation then sees one piece at a time.", public=True)
        else:
            notes.remark(f"{text} {plan}, which is slower and gives the same weights.")


def release_locals(error: BaseException | None) -> None:
    """A traceback would otherwise hold the failed network on the device."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
