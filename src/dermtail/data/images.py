"""Finding image files, and decoding each to upright 8-bit RGB."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dermtail.data.names import IMAGE_SUFFIXES
from dermtail.errors import DermtailError, listing
from dermtail.files import is_litter
from dermtail.notes import Notes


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
    """An id for each file: its name without the extension, with as many folders as tell it from the others."""
    parts = [Path(os.path.abspath(path)).with_suffix("").parts for path in paths]  # noqa: PTH100 (keeps links' names)
    if twice := [key for key, count in Counter(parts).items() if count > 1]:
        same = [path for path, key in zip(paths, parts, strict=True) if key == twice[0]]
        raise DermtailError(f"{listing(same)} would have the same id. Rename or leave out all but one.")
    ids: dict[int, str] = {}
    depth = 0
    while len(ids) < len(parts):
        depth += 1
        tails = {at: key[-depth:] for at, key in enumerate(parts) if at not in ids}
        counts = Counter(tails.values())
        ids |= {at: "/".join(tail) for at, tail in tails.items() if counts[tail] == 1}
    return [ids[at] for at in range(len(parts))]


def content_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise DermtailError(f"Cannot read {path}: {error.strerror}. Restore the file or leave it out.") from error


def decoding_pool() -> ThreadPoolExecutor:
    """Threads suffice, because Pillow decodes and resizes without the interpreter's lock."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


def load_image(path: Path) -> Image.Image:
    """Decode the whole file, so that a truncated one fails here."""
    try:
        with Image.open(path) as image:
            return as_rgb(image)
    except UnidentifiedImageError as error:
        raise DermtailError(f"{path} (not an image)") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DermtailError(f"{path} ({error})") from error


def as_rgb(image: Image.Image) -> Image.Image:
    """Apply the orientation tag, scale 16 bits to 8, and lay any transparency on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def unreadable(failures: Sequence[DermtailError]) -> DermtailError:
    """One error for all the files that ``load_image`` refused."""
    return DermtailError(
        f"Cannot read {len(failures):,} of the images: {listing(failures, 20)}. Replace them or leave them out."
    )
