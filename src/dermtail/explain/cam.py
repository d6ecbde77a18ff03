"""Class activation maps: where in an image a network finds a class."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.errors import DermtailError
from dermtail.networks.backbone import Backbone, Readout
from dermtail.networks.runtime import Runtime


def class_maps(backbone: Backbone, head: nn.Module, pixels: Tensor, classes: Tensor, runtime: Runtime) -> Tensor:
    """``[image, side, side]`` from 0 to 1, on the finest grid of the blocks that the head reads.

    Each channel is weighed by the gradient of the class's logit, summed over the places. For a linear head on a mean
    that is the class's own weight, as in plain CAM. Both modules must be in evaluation mode.
    """
    if not backbone.has_grid:
        raise DermtailError(
            f"{backbone.spec.name} gives one vector an image, so it has no maps. Choose another method."
        )
    with torch.no_grad(), runtime.autocast():
        found, readout = backbone.states(backbone.normalised(pixels))
    total = _maps(found, lambda states: head(readout(states)).gather(1, classes[:, None]), _activation)
    total = total - total.amin((1, 2), keepdim=True)
    return total / total.amax((1, 2), keepdim=True).clamp(min=1e-12)


def _activation(state: Tensor, gradient: Tensor, places: int) -> Tensor:
    return state[:, -places:] * gradient.sum(dim=1, keepdim=True)


def _evidence(state: Tensor, gradient: Tensor, places: int) -> Tensor:
    """To first order, what the score would lose if a place were like the image's median place.

    A class token counts as the mean of the places.
    """
    grid, shared = state[:, -places:], gradient[:, :-places].sum(dim=1, keepdim=True) / places
    return (grid - grid.median(dim=1, keepdim=True).values) * (gradient[:, -places:] + shared)


def _maps(
    found: Sequence[Tensor], score: Callable[[list[Tensor]], Tensor], weigh: Callable[[Tensor, Tensor, int], Tensor]
) -> Tensor:
    """``[image, side, side]``: the sum over blocks and channels of what ``weigh`` makes of the ``score``'s gradient."""
    states = [state.detach().float().requires_grad_() for state in found]
    with torch.enable_grad():
        gradients = torch.autograd.grad(score(states).sum(), states)
    maps = []
    for state, gradient in zip(states, gradients, strict=True):
        tokens = state.detach().flatten(1, -2)
        side = math.isqrt(tokens.shape[1])  # Any class or register tokens come first.
        maps.append(weigh(tokens, gradient.flatten(1, -2), side**2).sum(dim=2).reshape(-1, 1, side, side))
    finest = max(each.shape[2] for each in maps)
    return torch.cat([functional.interpolate(each, finest, mode="bilinear") for each in maps], dim=1).sum(dim=1)


class Trace:
    """A backbone's pass over ``[image, size, size, 3]`` bytes, kept so that maps need no second one."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, pixels: Tensor, runtime: Runtime) -> None:
        self._batch = runtime.inference_batch
        with runtime.configured(), runtime.autocast():
            batches = pixels.permute(0, 3, 1, 2).split(self._batch)
            self._passes = [
                backbone.states(backbone.normalised(each.contiguous(memory_format=runtime.layout))) for each in batches
            ]
            self.features = torch.cat([readout(states).float() for states, readout in self._passes])
            found = [lesion for states, _ in self._passes if (lesion := backbone.lesion(states)) is not None]
            self.lesion = torch.cat(found).cpu().numpy() if found else None

    def maps(self, heads: Sequence[tuple[nn.Module, float]], wanted: Tensor) -> Tensor:
        """Where the weighted heads find more of the ``wanted`` ``[image, class]`` mix than of the average class."""
        features = self.features.clone().requires_grad_()
        with torch.enable_grad():
            logits = torch.stack([weight * head(features) for head, weight in heads]).sum(dim=0)
            (pulls,) = torch.autograd.grad((logits * (wanted - 1 / wanted.shape[1])).sum(), features)

        def along(readout: Readout, pull: Tensor, states: list[Tensor]) -> Tensor:
            return readout(states) * pull

        pairs = zip(self._passes, pulls.split(self._batch), strict=True)
        return torch.cat([_maps(states, partial(along, readout, pull), _evidence) for (states, readout), pull in pairs])
