"""Images that are given as arrays."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

_CHANNELS = (1, 3, 4)


def is_array(given: object) -> bool:
    """NumPy's, or another library's tensor."""
    return hasattr(given, "__array__") and not isinstance(given, pd.DataFrame | pd.Series | pd.Index | np.generic)


def as_array(given: Any) -> NDArray[Any]:
    return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)


def image_of(array: NDArray[Any]) -> Image.Image:
    """From ``[row, column]``, with any channels last or first. It raises ``ValueError`` for what is no picture."""
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = array.transpose(1, 2, 0)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise ValueError(f"an array of the shape {array.shape}, where an image has (rows, columns, 3)")
    pixels = _as_bytes(array)
    return Image.fromarray(pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels)


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "iuf":
        raise ValueError(f"an array of {array.dtype}, where an image has numbers")
    low, high = array.min(), array.max()
    if array.dtype == np.uint16 and high > 255:
        return np.rint(array / 257).astype(np.uint8)
    if array.dtype.kind == "f" and low >= 0 and high <= 1:
        return np.rint(array * 255.0).astype(np.uint8)
    if low >= 0 and high <= 255 and (array == np.rint(array)).all():
        return array.astype(np.uint8)
    raise ValueError(
        f"values from {low:.3g} to {high:.3g}; give whole numbers from 0 to 255 or floats from 0 to 1, not standardised"
    )
