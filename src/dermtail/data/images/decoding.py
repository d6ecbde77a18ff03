"""Decoding an image to upright 8-bit RGB."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from dermtail.data.images.arrays import image_of
from dermtail.errors import DermtailError, listing

ImageInput: TypeAlias = Path | bytes | Image.Image | NDArray[Any]

MOST_PIXELS = 100_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")
_TOO_LARGE = f"more than the limit of {MOST_PIXELS // 10**6} megapixels"

register_heif_opener()


class UnreadableError(DermtailError):
    """An image that can't be used, and why."""

    def __init__(self, image: object, cause: object) -> None:
        super().__init__(f"{image} ({cause})")
        self.cause = str(cause)


def decoding_pool() -> ThreadPoolExecutor:
    """Threads suffice, because Pillow decodes and resizes without the interpreter's lock."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


def load_image(source: ImageInput, side: int | None = None) -> Image.Image:
    """Decode the whole image, so that a truncated one fails here. A JPEG may come scaled down, to ``side`` or more."""
    name = source if isinstance(source, Path) else "an image in memory"
    try:
        if isinstance(source, Image.Image):
            return _as_rgb(source, None)
        if isinstance(source, np.ndarray):
            return _as_rgb(image_of(source), None)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            return _as_rgb(image, side)
    except UnidentifiedImageError as error:
        raise UnreadableError(name, "not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise UnreadableError(name, _TOO_LARGE) from error
    except Exception as error:  # The decoders report damaged data under many unrelated types.
        raise UnreadableError(name, getattr(error, "strerror", None) or str(error).strip()) from error


def unreadable(failures: Sequence[UnreadableError], remedy: str = "Replace them or leave them out.") -> DermtailError:
    """One error that names every file."""
    return DermtailError(f"Cannot read {len(failures):,} of the images: {listing(failures, len(failures))}. {remedy}")


def _as_rgb(image: Image.Image, side: int | None) -> Image.Image:
    """Apply the orientation tag, scale 16 bits to 8, and lay any transparency on white."""
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(_TOO_LARGE)
    if side and image.format == "JPEG":
        image.draft(None, (side, side))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile", b""))[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
