"""Class activation maps: where in an image a network finds a class."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermtail.networks.backbone import Backbone
from dermtail.networks.runtime import Runtime


def class_maps(backbone: Backbone, head: nn.Module, pixels: Tensor, classes: Tensor, runtime: Runtime) -> Tensor:
    """``[image, side, side]`` from 0 to 1, on the finest grid of the blocks that the head reads.

    Each channel is weighed by the gradient of the class's logit, summed over the places. For a linear head on a mean
    that is the class's own weight, as in plain CAM. Both modules must be in evaluation mode.
    """
    with torch.no_grad(), runtime.autocast():
        found, pool = backbone.states(backbone.normalised(pixels))
    states = [state.float().requires_grad_() for state in found]
    with torch.enable_grad():
        gradients = torch.autograd.grad(head(pool(states)).gather(1, classes[:, None]).sum(), states)
    maps = []
    for state, gradient in zip(states, gradients, strict=True):
        scores = (state.detach().flatten(1, -2) * gradient.flatten(1, -2).sum(dim=1, keepdim=True)).sum(dim=2)
        side = math.isqrt(scores.shape[1])  # Any class or register tokens come first.
        maps.append(scores[:, -(side**2) :].reshape(-1, 1, side, side))
    finest = max(each.shape[2] for each in maps)
    total = torch.cat([functional.interpolate(each, finest, mode="bilinear") for each in maps], dim=1).sum(dim=1)
    total = total - total.amin((1, 2), keepdim=True)
    return total / total.amax((1, 2), keepdim=True).clamp(min=1e-12)
