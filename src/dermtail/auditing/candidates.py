"""The pairs that the audit matches beside those that keypoints vote for: neighbours in a network's features."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import eigh

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows
from dermtail.progress import Progress, Step

_SAMPLE, _FEATURE_WIDTH = 4096, 384
_NEIGHBOURS, _AFFORDABLE_PAIRS = 5, 5_000
_BLOCK = 2048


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
    n = len(vectors)
    likeness, partners = np.full((n, k), -np.inf, np.float32), np.zeros((n, k), np.int64)

    def keep(rows: slice, columns: slice, block: Floats) -> None:
        pooled = np.hstack([likeness[rows], block])
        best = np.argpartition(pooled, -k, axis=1)[:, -k:]
        earlier = np.take_along_axis(partners[rows], np.minimum(best, k - 1), axis=1)
        partners[rows] = np.where(best < k, earlier, best - k + columns.start)
        likeness[rows] = np.take_along_axis(pooled, best, axis=1)

    for rows in _slices(n, _BLOCK):
        progress(Step("Searching for pairs", rows.start**2, n**2))
        left = vectors[rows].astype(np.float32)
        for columns in _slices(rows.stop, _BLOCK):
            block = left @ vectors[columns].astype(np.float32).T
            block[apart[rows, None] == apart[columns]] = -np.inf
            keep(rows, columns, block)
            if rows != columns:
                keep(columns, rows, block.T)
    progress(Step("Searching for pairs", n**2, n**2))
    order = np.argsort(-likeness, axis=None, kind="stable")[: np.isfinite(likeness).sum()]
    pairs = np.sort(np.stack([order // k, partners.ravel()[order]], axis=1), axis=1)
    return pairs[np.sort(np.unique(pairs[:, 0] * n + pairs[:, 1], return_index=True)[1])]


def _slices(n: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
