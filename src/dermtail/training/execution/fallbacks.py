"""Making one member's training fit its machine: with or without compiling, and in the memory that there is."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dermtail import notes
from dermtail.errors import DermtailError, first_line
from dermtail.files import in_gib
from dermtail.networks.runtime import is_out_of_memory
from dermtail.training import compiling
from dermtail.training.job import Job
from dermtail.training.memory import MemoryNeed, Saving

Trained = TypeVar("Trained")


class Fallbacks:
    """It remembers what each member needed, so that the later folds start from there."""

    def __init__(self) -> None:
        self._savings: dict[str, list[Saving]] = {}
        self._uncompiled: set[str] = set()

    def run(self, name: str, asked: Job, need: MemoryNeed | None, train: Callable[[Job], Trained]) -> Trained:
        """Call ``train``, which goes on from its checkpoint, until it fits. Processes that train together try once."""
        if name not in self._savings:
            self._savings[name] = self._likely_to_fit(name, asked, need)
        savings = self._savings[name]
        while True:
            job = replace(asked, accumulation=savings[0].pieces, checkpointing=savings[0].checkpointing)
            job = replace(job, compiled=self._compiles(name, job))
            try:
                return train(job)
            except Exception as error:  # A compiler may raise anything.
                if isinstance(error, DermtailError) or job.world.size > 1:
                    raise
                if is_out_of_memory(error) and len(savings) > 1:
                    savings.pop(0)
                    self._say(f"{name} ran out of memory, and goes on with", savings[0], asked)
                elif job.compiled:
                    self._uncompiled.add(name)
                    notes.warn(f"{name} failed when compiled, and goes on without: {first_line(error)}")
                else:
                    raise
                release_locals(error)

    def _likely_to_fit(self, name: str, job: Job, need: MemoryNeed | None) -> list[Saving]:
        plain = Saving(pieces=job.accumulation)
        if need is None:
            return [plain]
        room = min(job.world.all_gather(job.runtime.free_memory()))
        savings = need.savings(room, job.accumulation)
        if savings[0] != plain:
            text = f"{name} would need about {in_gib(need.bytes(plain))} of {in_gib(room)}, so it trains with"
            self._say(text, savings[0], job)
        return savings

    def _compiles(self, name: str, job: Job) -> bool:
        if not job.compiled or name in self._uncompiled:
            return False
        if job.checkpointing:
            notes.remark(f"{name} is not compiled, since it uses activation checkpointing.")
            return False
        if fault := next(filter(None, job.world.all_gather(compiling.compiling_fault(job.runtime.device))), None):
            notes.warn(f"torch.compile fails here, so training goes on without it: {fault} {compiling.REMEDY}")
        return not fault

    def _say(self, text: str, saving: Saving, asked: Job) -> None:
        if saving.pieces > asked.accumulation:
            notes.warn(f"{text} {saving}. Any batch normalisation then sees one piece at a time.")
        else:
            notes.remark(f"{text} {saving}, which is slower and gives the same weights.")


def release_locals(error: BaseException | None) -> None:
    """A traceback would otherwise hold the failed network on the device."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
