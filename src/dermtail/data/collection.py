"""What stands in for a folder of images: images in memory or in one file, or their embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from dermtail import notes
from dermtail.data.embeddings import Embeddings, finite, is_embeddings_file, read_embeddings
from dermtail.data.images.arrays import as_array, is_array
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import name_images
from dermtail.data.images.packed import is_packed, packed_images
from dermtail.data.labels.options import Reading
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import NamedFrame, TableInputs, TablePlace, as_table, as_tables, with_index
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath

OneImage: TypeAlias = StrPath | Image.Image | NDArray[Any]
ImageSet: TypeAlias = StrPath | Mapping[Any, OneImage] | Sequence[OneImage] | NDArray[Any] | pd.DataFrame | Embeddings
LabelInputs: TypeAlias = TableInputs | NDArray[Any]


@dataclass(frozen=True, eq=False)
class Collection:
    """``items`` go by their ids; an array of one dimension is an embedding. ``tables`` has any columns beside them."""

    name: str
    items: Mapping[str, ImageInput]
    tables: Sequence[TablePlace] = ()
    made_by: str = ""

    def __str__(self) -> str:
        return self.name


def as_content(given: object, name: str) -> ImageInput:
    """One image, or one embedding. ``name`` is for the message."""
    if isinstance(given, str | PathLike):
        return Path(given)
    if isinstance(given, Image.Image):
        return given
    if not is_array(given):
        raise DermtailError(f"{name} is a {type(given).__name__}. Give a path, a PIL image or an array.")
    array = as_array(given)
    return finite(array[None], [name], "The inputs")[0] if array.ndim == 1 else array


def of_embeddings(given: TablePlace | Embeddings, encodings: Encodings = UTF8) -> Collection:
    if isinstance(given, Embeddings):
        return Collection("The table of embeddings", dict(zip(given.ids, given.values, strict=True)), (), given.made_by)
    embeddings, others = read_embeddings(given, encodings)
    columns = [NamedFrame(given.name, others.cells.reset_index(drop=True))] if len(others.columns) > 1 else []
    return Collection(
        str(given), dict(zip(embeddings.ids, embeddings.values, strict=True)), columns, embeddings.made_by
    )


def of_packed(file: Path) -> Collection:
    return Collection(str(file), packed_images(file))


def unpacked(inputs: Sequence[Any]) -> list[object]:
    """The inputs, with each HDF5 file opened into its images."""
    return [of_packed(Path(each)) if is_packed(each) else each for each in inputs]


def of_mapping(images: Mapping[Any, object]) -> Collection:
    items = {str(name): as_content(each, f"The image '{name}'") for name, each in images.items()}
    return Collection("The dictionary of images", items)


def open_images(
    images: ImageSet, labels: LabelInputs, reading: Reading, unnamed: str = "row"
) -> tuple[Path | Collection, list[TablePlace]]:
    """The images and the label tables, in whichever form a program has them.

    Images that have no names go with the rows of one data frame of labels, in order. They take its ids or, if it has
    none, ``unnamed`` and their position.
    """
    tables = as_tables(pd.Series(as_array(labels), name="label") if is_array(labels) else labels, "labels")  # type: ignore[arg-type]
    if isinstance(images, str | PathLike) and not is_embeddings_file(Path(images)):
        return of_packed(Path(images)) if is_packed(images) else Path(images), tables
    if isinstance(images, str | PathLike | pd.DataFrame | Embeddings):
        place = images if isinstance(images, Embeddings) else as_table(images, "embeddings")
        collection = of_embeddings(place, reading.encodings)
        return collection, tables or list(collection.tables)
    if isinstance(images, Mapping):
        return of_mapping(images), tables
    contents = [as_content(each, f"Image {at}") for at, each in enumerate(images)]
    files = [each for each in contents if isinstance(each, Path)]
    frame = tables[0] if len(tables) == 1 and isinstance(tables[0], NamedFrame) else None
    key = frame and Table(frame, with_index(frame)).id_column(reading.id_column)
    if files and len(files) == len(contents) and (frame is None or key):
        return Collection("The list of images", dict(zip(name_images(files), files, strict=True))), tables
    if frame is None or len(frame.frame) != len(contents):
        raise DermtailError(
            f"The {len(contents):,} images have no names, so they need one data frame of labels with as many rows, in "
            "the same order. Or give a dictionary from their ids to the images."
        )
    notes.remark("The images have no names, so each takes the row of the labels that has its position.")
    if not key:
        key = reading.id_column or "image"
        frame = NamedFrame(
            frame.name, frame.frame.assign(**{key: [f"({unnamed} {at})" for at in range(len(contents))]})
        )
    ids = reading.tables([frame])[0].filled(key)
    if len(set(ids)) < len(contents):
        twice = pd.Series(ids)[pd.Series(ids).duplicated()]
        raise DermtailError(f"Each image needs its own row and id in {frame}. Check {listing(twice) or 'empty rows'}.")
    return Collection("The list of images", dict(zip(ids, contents, strict=True))), [frame]
