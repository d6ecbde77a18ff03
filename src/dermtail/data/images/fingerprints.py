"""Knowing a picture again: by its bytes or, once resized, saved anew, flipped or quarter-turned, by its fingerprint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.spatial import KDTree

from dermtail.data.arrays import Bools, Floats, Ints, Pixels
from dermtail.data.linking import pairs_within

FINGERPRINT_BYTES = 256

_COARSE = 8 * 8 * 3
_NEIGHBOURS, _PIECE = 8, 4096
# Root-mean-square differences, in gray levels. The benchmark checks/copies measures how well they serve.
_COARSE_LIMIT, _COARSE_SHARE = 2.5, 0.25
_FINE_LIMIT, _FINE_SHARE = 2.0, 0.1
_LEAST_CONTRAST = 1.0


def fingerprint_of(image: Image.Image) -> Pixels:
    """The whole frame at 8 × 8 pixels, then the next 8 × 8 cosine coefficients of its brightness, offset by 128."""
    small = image.resize((64, 64), Image.Resampling.BICUBIC, reducing_gap=2)
    coarse = np.asarray(small.resize((8, 8), Image.Resampling.BILINEAR))
    fine = dctn(np.asarray(small.convert("L"), dtype=float), norm="ortho")[8:16, 8:16]
    return np.concatenate([coarse.ravel(), np.clip(np.rint(fine.ravel() + 128), 0, 255).astype(np.uint8)])


@dataclass(frozen=True)
class Fingerprints:
    """Each image's SHA-256 and ``[image, byte]`` perceptual fingerprint; empty and zeros where they are unknown."""

    hashes: tuple[str, ...]
    perceptual: Pixels

    @staticmethod
    def unknown(n: int) -> "Fingerprints":
        return Fingerprints(("",) * n, np.zeros((n, FINGERPRINT_BYTES), np.uint8))

    def take(self, rows: Ints | Sequence[int]) -> "Fingerprints":
        return Fingerprints(tuple(self.hashes[row] for row in rows), self.perceptual[np.asarray(rows, dtype=np.int64)])

    def copies(self) -> Ints:
        """``[pair, 2]``, enough to link every picture with all its copies."""
        _, firsts, numbers = np.unique(np.array(self.hashes, bytes), return_index=True, return_inverse=True)
        distinct = self.take(firsts)
        alike = np.sort(firsts[distinct._alike(distinct.perceptual)], axis=1)
        return np.unique(np.concatenate([pairs_within(numbers), alike[alike[:, 0] < alike[:, 1]]]), axis=0)

    def among(self, others: "Fingerprints") -> Bools:
        """Whether each image is a copy of one of the others."""
        found = np.array([each in others._known for each in self.hashes], dtype=bool)
        found[others._alike(self.perceptual)[:, 0]] = True
        return found

    @cached_property
    def _known(self) -> set[str]:
        return set(self.hashes) - {""}

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(_quarters(self.perceptual))

    def _alike(self, perceptual: Pixels) -> Ints:
        """``[pair, 2]``: a row of ``perceptual``, and an image here that matches it. A blank frame matches none."""
        pairs = [np.empty((0, 2), np.int64)]
        for start in range(0, len(perceptual), _PIECE):
            if (piece := perceptual[start : start + _PIECE]).any():
                pairs += [self._upright_alike(each) + np.array([start, 0]) for each in _rotations_and_flips(piece)]
        return np.concatenate(pairs)

    def _upright_alike(self, perceptual: Pixels) -> Ints:
        contrast = _contrast(perceptual)
        rows = np.flatnonzero(contrast >= _LEAST_CONTRAST)
        reach = _COARSE_LIMIT * np.sqrt(12)
        pairs = []
        for near in self._tree.query(_quarters(perceptual[rows]), _NEIGHBOURS, distance_upper_bound=reach)[1].T:
            left, right = rows[near < len(self.perceptual)], near[near < len(self.perceptual)]
            gaps = perceptual[left].astype(np.float32) - self.perceptual[right]
            coarse = _size(gaps[:, :_COARSE]) <= np.minimum(_COARSE_LIMIT, _COARSE_SHARE * contrast[left])
            fine = _size(gaps[:, _COARSE:]) <= _FINE_LIMIT + _FINE_SHARE * _size(
                perceptual[left, _COARSE:] - np.float32(128)
            )
            pairs.append(np.stack([left, right], axis=1)[coarse & fine])
        return np.concatenate(pairs)


def _rotations_and_flips(perceptual: Pixels) -> Iterator[Pixels]:
    """The fingerprints of the images in all eight positions. A flip negates the odd cosine coefficients."""
    coarse, fine = perceptual[:, :_COARSE].reshape(-1, 8, 8, 3), perceptual[:, _COARSE:].reshape(-1, 8, 8).astype(int)
    for step in range(8):
        yield np.hstack([coarse.reshape(-1, _COARSE), fine.reshape(-1, 64).clip(0, 255).astype(np.uint8)])
        if step % 2:
            coarse, fine = coarse.swapaxes(1, 2), fine.swapaxes(1, 2)
        else:
            coarse, fine = coarse[:, :, ::-1], np.where(np.arange(8) % 2, 256 - fine, fine)


def _quarters(perceptual: Pixels) -> Floats:
    """The mean colour of each quarter of the frame. Two fingerprints differ at least as much as these do."""
    return perceptual[:, :_COARSE].reshape(-1, 2, 4, 2, 4, 3).mean((2, 4)).reshape(-1, 12)


def _contrast(perceptual: Pixels) -> Floats:
    return perceptual[:, :_COARSE].reshape(-1, 64, 3).std(axis=1, dtype=np.float32).mean(axis=1)


def _size(values: Floats) -> Floats:
    return np.sqrt(np.square(values).mean(axis=1))
