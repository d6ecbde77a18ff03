"""Telling the segmentation masks that data sets keep among their photographs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.data.images.decoding import UnreadableError, decoding_pool, load_image

_WORDS = re.compile(r"mask|segment|(?<![a-z])(seg|gt)(?![a-z])|ground.?truth|annotation|contour", re.IGNORECASE)
_SIDE, _MOST_COLOURS = 128, 8


def find_masks(files: Sequence[Path], folder: Path) -> list[Path]:
    """The files that look like a mask, among those that are named as one or after another image."""
    suffixes: dict[str, set[str]] = defaultdict(set)
    for file in files:
        suffixes[file.stem].add(file.suffix.lower())

    def is_named_so(file: Path) -> bool:
        starts = (file.stem[: mark.start()] for mark in re.finditer(r"[\W_]|(?<=\d)\D", file.stem))
        is_after_another = len(suffixes[file.stem]) > 1 or any(start in suffixes for start in starts)
        return is_after_another or bool(_WORDS.search(file.relative_to(folder).as_posix()))

    named = list(filter(is_named_so, files))
    with decoding_pool() as pool:
        return [file for file, is_mask in zip(named, pool.map(_is_mask, named), strict=True) if is_mask]


def _is_mask(file: Path) -> bool:
    """Black and a few flat colours; or black and white but for JPEG's ringing. ISIC's superpixels have many colours."""
    if file.name.lower().endswith("_superpixels.png"):
        return True
    try:
        image = load_image(file, 2 * _SIDE).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
    except UnreadableError:
        return False
    pixels = np.asarray(image)
    black, white = (pixels < 24).all(axis=2).mean(), (pixels > 231).all(axis=2).mean()
    return bool(black > 0 and (image.getcolors(_MOST_COLOURS) or (white > 0 and black + white > 0.95)))
