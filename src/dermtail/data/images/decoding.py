"""Decoding an image to upright 8-bit sRGB."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from dermtail import notes
from dermtail.data.images.arrays import image_of
from dermtail.data.images.colour import declared_codes, in_srgb
from dermtail.data.images.dicom import is_dicom, read_dicom
from dermtail.data.images.packed import PackedImage
from dermtail.errors import DermtailError, listing

ImageInput: TypeAlias = Path | PackedImage | bytes | Image.Image | NDArray[Any]

MOST_PIXELS = 100_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF")
_HEADER_BYTES = 2**16
_UNKNOWN = "not an image in a known format: JPEG, PNG, TIFF, WebP, BMP, HEIC, AVIF or DICOM"
_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"II*\0", b"MM\0*", b"RIFF")
_TOO_LARGE = f"more than the limit of {MOST_PIXELS // 10**6} megapixels; make a smaller copy"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

register_heif_opener()


class UnreadableError(DermtailError):
    """An image that can't be used, and why."""

    def __init__(self, image: object, cause: object) -> None:
        super().__init__(f"{image} ({cause})")
        self.cause = str(cause)


def decoding_pool() -> ThreadPoolExecutor:
    """Threads suffice, because Pillow decodes and resizes without the interpreter's lock."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16), initializer=notes.thread_initializer())


def load_image(source: ImageInput, side: int | None = None) -> Image.Image:
    """Decode the whole image, so that a truncated one fails here. A JPEG may come scaled down, to ``side`` or more."""
    name = name_of(source)
    try:
        if isinstance(source, Image.Image):
            return _as_rgb(source, None)
        if isinstance(source, np.ndarray):
            return _as_rgb(image_of(source), None)
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
            return _decoded(stream, side)
    except Image.DecompressionBombError as error:
        raise UnreadableError(name, _TOO_LARGE) from error
    except Exception as error:  # The decoders report damaged data under many unrelated types.
        raise UnreadableError(name, getattr(error, "strerror", None) or str(error).strip()) from error


def name_of(source: ImageInput) -> object:
    return source if isinstance(source, Path | PackedImage) else "an image in memory"


def portable(source: ImageInput) -> ImageInput:
    """The same image, for a machine that does not see this one's files."""
    if not isinstance(source, Path | PackedImage):
        return load_image(source) if isinstance(source, Image.Image) else source
    try:
        with source.open("rb") as stream:
            return stream.read()
    except OSError as error:
        raise UnreadableError(source, error.strerror) from error


def unreadable(failures: Sequence[UnreadableError], remedy: str = "Replace them or leave them out.") -> DermtailError:
    """One error that names every file."""
    return DermtailError(f"Cannot read {len(failures):,} of the images: {listing(failures, len(failures))}. {remedy}")


def _decoded(stream: BinaryIO, side: int | None) -> Image.Image:
    header = stream.read(_HEADER_BYTES)
    stream.seek(0)
    if not header:
        raise ValueError("the file is empty; copy it again")
    if is_dicom(header):
        return _as_rgb(read_dicom(stream, MOST_PIXELS), None)
    try:
        with Image.open(stream, formats=_FORMATS) as image:
            return _as_rgb(image, side, header)
    except UnidentifiedImageError as error:
        is_cut = header.startswith(_SIGNATURES) or header[4:12] in (b"ftypheic", b"ftypavif")
        raise ValueError("the file is cut short or damaged; copy it again" if is_cut else _UNKNOWN) from error
    except (OSError, EOFError, SyntaxError) as error:
        raise ValueError(f"the file is cut short or damaged: {str(error).strip()}; copy it again") from error


def _as_rgb(original: Image.Image, side: int | None, header: bytes = b"") -> Image.Image:
    """Apply the orientation tag, scale 16 bits to 8, convert to sRGB, and lay any transparency on white."""
    if original.width * original.height > MOST_PIXELS:
        raise ValueError(_TOO_LARGE)
    if side and original.format == "JPEG":
        original.draft(None, (side, side))
    if isinstance(original, TiffImagePlugin.TiffImageFile):
        _refuse_misread_tiff(original)
    original.load()  # A TIFF is turned upright as it loads, and loses its tag.
    # Pillow's exif_transpose also rewrites the other tags, and fails on any that has an odd type.
    turn = _UPRIGHT.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    image, alpha = original.copy() if turn is None else original.transpose(turn), None
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        alpha = image.convert("RGBA").getchannel("A")
    if image.mode == "LAB":
        image = image.convert("RGB")
    else:
        plain = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
        if image.mode != plain:
            image = (image.convert("RGBA") if alpha else image).convert(plain)
        image = in_srgb(image, original, declared_codes(original, header))
    if alpha:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.info = {}  # Or a second decoding would convert it again.
    return image


def _refuse_misread_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow gives wrong pixels for these two kinds, with no error."""
    tags, base = image.tag_v2, ExifTags.Base
    if max(tags.get(base.BitsPerSample, (1,))) <= 8:
        return
    if tags.get(base.PhotometricInterpretation) == 0:
        raise ValueError("a 16-bit TIFF in which 0 is white; export it as a PNG")
    if tags.get(base.PlanarConfiguration) == 2 and len(image.getbands()) > 1 and tags.get(base.Compression, 1) == 1:
        raise ValueError("an uncompressed 16-bit TIFF with a plane for each colour; export it as a PNG")
