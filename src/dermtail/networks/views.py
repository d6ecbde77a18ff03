"""Test-time augmentation: the eight flips and quarter turns of a square."""

from torch import Tensor


def view(images: Tensor, number: int) -> Tensor:
    """View 0 is ``[batch, 3, size, size]`` itself, 1 to 3 are its quarter turns, and 4 to 7 those of its mirror."""
    return (images.flip(3) if number >= 4 else images).rot90(number % 4, (2, 3))
