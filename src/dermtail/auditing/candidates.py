"""The pairs that the audit matches beside those that keypoints vote for: neighbours in a network's features."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import eigh

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows
from dermtail.data.nearest import Nearest
from dermtail.progress import Progress, Step

_SAMPLE, _FEATURE_WIDTH = 4096, 384
_NEIGHBOURS, _AFFORDABLE_PAIRS = 5, 5_000
_BLOCK, _MOST_EXACT, _BREADTH = 2048, 50_000, 128
_MOST_OWN = 60
"""An image's neighbours are sought past at most this many images of its own lesion."""


def proposed_pairs(features: Callable[[], CachedRows | None], apart: Ints, progress: Progress) -> Ints:
    """``[pair, 2]`` rows that differ in ``apart``. A small set has all its pairs matched, and needs no ``features``."""
    n = len(apart)
    if n * (n - 1) // 2 <= _AFFORDABLE_PAIRS:
        return np.argwhere(np.triu(apart[:, None] != apart))
    if (rows := features()) is None:
        return np.empty((0, 2), np.int64)
    return _nearest_pairs(_whitened(rows), apart, max(_NEIGHBOURS, _AFFORDABLE_PAIRS // n), progress)


def _whitened(features: CachedRows) -> Floats:
    """``[image, axis]`` unit vectors along the principal components, each divided by its standard deviation."""
    n = len(features)
    known = features.take(np.random.default_rng(0).permutation(n)[:_SAMPLE])
    mean, scale, size = known.mean(axis=0), known.std(axis=0) + 1e-6, known.shape[1]
    centred, width = (known - mean) / scale, min(_FEATURE_WIDTH, n // 4 + 1, size)
    variances, axes = eigh(centred.T @ centred / len(known), subset_by_index=(size - width, size - 1))
    axes /= np.sqrt(np.maximum(variances, 1e-6 * variances.max() + 1e-12))
    vectors = np.zeros((n, width), np.float16)
    for rows in _slices(n, SHARD_ROWS):
        values = (features.take(np.arange(n)[rows]) - mean) / scale @ axes
        vectors[rows] = values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6)
    return vectors


def _nearest_pairs(vectors: Floats, apart: Ints, k: int, progress: Progress) -> Ints:
    """``[pair, 2]``, most alike first: each row with its ``k`` nearest that have another number in ``apart``."""
    n, index = len(vectors), Nearest(vectors, _MOST_EXACT, _BREADTH)
    own = min(np.unique(apart, return_counts=True)[1].max(), _MOST_OWN)
    likeness, partners = np.full((n, k), -np.inf, np.float32), np.zeros((n, k), np.int64)
    for rows in _slices(n, _BLOCK):
        progress(Step("Searching for pairs", rows.start, n))
        near, alike = index.search(vectors[rows], k + int(own))
        alike[apart[rows, None] == apart[near]] = -np.inf
        best = np.argsort(-alike, axis=1, kind="stable")[:, :k]
        partners[rows], likeness[rows] = np.take_along_axis(near, best, 1), np.take_along_axis(alike, best, 1)
    progress(Step("Searching for pairs", n, n))
    order = np.argsort(-likeness, axis=None, kind="stable")[: np.isfinite(likeness).sum()]
    pairs = np.sort(np.stack([order // k, partners.ravel()[order]], axis=1), axis=1)
    return pairs[np.sort(np.unique(pairs[:, 0] * n + pairs[:, 1], return_index=True)[1])]


def _slices(n: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
