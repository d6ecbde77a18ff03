"""How much memory fine-tuning takes, and how to make it fit."""

from dataclasses import dataclass

import torch

from dermtail.networks.backbone import Backbone
from dermtail.training.recomputation import Activations, measure_activations
from dermtail.training.settings import MemberSettings

_HALF_PRECISION_SHARE = 0.65
"""Of float32's activations. Norms, residual sums and the like stay in float32."""
_WORKSPACE = 1.25
"""The backward pass holds gradients of the activations too, and the allocator and cuDNN take some more."""


@dataclass(frozen=True)
class Saving:
    """A way to train in less memory: activation checkpointing, and cutting each batch into ``pieces``."""

    checkpointing: bool = False
    pieces: int = 1

    def __str__(self) -> str:
        parts = ["activation checkpointing"] if self.checkpointing else []
        if self.pieces > 1:
            parts.append(f"each batch in {self.pieces} pieces")
        return " and ".join(parts)


@dataclass(frozen=True)
class MemoryNeed:
    """One process's. ``fixed`` is for the weights, their gradients and the optimiser; ``batch`` counts its images."""

    fixed: int
    activations: Activations
    batch: int
    is_half: bool

    def bytes(self, saving: Saving) -> int:
        each = self.activations.recomputed if saving.checkpointing else self.activations.plain
        images = -(-self.batch // saving.pieces)
        return round(self.fixed + _WORKSPACE * images * each * (_HALF_PRECISION_SHARE if self.is_half else 1))

    def savings(self, room: float, pieces: int) -> list[Saving]:
        """The ways to try, from the first that is thought to fit. Checkpointing leads, as it changes no result."""
        ladder = [Saving(False, pieces)]
        if helps := self.activations.recomputed < self.activations.plain:
            ladder.append(Saving(True, pieces))
        while self.batch >= 4 * ladder[-1].pieces:
            ladder.append(Saving(helps, 2 * ladder[-1].pieces))
        first = next((at for at, saving in enumerate(ladder) if self.bytes(saving) <= room), -1)
        return ladder[first:]


def memory_need(backbone: Backbone, member: MemberSettings, batch: int, dtype: torch.dtype) -> MemoryNeed:
    copies = 2 + (1 if member.optimizer == "sgd" else 2) + (1 if member.ema_decay else 0)
    weights = sum(weight.nbytes for weight in backbone.parameters())
    return MemoryNeed(copies * weights, measure_activations(backbone), batch, dtype != torch.float32)
