"""Dealing whole groups to parts, so that each part gets its share of every class."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dermtail.data.arrays import Ints


def apportion(targets: Ints, groups: Ints, shares: Sequence[float], seed: int) -> Ints:
    """The part of each row. Every part holds every class wherever the groups allow; part 0 comes first if not."""
    rng = np.random.default_rng(seed)
    _, groups = np.unique(groups, return_inverse=True)
    _, targets = np.unique(targets, return_inverse=True)
    groups = rng.permutation(groups.max() + 1)[groups]
    holds = sparse.csr_array((np.ones(len(groups)), (groups, targets)))  # [group, class] → images
    parts = _deal(holds, np.asarray(shares) / sum(shares))
    return _cover(holds, parts, len(shares))[groups]


def _deal(holds: sparse.csr_array, shares: np.ndarray) -> Ints:
    """Give each group, rarest classes first, to the part that is furthest behind and still has room.

    A group's size counts only where it would overfill a part. Otherwise the small parts would collect the lesions
    that were photographed once, which are not a fair sample.
    """
    totals = holds.sum(axis=0)
    quota = np.outer(shares, totals)
    filled = np.zeros_like(quota)
    parts = np.zeros(holds.shape[0], dtype=np.int64)
    starts = holds.indptr.tolist()
    for group in np.argsort(np.minimum.reduceat(totals[holds.indices], holds.indptr[:-1]), kind="stable").tolist():
        start, end = starts[group : group + 2]
        if end - start == 1:
            only, size = holds.indices.item(start), holds.data.item(start)
            part = _neediest(filled[:, only].tolist(), quota[:, only].tolist(), size, totals.item(only))
            filled[part, only] += size
        else:
            classes, sizes = holds.indices[start:end], holds.data[start:end]
            overflow = np.clip(filled[:, classes] + sizes - quota[:, classes], 0, sizes) @ (1 / totals[classes])
            level = ((filled[:, classes] + 0.5) / quota[:, classes]) @ (sizes / totals[classes])
            part = int(np.lexsort((level, overflow))[0])
            filled[part, classes] += sizes
        parts[group] = part
    return parts


def _neediest(filled: list[float], quota: list[float], size: float, total: float) -> int:
    """The same choice for a group of one class, as most are. Plain numbers are ten times as fast as tiny arrays."""
    needs = []
    for has, due in zip(filled, quota, strict=True):
        excess = has + size - due
        overflow = min(excess, size) * (1 / total) if excess > 0 else 0.0
        needs.append((overflow, (has + 0.5) / due * (size / total)))
    return needs.index(min(needs))


def _cover(holds: sparse.csr_array, parts: Ints, n_parts: int) -> Ints:
    """Move as few images as possible so that as many (class, part) pairs as possible are not empty.

    A patient can hold several rare classes, which makes this a covering problem; it is solved as an integer program.
    """
    present = (holds > 0).astype(float).tocsc()
    placed = np.eye(n_parts)[parts]
    if ((present.T @ placed > 0).sum(axis=1) >= np.minimum(present.sum(axis=0), n_parts)).all():
        return parts
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and seldom needed.

    n_classes = holds.shape[1]
    # No solution needs more movable groups of one class than there are pairs to cover.
    spans = np.split(present.indices, present.indptr[1:-1])
    movable = np.unique(np.concatenate([span[: n_parts * n_classes] for span in spans]))
    moves = (holds.sum(axis=1)[movable, None] * (1 - placed[movable])).ravel()
    placed[movable] = 0
    gap_cost = np.tile([2.0] + [1.0] * (n_parts - 1), n_classes) * (moves.sum() + 1)
    # The variables: "movable group g is in part p", then "class c is missing from part p".
    one_part = sparse.kron(sparse.eye_array(len(movable)), np.ones((1, n_parts)))
    covers = sparse.kron(present[movable].T, sparse.eye_array(n_parts))
    constraints = [
        LinearConstraint(sparse.hstack([one_part, sparse.csr_array((len(movable), len(gap_cost)))]), 1, 1),
        LinearConstraint(sparse.hstack([covers, sparse.eye_array(len(gap_cost))]), 1 - (present.T @ placed).ravel()),
    ]
    best = milp(np.r_[moves, gap_cost], constraints=constraints, integrality=1, bounds=Bounds(0, 1))
    parts[movable] = best.x[: len(moves)].reshape(-1, n_parts).argmax(axis=1)
    return parts
