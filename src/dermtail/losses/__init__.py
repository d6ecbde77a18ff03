"""Losses on ``(logits, target)``, as plain ``torch.nn.Module``s."""

from dermtail.losses.baselines import (
    ClassBalancedLoss,
    CostSensitiveLoss,
    FocalLoss,
    InfluenceBalancedLoss,
    LDAMLoss,
    LogitAdjustedLoss,
)
from dermtail.losses.sinc import LcLoss, LfLoss

__all__ = [
    "ClassBalancedLoss",
    "CostSensitiveLoss",
    "FocalLoss",
    "InfluenceBalancedLoss",
    "LDAMLoss",
    "LcLoss",
    "LfLoss",
    "LogitAdjustedLoss",
]
