"""The picture in a DICOM file. What is not one still picture raises ``ValueError``."""

from importlib.util import find_spec
from typing import BinaryIO

import numpy as np
from PIL import Image


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM"


def read_dicom(stream: BinaryIO, most_pixels: int) -> Image.Image:
    """Its stored range becomes 8 bits, with no window. None of its other fields is kept, but its colour profile."""
    if find_spec("pydicom") is None:
        raise ValueError('DICOM needs pydicom; in dermtail\'s folder, run: pip install ".[dicom]"')
    import pydicom
    from pydicom.pixels.processing import apply_color_lut

    file = pydicom.dcmread(stream)
    if "PixelData" not in file:
        raise ValueError("a DICOM file that holds no picture")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"a DICOM file of {file.NumberOfFrames} frames; export the one that is meant")
    if file.Rows * file.Columns > most_pixels:
        raise Image.DecompressionBombError
    if file.PixelRepresentation:
        raise ValueError("a DICOM file of signed values, which are no photograph's")
    try:
        pixels, most = file.pixel_array, 2**file.BitsStored - 1
    except RuntimeError as error:  # No plug-in could decode it.
        raise ValueError(
            f"a DICOM file in '{file.file_meta.TransferSyntaxUID.name}', which is damaged or needs another decoder; "
            "export it uncompressed, or run: pip install pylibjpeg pylibjpeg-libjpeg"
        ) from error
    if file.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, file)
        most = np.iinfo(pixels.dtype).max
    if most != 255:
        pixels = np.rint(pixels * (255 / most))
    pixels = pixels.astype(np.uint8)
    image = Image.fromarray(255 - pixels if file.PhotometricInterpretation == "MONOCHROME1" else pixels)
    image.info["icc_profile"] = file.get("ICCProfile")
    return image
