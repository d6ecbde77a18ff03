"""Losses on ``(logits, target)``, as plain ``torch.nn.Module``s."""

from dermtail.losses.sinc import LcLoss, LfLoss

__all__ = ["LcLoss", "LfLoss"]
