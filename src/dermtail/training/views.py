"""A frozen member's augmented views: how many each image gets, and what they show about changes of camera."""

import numpy as np
import torch
from torch import Tensor

from dermtail.data.arrays import Ints
from dermtail.networks.spec import MOST_VIEWS

_DIRECTIONS = 256


def view_counts(targets: Ints, mean: float) -> Ints:
    """For each image, from 1 to ``MOST_VIEWS``: about as 1 / √(its class's size), and at most ``mean`` on average."""
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    counts = np.ones_like(sizes)
    while (counts < MOST_VIEWS).any():
        neediest = np.where(counts < MOST_VIEWS, (counts + 0.5) * np.sqrt(sizes), np.inf).argmin()
        if counts @ sizes + sizes[neediest] > mean * len(targets):
            break
        counts[neediest] += 1
    return counts[classes]


def damped_directions(changes: Tensor, strength: float) -> Tensor:
    """``[width, direction]`` such that ``x − x D Dᵀ`` whitens the ``[pair, width]`` changes between an image's views.

    A direction in which an image's standardised features have the variance v is scaled by 1 / √(1 + strength · v).
    """
    _, sizes, axes = torch.svd_lowrank(changes, min(_DIRECTIONS, *changes.shape))
    variances = sizes.square() / (2 * len(changes))  # A difference of two views has twice the variance of one.
    damped: Tensor = axes * (1 - (1 + strength * variances).rsqrt()).sqrt()
    return damped
