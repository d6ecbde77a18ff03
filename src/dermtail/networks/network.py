"""A network is encoders and a head. Training, prediction, the server and ONNX all run this module."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dermtail.networks.encoder import Encoder
from dermtail.networks.head import Head
from dermtail.networks.runtime import Runtime

Batch = Mapping[str, Tensor]
"""Some cases' inputs, or their features, under the inputs' names."""


class Network(nn.Module):
    """One encoder for each named input. The head reads their features side by side."""

    def __init__(self, encoders: Mapping[str, Encoder], head: Head) -> None:
        super().__init__()
        self.inputs, self._by_input = tuple(encoders), dict(encoders)
        self.encoders = nn.ModuleList(encoders.values())  # A ModuleDict would refuse an input with a dot in its name.
        self.head = head

    def encoder(self, name: str) -> Encoder:
        """The very object that was given. While torch exports, ``encoders`` hands out stand-ins."""
        return self._by_input[name]

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """For training: the ``[case, class]`` logits, and what entered the last layer."""
        features = self.head.represent(_side_by_side([self.encoder(name)(batch[name]) for name in self.inputs]))
        return self.head.output(features), features

    def encode(self, prepared: Batch, views: int, runtime: Runtime) -> Batch:
        """Each input's ``[row, view, width]`` features. ``mean_by_case`` pools the rows of a case that has several."""
        return {name: self.encoder(name).encode(prepared[name], range(views), runtime) for name in self.inputs}

    def features(self, encoded: Batch, views: int) -> Tensor:
        """The head's ``[case, view, width]`` input, in the first ``views`` views."""
        return _side_by_side([encoded[name][:, :views] for name in self.inputs])

    def probabilities(self, encoded: Batch, views: int) -> Tensor:
        """``[case, class]``, averaged over the first ``views`` views."""
        return self.head(self.features(encoded, views)).float().softmax(dim=-1).mean(dim=1)


def mean_by_case(features: Tensor, membership: Tensor) -> Tensor:
    """``[image, view, width]`` to ``[case, view, width]``, over the images that ``[case, image]`` marks, if any."""
    weights = membership.float() / membership.float().sum(dim=1, keepdim=True).clamp(min=1)
    return (weights @ features.flatten(1)).reshape(-1, *features.shape[1:])


def _side_by_side(features: Sequence[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(list(features), dim=-1)
