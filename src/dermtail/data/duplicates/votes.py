"""The pairs that are worth matching, by the votes of their keypoints. The memory that it takes is bounded.

A keypoint votes for the images that hold its nearest neighbours. A vote is a unit vector in the direction of the
rotation that it implies, so true votes add up and chance ones cancel. The neighbours come from an inverted file: each
descriptor goes to the nearest of some centres, and is compared only within that cell.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dermtail.data.arrays import Floats, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows, cache_root
from dermtail.data.duplicates.keypoints import WIDTH, Keypoints
from dermtail.data.nearest import Nearest
from dermtail.files import writing
from dermtail.progress import Progress, Step

Records = NDArray[np.void]
_VOTERS, _VOTES, _LEAST_SCORE, _CANDIDATES = 120, 2, 1.5, 3
_BLOCK = 1024
_LARGEST_CELL = 2048
"""There are √n cells for n descriptors, until they hold this many on average. From there on the time is linear."""
_MOST_EXACT, _BREADTH = 8192, 16
"""With more cells than this, a graph of their centres is faster than comparing with each."""
_PILE = 2**21
"""The descriptors that are in memory at once."""
_VOTER = np.dtype([("image", "i4"), ("cell", "i4"), ("flip", "?"), ("direction", "c8"), ("descriptor", "i1", WIDTH)])
_VOTE = np.dtype([("trial", "i8"), ("turn", "c8")])


def voted_trials(keypoints: CachedRows, apart: Ints, progress: Progress) -> Ints:
    """``[trial, 3]``: two rows that differ in ``apart``, and whether one is flipped. Each image's best supported."""
    n = len(keypoints)
    pieces = np.split(np.arange(n), range(SHARD_ROWS, n, SHARD_ROWS))
    counts = np.concatenate(
        [keypoints.take(rows)["geometry"][:, :_VOTERS, 2:].any(axis=2).sum(axis=1) for rows in pieces]
    )
    if not (total := int(counts.sum())):
        return np.empty((0, 3), np.int64)
    n_cells, n_piles = max(min(isqrt(total), total // _BLOCK + 1), total // _LARGEST_CELL), -(-total // _PILE)
    centres = Nearest(_drawn(keypoints, counts, n_cells), _MOST_EXACT, _BREADTH)

    def voters() -> Iterator[tuple[Records, Ints]]:
        for rows in pieces:
            progress(Step("Searching for near-duplicates", rows[0] / n, 2))
            if len(own := np.concatenate(list(map(_voters, keypoints.take(rows), rows)))):
                own["cell"] = (cells := centres.search(own["descriptor"], 1)[0][:, 0])
                yield own, cells * n_piles // n_cells

    def votes() -> Iterator[tuple[Records, Ints]]:
        for pile in _in_piles(voters(), n_piles, _VOTER):
            order = np.argsort(pile["cell"], kind="stable")
            for cell in np.split(order, np.flatnonzero(np.diff(pile["cell"][order])) + 1):
                progress(Step("Searching for near-duplicates", 1 + pile["cell"][cell[0]] / n_cells, 2))
                own = _votes(pile[cell], apart)
                yield own, own["trial"] // (2 * n) % n_piles

    trials: Ints = np.empty(0, np.int64)
    scores: Floats = np.empty(0)
    for pile in _in_piles(votes(), n_piles, _VOTE):
        keys, trial = np.unique(pile["trial"], return_inverse=True)
        sums = np.hypot(np.bincount(trial, pile["turn"].real), np.bincount(trial, pile["turn"].imag))
        trials, scores = _best(np.r_[trials, keys[sums >= _LEAST_SCORE]], np.r_[scores, sums[sums >= _LEAST_SCORE]], n)
    progress(Step("Searching for near-duplicates", 2, 2))
    return np.column_stack(np.unravel_index(trials, (n, n, 2)))


def _voters(record: NDArray[np.void], image: int) -> Records:
    """An image's strongest keypoints. A descriptor is flipped if that raises its sum, as in its mirror image."""
    points = Keypoints.unpack(record, _VOTERS)
    own, other, voters = points.descriptors, points.flipped().descriptors, np.zeros(len(points.places), _VOTER)
    voters["image"], voters["flip"] = image, other.sum(axis=1) > own.sum(axis=1)
    voters["direction"] = points.frames / abs(points.frames)
    voters["descriptor"] = np.rint(127 * np.where(voters["flip"][:, None], other, own))
    return voters


def _drawn(keypoints: CachedRows, counts: Ints, size: int) -> NDArray[np.int8]:
    """The descriptors of some voters, of which each image has its number in ``counts``."""
    ends = np.cumsum(counts)
    places = np.random.default_rng(0).choice(int(ends[-1]), size, replace=False)
    images = np.searchsorted(ends, places, side="right")
    drawn = zip(images[:, None], places - ends[images], strict=True)
    return np.stack([_voters(keypoints.take(row)[0], 0)["descriptor"][at].copy() for row, at in drawn])


def _votes(cell: Records, apart: Ints) -> Records:
    """Each voter's, for its nearest neighbours in the images of other lesions."""
    values, lesions, pairs = cell["descriptor"].astype(np.float32), apart[cell["image"]], []
    for start in range(0, len(cell), _BLOCK):
        likeness = values[start : start + _BLOCK] @ values.T
        rows = np.arange(len(likeness))
        likeness[lesions[start + rows, None] == lesions] = 0
        for _ in range(_VOTES):
            nearest = likeness.argmax(axis=1)
            pairs.append(np.column_stack([start + rows, nearest])[likeness[rows, nearest] > 0])
            likeness[rows, nearest] = 0
    first, second = cell[np.sort(np.concatenate(pairs), axis=1).T]
    flipped, votes = first["flip"] ^ second["flip"], np.empty(len(first), _VOTE)
    votes["trial"] = np.ravel_multi_index((first["image"], second["image"], flipped), (len(apart), len(apart), 2))
    votes["turn"] = second["direction"] * np.where(flipped, first["direction"], first["direction"].conj())
    return votes


def _best(trials: Ints, scores: Floats, n: int) -> tuple[Ints, Floats]:
    """Those that are among the best few of either of their images, the best first."""
    order = np.lexsort((trials, -scores))
    images = np.column_stack(np.divmod(trials[order] // 2, n)).ravel()
    by_image = np.argsort(images, kind="stable")
    ranks = np.arange(len(images)) - np.searchsorted(images[by_image], images[by_image])
    kept = order[np.unique(by_image[ranks < _CANDIDATES] // 2)]
    return trials[kept], scores[kept]


def _in_piles(pieces: Iterable[tuple[Records, Ints]], count: int, kind: np.dtype[Any]) -> Iterator[Records]:
    """The records by their piles' numbers, one pile at a time. The others wait in temporary files."""
    with ExitStack() as stack, writing(cache_root()):
        files = [stack.enter_context(tempfile.TemporaryFile(dir=cache_root())) for _ in range(count)]
        for records, numbers in pieces:
            for number in np.unique(numbers).tolist():
                files[number].write(records[numbers == number].tobytes())
        for file in files:
            with file:
                file.seek(0)
                pile = np.frombuffer(file.read(), kind)
            if len(pile):
                yield pile
