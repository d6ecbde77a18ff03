"""Photographs for a page."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from dermtail.data.images.decoding import ImageInput, UnreadableError, load_image
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.data.labels.labels import Labels
from dermtail.report.canvas import data_address

_SIDE = 320
_EXAMPLES, _WAYS = 6, 3


@dataclass(frozen=True)
class Strip:
    """A row of pictures, each with its class; as they are, or after a ``preprocessing``."""

    preprocessing: Preprocessing | None
    pictures: list[tuple[str, str]]


def photo(file: ImageInput | None) -> str | None:
    """A small copy as a ``data:`` address; ``None`` for a file that is missing or unreadable."""
    try:
        return None if file is None else address(load_image(file, _SIDE))
    except UnreadableError:
        return None


def network_inputs(labels: Labels, files: Mapping[str, ImageInput], ways: Sequence[Preprocessing]) -> list[Strip]:
    """The first image of each of the first classes: as it is, and then as the networks get it."""
    rows = np.unique(labels.targets, return_index=True)[1][:_EXAMPLES]
    pictures: list[list[tuple[str, str]]] = [[] for _ in range(1 + len(ways[:_WAYS]))]
    for row in rows:
        name, image = labels.classes[labels.targets[row]], load_image(files[labels.ids[row]])
        for strip, shown in zip(pictures, [image, *(Image.fromarray(way(image)) for way in ways[:_WAYS])], strict=True):
            strip.append((name, address(shown)))
    return [Strip(way, strip) for way, strip in zip([None, *ways], pictures, strict=False)]


def address(image: Image.Image, side: int = _SIDE) -> str:
    image = image.copy()
    image.thumbnail((side, side))
    image.info.clear()  # A photograph's comments and tags don't belong in a page that will be passed around.
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=85)
    return data_address("image/jpeg", stream.getvalue())
