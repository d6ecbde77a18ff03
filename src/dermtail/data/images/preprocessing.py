"""What is done once to every image, in training and in prediction alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from dermtail.data.arrays import Pixels

Colour = Literal["gray-world", "shades-of-gray", "none"]
Framing = Literal["crop", "pad"]

POWERS = {"gray-world": 1, "shades-of-gray": 6}
"""The light's colour is taken to be this power mean of the pixels."""


@dataclass(frozen=True)
class Preprocessing:
    """The centre square, or the whole image on a black square, resized bicubically to ``size`` and colour-corrected."""

    size: int
    colour: Colour
    framing: Framing = "crop"

    def __call__(self, image: Image.Image) -> Pixels:
        """``[size, size, 3]`` from an RGB image."""
        # Black scales the light's colour and leaves its direction, so the padding doesn't change the correction.
        square = self.framed(image)
        return square if self.colour == "none" else gray_world(square, POWERS[self.colour])

    def framed(self, image: Image.Image) -> Pixels:
        """The square, in the image's own colours."""
        if self.framing == "crop":
            side = min(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
            image = image.crop((left, top, left + side, top + side))
        width, height = (max(1, round(self.size * side / max(image.size))) for side in image.size)
        square = Image.new("RGB", (self.size, self.size))
        corner = ((self.size - width) // 2, (self.size - height) // 2)
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC), corner)
        return np.asarray(square)


def gray_world(pixels: Pixels, power: int = 1) -> Pixels:
    """Divide channel k by ``√3 · e_k / ‖e‖``, where ``e`` is the light's colour, so that the light becomes gray."""
    raised = pixels if power == 1 else (np.arange(256.0) ** power)[pixels]
    # The floor keeps an empty channel empty instead of dividing by zero.
    light = np.maximum(raised.mean(axis=0).mean(axis=0) ** (1 / power), 1e-6)
    gain = (np.linalg.norm(light) / (np.sqrt(3) * light)).astype(np.float32)
    corrected: Pixels = np.rint(np.minimum(pixels * gain, 255)).astype(np.uint8)
    return corrected
