"""Which pairs of images are alike enough to be worth matching."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import eigh
from sklearn.cluster import MiniBatchKMeans

from dermtail.auditing.keypoints import Keypoints
from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows
from dermtail.progress import Progress, Step

_SAMPLE, _FEATURE_WIDTH = 4096, 384
_STRONGEST, _WORDS, _WORD_WIDTH = 100, 256, 16
_LOCAL_WEIGHT = 2
_BLOCK = 2048


def embed(features: CachedRows | None, keypoints: CachedRows) -> Floats:
    """``[image, width]``: a network's features, whitened, beside a summary of the strongest keypoints.

    The features know a lesion under another light; the keypoints know it when it is turned.
    """
    n, local = len(keypoints), _WORDS * _WORD_WIDTH
    sample = np.random.default_rng(0).permutation(n)[:_SAMPLE]
    width = 0 if features is None else min(_FEATURE_WIDTH, n // 4 + 1, features.take(sample[:1]).shape[1])
    vectors = np.zeros((n, local + width), np.float16)
    if len(descriptors := np.concatenate(_strongest(keypoints, sample[:SHARD_ROWS]))) >= _WORDS:
        centre, axes = _whitening(descriptors, _WORD_WIDTH, 0.25)
        words = MiniBatchKMeans(_WORDS, random_state=0, n_init=1).fit((descriptors - centre) @ axes).cluster_centers_
        for rows in _slices(n, SHARD_ROWS):
            found = _strongest(keypoints, np.arange(n)[rows])
            vectors[rows, :local] = [_residuals((each - centre) @ axes, words) for each in found]
        usual = vectors[sample, :local].mean(axis=0, dtype=np.float32)
        for rows in _slices(n, SHARD_ROWS):
            vectors[rows, :local] = _LOCAL_WEIGHT * _unit(vectors[rows, :local] - usual)
    if features is not None:
        scale = (known := features.take(sample)).std(axis=0) + 1e-6
        centre, axes = _whitening(known / scale, width, 0.5)
        for rows in _slices(n, SHARD_ROWS):
            vectors[rows, local:] = _unit((features.take(np.arange(n)[rows]) / scale - centre) @ axes)
    return vectors


def nearest_pairs(vectors: Floats, apart: Ints, k: int, progress: Progress) -> Ints:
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


def _strongest(keypoints: CachedRows, rows: Ints) -> list[Floats]:
    return [Keypoints.unpack(packed[:_STRONGEST]).descriptors for packed in keypoints.take(rows)]


def _residuals(descriptors: Floats, words: Floats) -> Floats:
    """VLAD: for each word, the direction in which the descriptors nearest to it differ from it."""
    nearest = (descriptors @ words.T - np.square(words).sum(axis=1) / 2).argmax(axis=1)
    sums = np.zeros_like(words)
    np.add.at(sums, nearest, _unit(descriptors - words[nearest]))
    return _unit(sums).ravel()


def _whitening(values: Floats, width: int, power: float) -> tuple[Floats, Floats]:
    """The mean, and the principal axes divided by this power of their variances."""
    centred, size = values - values.mean(axis=0), values.shape[1]
    variances, axes = eigh(centred.T @ centred / len(values), subset_by_index=(size - width, size - 1))
    return values.mean(axis=0), axes / np.maximum(variances, 1e-6 * variances.max() + 1e-12) ** power


def _unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _slices(n: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
