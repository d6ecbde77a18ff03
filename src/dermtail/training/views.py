"""How many augmented views each image of a frozen member gets."""

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.networks.spec import MOST_VIEWS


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
