"""Nearest neighbours: by comparing everything while that is cheap, and beyond that from USearch's graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dermtail.data.arrays import Floats, Ints

_MOST_PRODUCTS = 2**23
_LANES = 32  # The bytes that a processor compares at once.


class Nearest:
    """Finds among ``vectors`` of about equal length. The same vectors give the same answers, on any number of cores.

    More than ``most_exact`` go into the graph, whose search keeps ``breadth`` candidates at a time.
    """

    def __init__(self, vectors: NDArray[Any], most_exact: int, breadth: int) -> None:
        self._n, self._index = len(vectors), None
        if len(vectors) <= most_exact:
            self._columns = vectors.T.astype(np.float32)
            return
        from usearch.index import Index

        self._scale = np.float32(127 / max(float(vectors.max()), -float(vectors.min()), 1e-6))
        coded = np.concatenate(
            [self._coded(piece) for piece in np.array_split(vectors, 1 + vectors.size // _MOST_PRODUCTS)]
        )
        self._index = Index(ndim=coded.shape[1], metric="l2sq", dtype="i8", expansion_search=breadth)
        self._index.add(np.arange(len(coded)), coded, threads=1)  # Threads would race to link the graph.

    def search(self, queries: NDArray[Any], k: int) -> tuple[Ints, Floats]:
        """``[query, k]`` rows and their likeness, the most alike first. It is −∞ where no more were found."""
        k = min(k, self._n)
        if self._index is None:
            size = max(1, _MOST_PRODUCTS // self._n)
            rows, likeness = zip(
                *(self._exact(queries[at : at + size], k) for at in range(0, len(queries), size)), strict=True
            )
            return np.concatenate(rows), np.concatenate(likeness)
        # A single query would be answered in another form.
        found: Any = self._index.search(self._coded(np.concatenate([queries, queries[:1]])), k)
        is_found = np.arange(k) < found.counts[:-1, None]
        return np.where(is_found, found.keys[:-1], 0).astype(np.int64), np.where(
            is_found, -found.distances[:-1], -np.inf
        )

    def _coded(self, vectors: NDArray[Any]) -> NDArray[np.int8]:
        coded = np.rint(vectors * self._scale).clip(-127, 127).astype(np.int8)
        return np.pad(coded, ((0, 0), (0, -coded.shape[1] % _LANES)))

    def _exact(self, queries: NDArray[Any], k: int) -> tuple[Ints, Floats]:
        products = queries.astype(np.float32) @ self._columns
        best = products.argmax(axis=1)[:, None] if k == 1 else np.argpartition(products, -k, axis=1)[:, -k:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(products, best, axis=1), axis=1), axis=1)
        return best, np.take_along_axis(products, best, axis=1)
