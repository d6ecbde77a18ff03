"""A network is an encoder and a head."""

from torch import Tensor, nn

from dermtail.networks.encoder import Encoder
from dermtail.networks.head import Head


class Network(nn.Module):
    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """For training: the ``[case, class]`` logits, and what entered the last layer."""
        features = self.head.represent(self.encoder(inputs))
        return self.head.output(features), features


def mean_by_case(features: Tensor, membership: Tensor) -> Tensor:
    """``[image, view, width]`` to ``[case, view, width]``, over the images that ``[case, image]`` marks, if any."""
    weights = membership.float() / membership.float().sum(dim=1, keepdim=True).clamp(min=1)
    return (weights @ features.flatten(1)).reshape(-1, *features.shape[1:])
