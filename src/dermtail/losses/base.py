"""What the losses share: checks, precision, class weights and the reduction."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

PerClass = Tensor | Sequence[float]
Reduction = Literal["mean", "sum", "none"]

# Below this, ln p is taken as constant. It keeps the loss, its weighting and its sum finite in float32 when two finite
# logits lie further apart than float32 can hold.
_LOWEST_LOG_P = -1e30


class TrueClassLoss(nn.Module):
    """A loss that depends on ``ln p`` alone, where ``p`` is the softmax probability of the true class."""

    weight: Tensor | None

    def __init__(self, weight: PerClass | None, reduction: Reduction) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self.reduction = reduction
        self.register_buffer("weight", None if weight is None else torch.as_tensor(weight))

    def of_log_p(self, log_p: Tensor) -> Tensor:
        """Cross-entropy, unless a subclass says otherwise."""
        return -log_p

    def shifted(self, logits: Tensor, target: Tensor) -> Tensor:
        """The logits from which ``p`` is taken."""
        return logits

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss, in float32 or wider.

        Args:
            logits: `[batch, class]`.
            target: `[batch]`, holding class indices.

        Returns:
            One number or, with `reduction="none"`, one for each row.

        Raises:
            ValueError: The shapes don't match each other, or the number of weights.
        """
        return self.reduced(self.weighted(self.of_log_p(self.log_p(logits, target)), target))

    def log_p(self, logits: Tensor, target: Tensor) -> Tensor:
        """In float32 or wider. Autocast leaves the arithmetic that follows in that type."""
        if logits.ndim != 2 or target.shape != logits.shape[:1]:
            raise ValueError(
                f"expected logits [batch, class] and target [batch], got {list(logits.shape)} and {list(target.shape)}"
            )
        if self.weight is not None and self.weight.shape != logits.shape[1:]:
            raise ValueError(f"expected one weight for each of {logits.shape[1]} classes, got {self.weight.numel()}")
        with torch.autocast(logits.device.type, enabled=False):
            wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
            log_p = self.shifted(wide, target).log_softmax(dim=1).gather(1, target[:, None])[:, 0]
        return log_p.clamp(min=_LOWEST_LOG_P)

    def weighted(self, losses: Tensor, target: Tensor) -> Tensor:
        return losses if self.weight is None else losses * self.weight.to(losses)[target]

    def reduced(self, losses: Tensor) -> Tensor:
        return losses if self.reduction == "none" else losses.mean() if self.reduction == "mean" else losses.sum()
