"""Joining things that are linked, directly or through others."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dermtail.data.arrays import Ints


def linked(pairs: Ints, n: int) -> Ints:
    """A number for each of ``n`` things, which those joined by a chain of ``[pair, 2]`` share."""
    graph = sparse.csr_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(n, n))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def pairs_within(numbers: Ints) -> Ints:
    """``[pair, 2]``: each row that repeats a number, after the first row that has it."""
    _, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    pairs = np.stack([firsts[inverse], np.arange(len(numbers))], axis=1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def mixed_groups(groups: Ints, values: Ints) -> list[Ints]:
    """The rows of each group whose rows differ in their value."""
    pairs = pairs_within(groups)
    rows = np.flatnonzero(np.isin(groups, groups[pairs[values[pairs[:, 0]] != values[pairs[:, 1]], 0]]))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []
