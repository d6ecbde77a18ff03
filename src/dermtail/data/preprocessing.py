"""What is done once to every image, in training and in prediction alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from dermtail.data.arrays import Pixels

Colour = Literal["gray-world", "none"]
Framing = Literal["crop", "pad"]


@dataclass(frozen=True)
class Preprocessing:
    """The centre square, or the whole image on a black square, resized bicubically to ``size`` and colour-corrected."""

    size: int
    colour: Colour
    framing: Framing = "crop"

    def __call__(self, image: Image.Image) -> Pixels:
        """``[size, size, 3]`` from an RGB image."""
        if self.framing == "crop":
            side = min(image.size)
            left, top = (image.width - side) // 2, (image.height - side) // 2
            image = image.crop((left, top, left + side, top + side))
        width, height = (max(1, round(self.size * side / max(image.size))) for side in image.size)
        square = Image.new("RGB", (self.size, self.size))
        corner = ((self.size - width) // 2, (self.size - height) // 2)
        square.paste(image.resize((width, height), Image.Resampling.BICUBIC), corner)
        # Black scales the mean colour and leaves its direction, so the padding doesn't change the correction.
        return gray_world(np.asarray(square)) if self.colour == "gray-world" else np.asarray(square)


def gray_world(pixels: Pixels) -> Pixels:
    """Divide channel k by ``√3 · e_k / ‖e‖``, where ``e`` is the mean colour, so that the mean becomes gray."""
    # The floor keeps an empty channel empty instead of dividing by zero.
    light = np.maximum(pixels.mean(axis=0).mean(axis=0), 1e-6)
    gain = (np.linalg.norm(light) / (np.sqrt(3) * light)).astype(np.float32)
    corrected: Pixels = np.rint(np.minimum(pixels * gain, 255)).astype(np.uint8)
    return corrected
