"""The classifier on top of the encoders' features."""

import torch
from torch import Tensor, nn

from dermtail.networks.outputs import OUTPUTS
from dermtail.networks.spec import Output


class Head(nn.Module):
    """Standardisation, an optional hidden layer, dropout, and a last layer: ``[…, width]`` to ``[…, class]``."""

    centre: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int, n_classes: int, dropout: float = 0.0, kind: Output = "linear") -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.hidden = nn.Sequential(nn.Linear(width, hidden), nn.GELU()) if hidden else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self._shape = (hidden or width, n_classes)
        self.renew(kind)

    def renew(self, kind: Output) -> nn.Module:
        """Put in a new last layer, and return it."""
        self.kind, self.output = kind, OUTPUTS[kind](*self._shape).to(self.centre.device)
        return self.output

    def represent(self, features: Tensor) -> Tensor:
        """What enters the last layer."""
        return self.dropout(self.hidden((features - self.centre).div_(self.scale)))

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(self.represent(features))
        return logits
