"""Nearest neighbours: by comparing everything while that is cheap, and beyond that from USearch's graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dermtail.data.arrays import Floats, Ints

_MOST_PRODUCTS = 2**23
_BREADTH = 64
"""How many candidates a search of the graph keeps at a time."""


class Nearest:
    """Finds among ``vectors`` of about equal length. The same vectors give the same answers, on any number of cores."""

    def __init__(self, vectors: NDArray[Any], most_exact: int) -> None:
        self._n, self._index = len(vectors), None
        if len(vectors) <= most_exact:
            self._columns = vectors.T.astype(np.float32)
            return
        from usearch.index import Index

        self._index = Index(ndim=vectors.shape[1], metric="cos", dtype="i8", expansion_search=_BREADTH)
        self._index.add(np.arange(len(vectors)), vectors, threads=1)  # Threads would race to link the graph.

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
        found: Any = self._index.search(np.concatenate([queries, queries[:1]]), k)
        is_found = np.arange(k) < found.counts[:-1, None]
        return np.where(is_found, found.keys[:-1], 0).astype(np.int64), np.where(
            is_found, 1 - found.distances[:-1], -np.inf
        )

    def _exact(self, queries: NDArray[Any], k: int) -> tuple[Ints, Floats]:
        products = queries.astype(np.float32) @ self._columns
        best = products.argmax(axis=1)[:, None] if k == 1 else np.argpartition(products, -k, axis=1)[:, -k:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(products, best, axis=1), axis=1), axis=1)
        return best, np.take_along_axis(products, best, axis=1)
