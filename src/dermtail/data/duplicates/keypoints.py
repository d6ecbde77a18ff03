"""Local matching: whether two photographs show the same spots, however they are rotated, flipped and zoomed.

Keypoints are found as in SIFT (Lowe, 2004). A descriptor is the Fourier series of six rings around the point, so
that a rotation shifts its phases and a flip conjugates it.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter1d, label, map_coordinates, maximum_filter

from dermtail.data.arrays import Bools, Floats, Ints

VERSION = 1  # Raise this when an image would get other keypoints, or a pair another count. Both are cached.

_SIDE, _POINTS = 128, 300
_FINEST, _STEP, _LEVELS = 0.6, 1.3, 10  # The blurs' standard deviations, in pixels, form a geometric series.
_LEAST_CONTRAST, _EDGE_RATIO = 0.1, 12
_RADII = np.linspace(1, 6.5, 6, dtype=np.float32)[:, None]
_CIRCLE = np.exp(2j * np.pi * np.arange(16) / 16).astype(np.complex64)
_HARMONICS = np.arange(6)
_WEIGHTS = np.sqrt(_RADII) * np.where(_HARMONICS, 1, 0.4)
_REAL = _WEIGHTS.size
WIDTH = 2 * _REAL - len(_RADII)
_TEXTURE_SIDE, _TILE = 64, 8
_BLACK, _WHITE, _RIM = 20, 250, 13
_LEAST_MATCHES, _LEAST_CORRELATION, _LEAST_IN_PLACE = 12, 0.2, 0.6

_RECORD = np.dtype(
    [
        ("geometry", np.float16, (_POINTS, 4)),
        ("descriptors", np.int8, (_POINTS, WIDTH)),
        ("size", np.uint16, 2),
        ("texture", np.int8, (_TEXTURE_SIDE, _TEXTURE_SIDE)),
    ]
)


@dataclass(frozen=True)
class Keypoints:
    """Strongest first. As complex numbers: each point's ``places``, and its size and direction in ``frames``.

    ``texture`` is the image's fine detail, squeezed into a square, and ``corner`` the place opposite the origin.
    """

    places: Floats
    frames: Floats
    descriptors: Floats
    corner: complex
    texture: Floats

    @staticmethod
    def unpack(record: NDArray[np.void], most: int = _POINTS) -> "Keypoints":
        places, frames = record["geometry"][:most].astype(np.float32).view(np.complex64).T
        n, corner = np.count_nonzero(frames), complex(*record["size"]) - (1 + 1j)
        return Keypoints(places[:n], frames[:n], record["descriptors"][:n] / np.float32(127), corner, record["texture"])

    def flipped(self) -> "Keypoints":
        """The keypoints of the image upside down."""
        descriptors = self.descriptors * np.where(np.arange(WIDTH) < _REAL, 1, -1).astype(np.float32)
        return Keypoints(self.places.conj(), self.frames.conj(), descriptors, self.corner.conjugate(), self.texture)


def find_keypoints(image: Image.Image) -> NDArray[np.void]:
    """One record of a fixed size, for the cache and ``Keypoints.unpack``."""
    scale = min(1, _SIDE / min(image.size), 2 * _SIDE / max(image.size))
    width, height = (max(8, round(scale * side)) for side in image.size)
    gray = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BICUBIC), np.float32)
    blurred = _blurs(height) @ gray @ _blurs(width).transpose(0, 2, 1)
    bands = np.diff(blurred, axis=0) * ~_surround(gray)
    levels, places, sizes = _blobs(bands)
    rings = places[:, None, None] + sizes[:, None, None] * (_RADII * _CIRCLE)
    slopes = _sampled(blurred, np.minimum(levels + 3, _LEVELS - 1), rings[:, 2:3])[:, 0] @ _CIRCLE
    directions = np.exp(1j * np.angle(slopes))
    values = _sampled(bands, levels, rings)
    values = np.sign(values) * abs(values) ** 0.7  # So that a hair or a bubble doesn't dominate.
    series = np.fft.rfft(values)[..., _HARMONICS] * directions[:, None, None] ** _HARMONICS * _WEIGHTS
    descriptors = np.hstack([series.real.reshape(-1, _REAL), series.imag[..., 1:].reshape(-1, WIDTH - _REAL)])
    descriptors *= 127 / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-9)
    texture = np.asarray(
        Image.fromarray(bands[2:5].sum(axis=0)).resize((_TEXTURE_SIDE,) * 2, Image.Resampling.BILINEAR)
    )
    record = np.zeros((), _RECORD)
    record["geometry"][: len(places)] = np.stack([places, sizes * directions], axis=1).astype(np.complex64).view("f4")
    record["descriptors"][: len(places)] = np.rint(descriptors)
    record["size"], record["texture"] = (width, height), np.rint(np.clip(16 * texture, -127, 127))
    return record


def match(a: Keypoints, b: Keypoints) -> tuple[int, bool]:
    """How many alike places one rotation, zoom and shift carries onto each other, and whether that confirms a pair."""
    if min(len(a.places), len(b.places)) < 3:
        return 0, False
    likeness = a.descriptors @ b.descriptors.T
    partners = likeness.argmax(axis=1)
    mutual = np.flatnonzero(likeness[np.arange(len(partners)), partners] >= likeness.max(axis=0)[partners])
    start, end = a.places[mutual], b.places[partners[mutual]]
    turns = b.frames[partners[mutual]] / a.frames[mutual]
    # Each match proposes a whole transformation. The best supported one is fitted again, with ever less tolerance.
    spans, own = end - end[:, None], turns[:, None]
    agree = (abs(own * (start - start[:, None]) - spans) < 3 + abs(spans) / 4) & (abs(turns - own) < abs(own) / 2)
    chosen = agree[agree.sum(axis=1).argmax()]
    for pixels in (8, 4, 3):
        if chosen.sum() < 3:
            return 0, False
        here, there = start[chosen].mean(), end[chosen].mean()
        source, target = start - here, end - there
        turn = np.vdot(source[chosen], target[chosen]) / (np.vdot(source[chosen], source[chosen]) + 1e-6)
        chosen = (abs(turn * source - target) < pixels) & (abs(turns - turn) < abs(turn) / 2)
    count, shift = int(chosen.sum()), there - turn * here
    # What is printed on every image lies in the same place, so a pair that has not moved must be more alike.
    least = _LEAST_IN_PLACE if (abs(end - start)[chosen] < 1).sum() > count / 2 else _LEAST_CORRELATION
    return count, count >= _LEAST_MATCHES and _correlation(a, b, turn, shift) >= least


def _correlation(a: Keypoints, b: Keypoints, turn: complex, shift: complex) -> float:
    """The median correlation of the textures, over the tiles of ``a`` that land on ``b`` and are not blank.

    A watermark or a ruler gives many matches between two lesions, but covers few tiles.
    """
    last = _TEXTURE_SIDE - 1
    y, x = np.indices(a.texture.shape) / last
    moved = turn * (x * a.corner.real + 1j * y * a.corner.imag) + shift
    over = map_coordinates(b.texture, [last * moved.imag / b.corner.imag, last * moved.real / b.corner.real], float, 1)
    own = np.where(over, a.texture, 0.0)
    products = np.stack([own * over, own**2, over**2, own != 0]).reshape(4, -1, _TILE, _TEXTURE_SIDE // _TILE, _TILE)
    sums = products.sum(axis=(2, 4))
    both, first, second, _ = sums[:, sums[3] > _TILE**2 / 2]
    return float(np.median(both / np.sqrt(first * second))) if len(both) else 0


def _surround(gray: Floats) -> Bools:
    """Black or white that reaches the edge, such as the rim of a lens. It is alike in every image that has it."""
    regions = label(np.pad((gray < _BLACK) | (gray > _WHITE), 1, constant_values=True))[0]
    outside = regions[1:-1, 1:-1] == regions[0, 0]
    return maximum_filter(outside, _RIM) if outside.any() else outside


@lru_cache(8)
def _blurs(side: int) -> Floats:
    """``[level, side, side]``: Gaussian filters as matrices, since a product is faster than a convolution."""
    identity = np.eye(side, dtype=np.float32)
    return np.stack([gaussian_filter1d(identity, _FINEST * _STEP**level, axis=0) for level in range(_LEVELS)])


def _blobs(bands: Floats) -> tuple[Ints, Floats, Floats]:
    """The level, place and size of the strongest extrema in ``[level, y, x]`` differences of Gaussians."""
    strength = abs(bands)
    around = np.maximum(np.maximum(strength[:, :-2], strength[:, 2:]), strength[:, 1:-1])
    around = np.maximum(np.maximum(around[..., :-2], around[..., 2:]), around[..., 1:-1])
    around[1:] = np.maximum(around[1:], around[:-1])
    around[:-1] = np.maximum(around[:-1], around[1:])
    peaks = np.flatnonzero(strength[:, 1:-1, 1:-1] >= np.maximum(around, _LEAST_CONTRAST))
    level, y, x = np.add(np.unravel_index(peaks, around.shape), [[0], [1], [1]])
    near = np.lib.stride_tricks.sliding_window_view(bands, (3, 3), axis=(1, 2))[level, y - 1, x - 1]
    (nw, north, ne), (west, centre, east), (sw, south, se) = near.transpose(1, 2, 0)
    xx, yy, xy = east + west - 2 * centre, north + south - 2 * centre, (nw + se - ne - sw) / 4
    size, margin = _FINEST * _STEP**level, np.min([x, y, bands.shape[2] - 1 - x, bands.shape[1] - 1 - y], axis=0)
    kept = np.flatnonzero((_EDGE_RATIO * (xx * yy - xy**2) > (xx + yy) ** 2) & (margin > 2.5 * size))
    kept = kept[np.argsort(-(abs(centre) * size**0.75)[kept], kind="stable")[:_POINTS]]
    # A parabola through each extremum and its neighbours places it between the pixels, and between the levels.
    level, y, x = level[kept], y[kept], x[kept]
    places = x - (east - west)[kept] / (2 * xx[kept]) + 1j * (y - (south - north)[kept] / (2 * yy[kept]))
    finer, coarser = (strength[np.clip(level + step, 0, len(bands) - 1), y, x] for step in (-1, 1))
    offsets = (coarser - finer) / (2 * (2 * abs(centre[kept]) - coarser - finer) + 1e-6)
    sizes = size[kept] * _STEP ** np.where((level > 0) & (level < len(bands) - 1), offsets, 0)
    return level, places.astype(np.complex64), sizes.astype(np.float32)


def _sampled(stack: Floats, levels: Ints, places: Floats) -> Floats:
    """Bilinear samples of ``[level, y, x]`` at ``[point, ring, angle]`` places, each point from its own level."""
    _, height, width = stack.shape
    x, left = np.modf(np.clip(places.real, 0, width - 1.001))
    y, top = np.modf(np.clip(places.imag, 0, height - 1.001))
    at, flat = (levels[:, None, None] * height + top.astype(int)) * width + left.astype(int), stack.ravel()
    upper, lower = (flat[row] * (1 - x) + flat[row + 1] * x for row in (at, at + width))
    return upper * (1 - y) + lower * y
