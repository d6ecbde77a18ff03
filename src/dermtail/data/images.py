"""Finding image files, and decoding each to upright 8-bit RGB."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from dermtail.data.names import IMAGE_SUFFIXES
from dermtail.errors import DermtailError, listing
from dermtail.files import is_litter
from dermtail.notes import Notes

MOST_PIXELS = 100_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "HEIF")
_TOO_LARGE = f"more than the limit of {MOST_PIXELS // 10**6} megapixels"

register_heif_opener()


class UnreadableError(DermtailError):
    """An image that can't be used, and why."""

    def __init__(self, image: object, cause: object) -> None:
        super().__init__(f"{image} ({cause})")
        self.cause = str(cause)


def find_images(folder: Path, notes: Notes) -> list[Path]:
    """Every image in a folder and the folders below it, sorted. Other files are counted."""
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise DermtailError(f"{folder} {cause}. Give the folder that holds the images.")
    images, others, visited = [], [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        others += [name for name in folders if is_litter(name)]
        folders[:] = sorted(name for name in folders if not is_litter(name) and (here / name).resolve() not in visited)
        for name in files:
            if name.lower().endswith(IMAGE_SUFFIXES) and not is_litter(name):
                images.append(here / name)
            else:
                others.append(name)
    if not images:
        raise DermtailError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}). Check the path.")
    if others:
        notes.remark(f"Passed over {len(others):,} hidden or non-image items: {listing(sorted(others), 3)}.")
    return sorted(images)


def name_images(paths: Sequence[Path]) -> list[str]:
    """An id for each file: its name, with the extension and the folders only as far as they tell it from the others."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    if twice := [path for path, count in Counter(whole).items() if count > 1]:
        raise DermtailError(f"{listing(twice)} is given twice. Leave one out.")
    stems = Counter(path.with_suffix("") for path in whole)
    parts = [(path if stems[path.with_suffix("")] > 1 else path.with_suffix("")).parts for path in whole]
    ids: dict[int, str] = {}
    depth = 0
    while len(ids) < len(parts):
        depth += 1
        tails = {at: key[-depth:] for at, key in enumerate(parts) if at not in ids}
        counts = Counter(tails.values())
        ids |= {at: "/".join(tail) for at, tail in tails.items() if counts[tail] == 1 or len(tail) < depth}
    return [ids[at] for at in range(len(parts))]


def content_hash(path: Path | bytes) -> str:
    """The SHA-256 of a file's bytes."""
    if isinstance(path, bytes):
        return hashlib.sha256(path).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnreadableError(path, error.strerror) from error


def decoding_pool() -> ThreadPoolExecutor:
    """Threads suffice, because Pillow decodes and resizes without the interpreter's lock."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


def load_image(source: Path | bytes | Image.Image, side: int | None = None) -> Image.Image:
    """Decode the whole image, so that a truncated one fails here. A JPEG may come scaled down, to ``side`` or more."""
    name = source if isinstance(source, Path) else "an image in memory"
    try:
        if isinstance(source, Image.Image):
            return _as_rgb(source, None)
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
