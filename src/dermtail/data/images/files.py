"""Finding image files, naming them, and hashing their bytes."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.data.images.decoding import ImageInput, UnreadableError, load_image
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


def content_hash(path: ImageInput) -> str:
    """The SHA-256 of a file's bytes, or of an array's shape and values."""
    if isinstance(path, Image.Image | np.ndarray):
        values = np.asarray(load_image(path) if isinstance(path, Image.Image) else path)
        return hashlib.sha256(f"{values.shape} {values.dtype}".encode() + values.tobytes()).hexdigest()
    if isinstance(path, bytes):
        return hashlib.sha256(path).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnreadableError(path, error.strerror) from error
