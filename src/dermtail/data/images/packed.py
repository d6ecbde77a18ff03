"""Image files packed into one HDF5 file, as ISIC 2024 has them: an entry for each id, which holds the file's bytes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dermtail.errors import DermtailError, first_line, require_extra

_FORM = "one entry for each image, named by its id, with the bytes of its JPEG or PNG file"


@dataclass(frozen=True, slots=True)
class PackedImage:
    """It is opened as a path is."""

    file: Path
    key: str

    def __str__(self) -> str:
        return f"{self.key} in {self.file}"

    def open(self, mode: str) -> io.BytesIO:
        try:
            with _opened(self.file) as entries:
                entry = entries[self.key]
                content = np.asarray(entry[()]).tobytes() if _holds_bytes(entry) else None
        except (OSError, KeyError, RuntimeError) as error:
            raise OSError(0, f"its entry is damaged: {first_line(error)}") from error
        if content is None:
            raise OSError(0, "its entry does not hold the bytes of a file")
        return io.BytesIO(content)


def is_packed(given: object) -> bool:
    return (
        isinstance(given, str | PathLike)
        and Path(given).suffix.lower() in (".hdf5", ".h5")
        and not Path(given).is_dir()
    )


def packed_images(file: Path) -> dict[str, PackedImage]:
    """By their ids. No image is read yet."""
    require_extra("hdf5", "h5py")
    if not file.exists():
        raise DermtailError(f"{file} does not exist. Check the path.")
    try:
        with _opened(file) as entries:
            keys = sorted(entries)
            if not any(_holds_bytes(entries.get(key)) for key in keys):
                raise DermtailError(f"{file} holds no image files. It needs {_FORM}.")
    except (OSError, RuntimeError) as error:
        raise DermtailError(
            f"{file} is cut short, damaged or no HDF5 file: {first_line(error)} Copy it again."
        ) from error
    return {key: PackedImage(file, key) for key in keys}


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import h5py

    with h5py.File(file, "r") as entries:
        yield entries


def _holds_bytes(entry: Any) -> bool:
    """As one string or opaque value, or as a row of bytes. A group, a table or an array of pixels does not."""
    if not hasattr(entry, "dtype") or entry.shape is None:
        return False
    return (entry.ndim == 0 and entry.dtype.kind in "SVO") or (entry.ndim == 1 and entry.dtype == np.uint8)
