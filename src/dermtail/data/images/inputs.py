"""The images that a user hands over for prediction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from dermtail.data.images.files import find_images, name_images
from dermtail.data.names import IMAGE_SUFFIXES
from dermtail.errors import DermtailError
from dermtail.files import StrPath
from dermtail.notes import Notes

IMAGE = "image"
"""The name of the input of a case that is one image."""

Inputs = StrPath | Image.Image | Iterable[StrPath | Image.Image]
ImageInput = Path | bytes | Image.Image


@dataclass(frozen=True)
class Case:
    """What one row of predictions is made from: its inputs, under their names."""

    id: str
    inputs: Mapping[str, ImageInput]


def as_list(inputs: Inputs) -> list[StrPath | Image.Image]:
    return [inputs] if isinstance(inputs, str | Path | Image.Image) else list(inputs)


def gather(inputs: Iterable[object], notes: Notes) -> list[Case]:
    """A case for each image, in the order given. An image in memory is named by its position."""
    sources: list[ImageInput] = []
    for each in inputs:
        if isinstance(each, Image.Image):
            sources.append(each)
        elif not isinstance(each, str | Path):
            raise DermtailError(f"Cannot predict on a {type(each).__name__}. Give paths or PIL images.")
        elif Path(each).is_file() or (Path(each).suffix.lower() in IMAGE_SUFFIXES and not Path(each).is_dir()):
            sources.append(Path(each))
        else:
            sources += find_images(Path(each), notes)
    if not sources:
        raise DermtailError("No images were given. Give a file or a folder.")
    files = {source.absolute(): source for source in sources if isinstance(source, Path)}
    names = dict(zip(files, name_images(list(files)), strict=True))
    images = {
        names[source.absolute()] if isinstance(source, Path) else f"(image {at})": source
        for at, source in enumerate(sources)
    }
    return [Case(name, {IMAGE: image}) for name, image in images.items()]
