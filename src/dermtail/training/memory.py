"""How much memory fine-tuning takes, and how to make it fit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dermtail.networks.backbone import Backbone
from dermtail.networks.tuning import tunable
from dermtail.training.settings import MemberSettings

_HALF_PRECISION_SHARE = 0.65
"""Of float32's activations. Norms, residual sums and the like stay in float32."""
_WORKSPACE = 1.25
"""The backward pass holds gradients of the activations too, and the allocator and cuDNN take some more."""
_LARGEST_BLOCK = 1 / 8
"""The share of all activations that is allowed for the one block which checkpointing is computing again."""


@dataclass(frozen=True)
class MemoryPlan:
    """Whether a network trains with activation checkpointing, and into how many ``pieces`` each batch is cut."""

    checkpointing: bool = False
    pieces: int = 1

    def __str__(self) -> str:
        parts = ["activation checkpointing"] if self.checkpointing else []
        if self.pieces > 1:
            parts.append(f"each batch in {self.pieces} pieces")
        return " and ".join(parts)


@dataclass(frozen=True)
class MemoryNeed:
    """The bytes that one process needs for a ``batch`` of images.

    ``fixed`` is for the weights, their gradients and the optimiser. One image's activations take ``plain``, or
    ``checkpointed`` with activation checkpointing.
    """

    fixed: int
    plain: float
    checkpointed: float
    batch: int

    def bytes(self, plan: MemoryPlan) -> int:
        images = -(-self.batch // plan.pieces)
        return round(self.fixed + _WORKSPACE * images * (self.checkpointed if plan.checkpointing else self.plain))

    def plans(self, room: float, pieces: int) -> list[MemoryPlan]:
        """The plans to try, from the first that is thought to fit. Checkpointing leads, as it changes no result."""
        ladder = [MemoryPlan(False, pieces)]
        if helps := self.checkpointed < self.plain:
            ladder.append(MemoryPlan(True, pieces))
        while self.batch >= 4 * ladder[-1].pieces:
            ladder.append(MemoryPlan(helps, 2 * ladder[-1].pieces))
        first = next((at for at, plan in enumerate(ladder) if self.bytes(plan) <= room), -1)
        return ladder[first:]


def memory_need(backbone: Backbone, member: MemberSettings, batch: int, dtype: torch.dtype) -> MemoryNeed:
    """Measured by two passes over one image, on the CPU."""
    copies = 2 + (1 if member.optimizer == "sgd" else 2) + (1 if member.ema_decay else 0)
    with torch.random.fork_rng([]):
        backbone = tunable(backbone, member.top_blocks, member.lora_rank)
    fixed = sum(weight.nbytes * (copies if weight.requires_grad else 1) for weight in backbone.parameters())
    for module in backbone.modules():  # transformers checkpoints only in training; batch statistics need two images.
        module.training = not hasattr(module, "running_mean")
    plain, _ = _saved_for_backward(backbone)
    backbone.enable_checkpointing()
    kept, is_overwritten = _saved_for_backward(backbone)
    checkpointed = plain if is_overwritten else min(plain, kept + _LARGEST_BLOCK * plain)
    share = 1 if dtype == torch.float32 else _HALF_PRECISION_SHARE
    return MemoryNeed(fixed, share * plain, share * checkpointed, batch)


def _saved_for_backward(backbone: Backbone) -> tuple[int, bool]:
    """One image's bytes, and whether the pass overwrote any, as a checkpointed block may do to its own input."""
    saved: list[tuple[Tensor, int]] = []
    hooks = torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.append((tensor.detach(), tensor._version)), lambda _: torch.empty(0)
    )
    size = backbone.spec.preprocessing.size
    with torch.enable_grad(), torch.random.fork_rng([]), hooks:
        backbone(torch.zeros(1, 3, size, size))
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor, _ in saved}
    for weight in backbone.state_dict().values():
        sizes.pop(weight.untyped_storage().data_ptr(), None)
    return sum(sizes.values()), any(tensor._version != version for tensor, version in saved)
