"""Heat maps, drawn over their images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from dermtail.data.arrays import Bools, Floats
from dermtail.data.images.preprocessing import Framing

SIDE = 448
OUTLINE = (86, 220, 255)

_BANNER = 28


@dataclass(frozen=True)
class HeatMap:
    """A ``picture`` of the image, and the ``[height, width]`` evidence on it: 0 to 1, or NaN where no network looks.

    ``lesion`` marks the pixels that a backbone takes for the lesion, if one pools by it.
    """

    picture: Image.Image
    evidence: Floats
    lesion: Bools | None = None

    def drawn(self, warning: str = "") -> Image.Image:
        """The evidence in colour, over the picture in gray. What no network looks at is darkened."""
        from matplotlib import colormaps  # A plain prediction does not wait for this import.

        heat = np.nan_to_num(self.evidence)
        gray = np.asarray(self.picture.convert("L")) * np.where(np.isnan(self.evidence), 0.3, 1).astype(np.float32)
        colours = Image.fromarray(colormaps["inferno"](0.25 + 0.7 * heat, bytes=True)[..., :3])
        opacity = Image.fromarray((175 * np.sqrt(heat)).astype(np.uint8))
        image = Image.composite(colours, Image.fromarray(gray.astype(np.uint8)).convert("RGB"), opacity)
        if self.lesion is not None:
            edge = Image.fromarray(self.lesion).convert("L").filter(ImageFilter.FIND_EDGES)
            image.paste(OUTLINE, mask=edge.filter(ImageFilter.MaxFilter(3)))
        if warning:
            draw = ImageDraw.Draw(image)
            draw.rectangle((0, 0, image.width, _BANNER), "#e69f00")
            draw.text((8, _BANNER / 2), f"Warning: {warning}", "black", anchor="lm", font_size=18)
        return image


def picture_of(image: Image.Image) -> Image.Image:
    """A copy whose longer side is ``SIDE``, without the photograph's comments and tags."""
    picture = image.resize([max(1, round(SIDE * side / max(image.size))) for side in image.size], reducing_gap=2)
    picture.info.clear()
    return picture


def lay_over(picture: Image.Image, grids: Sequence[tuple[Framing, Floats]]) -> HeatMap:
    """Add up the networks' square maps, each where its framing put it.

    The scale is that of the strongest evidence either way, so a map stays faint where the most speaks against.
    """
    total, seen = np.zeros(picture.size[::-1], np.float32), np.zeros(picture.size[::-1], bool)
    for framing, grid in grids:
        side = min(picture.size) if framing == "crop" else max(picture.size)
        square = Image.fromarray(grid.astype(np.float32)).resize((side, side), Image.Resampling.BILINEAR)
        left, top = ((side - own) // 2 for own in picture.size)
        box = (left, top, left + picture.width, top + picture.height)
        total += np.asarray(square.crop(box))
        seen |= np.asarray(Image.new("1", square.size, 1).crop(box))
    return HeatMap(picture, np.where(seen, total.clip(0) / max(abs(total).max(), 1e-12), np.nan))
