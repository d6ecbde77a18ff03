"""From whatever colour space a picture declares to sRGB. What can't be converted raises ``ValueError``."""

import io
import re
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

from dermtail import notes
from dermtail.data.arrays import Floats

Primaries = tuple[float, ...]
"""The x and y of red, green and blue. White is D65."""

_SRGB = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_ADOBE_RGB = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
_SMPTE = (0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
_WHITE = np.array([0.3127, 0.3290, 0.3583]) / 0.3290

# The code points of ITU-T H.273, by which HEIC, AVIF and PNG can name a colour space. 2 means unspecified.
_PRIMARIES = {1: _SRGB, 2: _SRGB, 5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06), 6: _SMPTE, 7: _SMPTE}
_PRIMARIES |= {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)}
_GAMMAS = {1: None, 2: None, 6: None, 13: None, 14: None, 15: None, 4: 2.2, 5: 2.8, 8: 1.0}
_HDR_TRANSFERS = (16, 18)
_CODES_IN_HEADERS = {"AVIF": rb"colrnclx\0(.)\0(.)", "PNG": rb"\0\0\0\x04cICP(.)(.)"}
_CODES_IN_PROFILE = rb"cicp\0\0\0\0(.)(.)"


def declared_codes(image: Image.Image, header: bytes) -> tuple[int, int] | None:
    """The primaries and the transfer function. Pillow does not tell them, so they are read from the ``header``."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    pattern = _CODES_IN_HEADERS.get(image.format or "")
    found = re.search(pattern, header.partition(b"IDAT")[0], re.DOTALL) if pattern else None
    return (found[1][0], found[2][0]) if found else None


def in_srgb(image: Image.Image, original: Image.Image, codes: tuple[int, int] | None) -> Image.Image:
    """``image`` is L, RGB or CMYK, and has the pixels of the ``original``, which says what they mean."""
    profile = original.info.get("icc_profile") or b""
    in_profile = re.search(_CODES_IN_PROFILE, profile, re.DOTALL)
    if (codes and codes[1] in _HDR_TRANSFERS) or (in_profile and in_profile[2][0] in _HDR_TRANSFERS):
        raise ValueError("an HDR image, whose brightness has no one rendering; export it as an ordinary sRGB JPEG")
    if profile:
        return _by_profile(image, profile)
    image = image if image.mode == "RGB" else image.convert("RGB")
    if codes:
        if codes[0] not in _PRIMARIES or codes[1] not in _GAMMAS:
            raise ValueError(f"a colour space that is not known (CICP {codes[0]}/{codes[1]}); export it in sRGB")
        return _converted(image, _PRIMARIES[codes[0]], _GAMMAS[codes[1]])
    if original.format == "PNG" and "srgb" not in original.info:
        gamma = 1 / (original.info.get("gamma") or 1 / 2.2)
        primaries = original.info.get("chromaticity", (0, 0, *_SRGB))[2:]
        return _converted(image, primaries, None if abs(gamma - 2.2) < 0.1 else gamma)
    return _converted(image, _ADOBE_RGB, 2.2) if _is_cameras_adobe_rgb(original) else image


def _by_profile(image: Image.Image, profile: bytes) -> Image.Image:
    mode, transform = _transform(profile)
    if mode != image.mode and (mode, image.mode) != ("RGB", "L"):
        notes.warn(
            f"Some {image.mode} images carry a colour profile for {mode} pixels. As in viewers, it is ignored.",
            public=True,
        )
        return image.convert("RGB")
    if transform is None:
        return image if image.mode == "RGB" else image.convert("RGB")
    return transform.apply(image if image.mode == mode else image.convert(mode))


@lru_cache(32)
def _transform(profile: bytes) -> tuple[str, ImageCms.ImageCmsTransform | None]:
    """The pixels that a profile is for, and its way to sRGB; none for sRGB itself, which rounding would only blur."""
    try:
        mode = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}[profile[16:20]]
        # A transform's cache of one pixel can't be shared among threads.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (KeyError, ImageCms.PyCMSError) as error:
        raise ValueError("its colour profile is damaged or unknown; export it again in sRGB") from error
    if mode != "RGB":
        return mode, transform
    colours = (51 * np.indices((6, 6, 6)).reshape(3, 1, -1).T).astype(np.uint8)
    moved = abs(np.asarray(transform.apply(Image.fromarray(colours)), int) - colours)
    return mode, transform if moved.mean() > 0.5 else None


def _is_cameras_adobe_rgb(image: Image.Image) -> bool:
    """A camera embeds no profile, and says so in its Exif."""
    exif = image.getexif()
    if ExifTags.IFD.Interop not in exif.get_ifd(ExifTags.IFD.Exif):
        return False
    return bool(exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03")


def _converted(image: Image.Image, primaries: Primaries, gamma: float | None) -> Image.Image:
    """With no ``gamma``, the values follow sRGB's own curve. Colours beyond sRGB are clipped."""
    if gamma is None and np.allclose(primaries, _SRGB, atol=0.005):
        return image
    levels = np.arange(256) / 255
    light = levels**gamma if gamma else np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    matrix = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(primaries)).T.astype(np.float32)
    linear = (light.astype(np.float32)[np.asarray(image)] @ matrix).clip(0, 1)
    coded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.rint(255 * coded).astype(np.uint8))


def _to_xyz(primaries: Primaries) -> Floats:
    x, y = np.reshape(primaries, (3, 2)).T
    unscaled = np.stack([x, y, 1 - x - y])
    return np.asarray(unscaled * np.linalg.solve(unscaled, _WHITE))
