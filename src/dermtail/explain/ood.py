"""The out-of-distribution check: how far an image's features lie from those of the training images."""

import math

import torch
from torch import Tensor, nn

FALSE_ALARMS = 0.005
"""The share of held-out images that may lie beyond the limit."""

_AXES = 64


class OodDetector(nn.Module):
    """Maps ``[image, width]`` features to an out-of-distribution score, which is above 1 for an unfamiliar image.

    It is the Mahalanobis distance under a Gaussian with its own spread along each of the main ``axes``, and one common
    spread across them, divided by the ``limit``.
    """

    centre: Tensor
    scale: Tensor
    axes: Tensor
    along: Tensor
    across: Tensor
    limit: Tensor

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        for name in ("centre", "scale", "axes", "along", "across", "limit"):
            self.register_buffer(name, state[name])

    def forward(self, features: Tensor) -> Tensor:
        places, rest = self._parts(features)
        return (places.square().sum(1) + rest).sqrt() / self.limit

    def coordinates(self, features: Tensor) -> Tensor:
        """``[image, axis]``: the place along each main axis, and the log of the distance from them all."""
        places, rest = self._parts(features)
        return torch.cat([places, (rest[:, None] + 1).log()], dim=1)

    def log_density(self, features: Tensor) -> Tensor:
        """Up to a constant that depends on the width alone."""
        places, rest = self._parts(features)
        volume = (
            self.scale.log().sum() + self.along.log().sum() + (len(self.scale) - len(self.along)) * self.across.log()
        )
        return -(places.square().sum(1) + rest) / 2 - volume

    def changed(self, **state: Tensor) -> "OodDetector":
        return OodDetector(self.state_dict() | state)

    def _parts(self, features: Tensor) -> tuple[Tensor, Tensor]:
        standard = (features - self.centre) / self.scale
        places = standard @ self.axes
        return places / self.along, ((standard - places @ self.axes.T) / self.across).square().sum(1)


def fit_ood_detector(training: Tensor, held_out: Tensor, share: float = 0.5) -> OodDetector:
    """The training images' features give the Gaussian, and the held-out ones' the limit.

    At most this ``share`` of the width become main axes.
    """
    n, width = training.shape
    centre, deviation = training.mean(0), training.std(0, correction=0)
    scale = deviation.clamp(min=deviation.mean() / 100 + 1e-12)
    standard, k = (training - centre) / scale, max(1, min(_AXES, n // 4, int(share * width)))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        _, lengths, axes = torch.svd_lowrank(standard, k, niter=4)
    across = ((standard - standard @ axes @ axes.T).square().sum() / n / max(1, width - k)).sqrt().clamp(min=1e-3)
    along = (lengths / math.sqrt(n)).clamp(min=across)
    state = {"centre": centre, "scale": scale, "axes": axes, "along": along, "across": across, "limit": torch.ones(())}
    return OodDetector(state | {"limit": limit_of(OodDetector(state)(held_out))})


def limit_of(scores: Tensor) -> Tensor:
    """The held-out score that at most ``FALSE_ALARMS`` of new ones exceed; of few scores, the largest."""
    rank = min(math.ceil((len(scores) + 1) * (1 - FALSE_ALARMS)), len(scores))
    return scores.sort().values[rank - 1].clamp(min=1e-6)
