"""What is done once to every image, in training and in prediction alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from dermtail.data.arrays import Pixels

Colour = Literal["gray-world", "none"]


@dataclass(frozen=True)
class Preprocessing:
    """The centre square, resized bicubically to ``size``, then colour-corrected."""

    size: int
    colour: Colour

    def __call__(self, image: Image.Image) -> Pixels:
        """``[size, size, 3]`` from an RGB image."""
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        square = image.crop((left, top, left + side, top + side))
        pixels = np.asarray(square.resize((self.size, self.size), Image.Resampling.BICUBIC))
        return gray_world(pixels) if self.colour == "gray-world" else pixels


def gray_world(pixels: Pixels) -> Pixels:
    """Divide channel k by ``√3 · e_k / ‖e‖``, where ``e`` is the mean colour, so that the mean becomes gray."""
    # The floor keeps an empty channel empty instead of dividing by zero.
    light = np.maximum(pixels.mean(axis=0).mean(axis=0), 1e-6)
    gain = (np.linalg.norm(light) / (np.sqrt(3) * light)).astype(np.float32)
    corrected: Pixels = np.rint(np.minimum(pixels * gain, 255)).astype(np.uint8)
    return corrected
