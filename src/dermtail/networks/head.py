"""The classifier on top of an encoder's features, and its kinds of last layer."""

import copy
import math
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
        self.correction: nn.Linear | None = None

    def renew(self, kind: Output) -> nn.Module:
        """Put in a new last layer, and return it."""
        self.kind, self.output = kind, OUTPUTS[kind](*self._shape).to(self.centre.device)
        return self.output

    def add_correction(self, n_classes: int) -> nn.Linear:
        """A linear term from the standardised features to the logits, which keeps what an earlier one held.

        It may have more classes than the last layer. Each of those starts as likely as the average other class.
        """
        earlier, self.correction = self.correction, nn.utils.skip_init(nn.Linear, len(self.centre), n_classes)
        with torch.no_grad():
            for name, values in self.correction.named_parameters():
                values.zero_()
                if earlier is not None:
                    values[: earlier.out_features] = earlier.get_parameter(name)
        return self.correction

    def adjustable(self, n_classes: int) -> "Head":
        """A copy with its own centre and correction, which shares the other layers."""
        head = copy.deepcopy(self, {id(layer): layer for layer in (self.hidden, self.output)})
        head.add_correction(n_classes)
        return head

    def represent(self, features: Tensor) -> Tensor:
        """What enters the last layer."""
        return self.dropout(self.hidden((features - self.centre).div_(self.scale)))

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.output(self.represent(features))
        if self.correction is None:
            return logits
        known = self._shape[1]
        padded = functional.pad(
            logits.log_softmax(dim=-1), (0, self.correction.out_features - known), value=-math.log(known)
        )
        corrected: Tensor = padded + self.correction((features - self.centre) / self.scale)
        return corrected

    def probabilities(self, features: Tensor) -> Tensor:
        """``[case, view, width]`` to ``[case, class]``, averaged over the views."""
        return self(features).float().softmax(dim=-1).mean(dim=1)
