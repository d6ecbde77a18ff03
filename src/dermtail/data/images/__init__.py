"""Finding, decoding, preprocessing and fingerprinting images."""

from dermtail.data.images.decoding import load_image

__all__ = ["load_image"]
