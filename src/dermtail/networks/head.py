"""The classifier on top of a backbone's features."""

import torch
from torch import Tensor, nn


class Head(nn.Module):
    """Standardisation, an optional hidden layer, dropout, and a linear layer: ``[…, width]`` to ``[…, class]``."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int, n_classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.hidden = nn.Sequential(nn.Linear(width, hidden), nn.GELU()) if hidden else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden or width, n_classes)

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(self.dropout(self.hidden((features - self.centre).div_(self.scale))))
        return logits


def mean_probabilities(logits: Tensor) -> Tensor:
    """``[image, view, class]`` logits to ``[image, class]`` probabilities, averaged over the views."""
    return logits.float().softmax(dim=-1).mean(dim=1)
