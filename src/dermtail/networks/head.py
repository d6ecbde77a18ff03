"""The classifier on top of an encoder's features."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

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
