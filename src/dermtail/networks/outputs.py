"""The kinds of last layer. Each is built from a width and a number of classes."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.networks.spec import Output

SCALE = 30.0
"""The factor that turns a cosine into a logit."""


class Cosine(nn.Module):
    """``SCALE`` times the cosine between the features and each class's weights."""

    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(functional.normalize(torch.randn(n_classes, width)))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return SCALE * functional.normalize(features.float(), dim=-1) @ functional.normalize(self.weight).T


class Scaled(nn.Linear):
    """A linear layer with a factor for each class."""

    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__(width, n_classes)
        self.scales = nn.Parameter(torch.ones(n_classes))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) * self.scales


class NearestMean(nn.Module):
    """Up to a constant, ``−SCALE / 2`` times the squared distance from the features' direction to each class's mean."""

    origin: Tensor
    means: Tensor

    def __init__(self, width: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("origin", torch.zeros(width))
        self.register_buffer("means", torch.zeros(n_classes, width))

    def directions(self, features: Tensor) -> Tensor:
        return functional.normalize(features - self.origin, dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        return SCALE * (self.directions(features) @ self.means.T - self.means.square().sum(dim=1) / 2)


OUTPUTS: dict[Output, Callable[[int, int], nn.Module]] = {
    "linear": nn.Linear,
    "cosine": Cosine,
    "scaled": Scaled,
    "nearest-mean": NearestMean,
}
