"""Local matching: whether two photographs show the same spots and lines, however they are turned and zoomed."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from dermtail.data.arrays import Floats, Pixels
from dermtail.data.cache import CachedRows, Store, cached
from dermtail.data.images.decoding import ImageInput
from dermtail.progress import Progress

_SIDE, _POINTS = 160, 400
# Skin is smooth, so SIFT gets a tenth of its usual threshold on contrast, and less blur.
_CONTRAST, _BLUR = 0.004, 1.3
_RATIO = 0.9
_TOLERANCE = 5.0


@dataclass(frozen=True)
class Keypoints:
    """Strongest first. As complex numbers: each point's ``places``, and its size and direction in ``frames``."""

    places: Floats
    frames: Floats
    descriptors: Floats

    @staticmethod
    def unpack(packed: Pixels) -> "Keypoints":
        packed = packed[packed[:, 8:].any(axis=1)]
        x, y, size, angle = packed[:, :8].copy().view(np.float16).astype(np.float32).T
        counts = packed[:, 8:].astype(np.float32)
        roots = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
        return Keypoints(x + 1j * y, size * np.exp(1j * np.radians(angle)), roots)

    def mirrored(self) -> "Keypoints":
        """The keypoints of the image upside down. A descriptor is 4 × 4 cells of 8 directions."""
        cells = self.descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)]
        return Keypoints(self.places.conj(), self.frames.conj(), cells.reshape(-1, 128))


def cached_keypoints(paths: Sequence[ImageInput], hashes: Sequence[str], progress: Progress) -> CachedRows:
    """Each image's keypoints, packed for ``Keypoints.unpack``."""
    settings = {"side": _SIDE, "points": _POINTS, "contrast": _CONTRAST, "blur": _BLUR}
    return cached(Store("keypoints", settings), paths, hashes, find_keypoints, "Finding keypoints", progress)


def find_keypoints(image: Image.Image) -> Pixels:
    """``[point, byte]``: four half-precision numbers and a SIFT descriptor; zeros where there are fewer points."""
    scale = min(_SIDE / min(image.size), 2 * _SIDE / max(image.size))
    width, height = (max(16, round(scale * side)) for side in image.size)
    gray = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BICUBIC))
    points, descriptors = cv2.SIFT.create(_POINTS, 3, _CONTRAST, 10, _BLUR).detectAndCompute(gray, None)
    packed = np.zeros((_POINTS, 8 + 128), np.uint8)
    if points:
        order = np.argsort([-point.response for point in points], kind="stable")[:_POINTS]
        geometry = np.array([(*point.pt, point.size, point.angle) for point in points], np.float16)
        packed[: len(order)] = np.hstack([geometry.view(np.uint8), descriptors.astype(np.uint8)])[order]
    return packed


def count_matches(a: Keypoints, b: Keypoints) -> int:
    """How many places look alike in both, and are carried onto each other by one turn, zoom and shift."""
    if min(len(a.places), len(b.places)) < 3:
        return 0
    likeness = a.descriptors @ b.descriptors.T
    rows, partners = np.arange(len(likeness)), likeness.argmax(axis=1)
    best = likeness[rows, partners]
    mutual = best >= likeness.max(axis=0)[partners]
    likeness[rows, partners] = 0
    rows = rows[mutual & (1 - best < _RATIO**2 * (1 - likeness.max(axis=1)))]
    if len(rows) < 3:
        return 0
    # Each match proposes a whole transformation. The one with the most support picks the matches that are fitted.
    start, end, turns = a.places[rows], b.places[partners[rows]], b.frames[partners[rows]] / a.frames[rows]
    spans = end - end[:, None]
    errors = abs(turns[:, None] * (start - start[:, None]) - spans)
    agree = (errors < 4 + 0.2 * abs(spans)) & (abs(turns / turns[:, None] - 1) < 0.45)
    chosen = agree[agree.sum(axis=1).argmax()]
    if chosen.sum() < 3:
        return 0
    source, target = (np.stack([each[chosen].real, each[chosen].imag], axis=1) for each in (start, end))
    _, fits = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=_TOLERANCE, maxIters=100)
    return len(np.unique(start[chosen][fits.ravel() > 0]))
