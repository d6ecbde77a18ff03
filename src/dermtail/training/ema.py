"""An exponential moving average of a network's weights and statistics."""

import torch
from torch import Tensor, nn


class MovingAverage(nn.Module):
    """The network holds the average between epochs, and the optimiser's own weights during one. This holds the others.

    So whatever scores, keeps or refits a network meets the average, and needs to know nothing of it.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self._decay = decay
        self._own: list[Tensor] = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        self._others = [tensor.clone() for tensor in self._own]
        for at, tensor in enumerate(self._others):
            self.register_buffer(str(at), tensor)

    def swap(self) -> None:
        for own, other in zip(self._own, self._others, strict=True):
            held = own.clone()
            own.copy_(other)
            other.copy_(held)

    def update(self, steps: int) -> None:
        """Take in the weights after this many steps. The decay starts low, so that the first weights are soon gone."""
        torch._foreach_lerp_(self._others, self._own, 1 - min(self._decay, (1 + steps) / (10 + steps)))
