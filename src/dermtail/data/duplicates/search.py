"""Near-duplicates: fingerprints find the copies, keypoints vote for other pairs, and local matching judges those."""

import hashlib
from collections.abc import Sequence
from math import isqrt

import numpy as np

from dermtail.data.arrays import Bools, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows, Store, cached
from dermtail.data.duplicates.keypoints import VERSION, Keypoints, find_keypoints, match
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.linking import linked, pairs_within
from dermtail.progress import Progress, Step

NO_PAIRS: Ints = np.empty((0, 2), np.int64)

_VOTERS, _VOTES, _LEAST_SCORE, _CANDIDATES = 120, 2, 1.5, 3
_BLOCK = 1024


def near_duplicates(images: Sequence[ImageInput], fingerprints: Fingerprints, progress: Progress) -> Ints:
    """``[pair, 2]`` rows: enough to link each image with its copies, and with other photographs of its lesion.

    The images must be readable, and ``fingerprints`` theirs, as ``scan_images`` gives them.
    """
    if len(images) < 2:
        return NO_PAIRS
    copies = fingerprints.copies()
    rows = distinct_rows(fingerprints, copies)
    pairs, _, confirmed = match_images([images[row] for row in rows], fingerprints.take(rows).hashes, rows, progress)
    return np.concatenate([copies, np.sort(rows[pairs[confirmed]], axis=1)])


def distinct_rows(fingerprints: Fingerprints, copies: Ints) -> Ints:
    """One row for each picture, since its copies would take all its votes.

    They are in the order of their hashes, so that no result depends on the names or the order of the files.
    """
    order = np.argsort(fingerprints.hashes, kind="stable")
    return order[np.sort(np.unique(linked(copies, len(order))[order], return_index=True)[1])]


def match_images(
    images: Sequence[ImageInput], hashes: Sequence[str], apart: Ints, progress: Progress, proposed: Ints = NO_PAIRS
) -> tuple[Ints, Ints, Bools]:
    """The ``[pair, 2]`` rows that were voted for or ``proposed``, surest first; their matches; which are confirmed.

    Images that share a number in ``apart`` are known to be one lesion, and get none of each other's votes.
    """
    store = Store("matches", {"version": VERSION})
    key = [
        hashlib.sha256("".join(hashes).encode() + pairs_within(apart).tobytes() + b"/" + proposed.tobytes()).hexdigest()
    ]
    if store.missing(key):
        shelf = Store("keypoints", {"version": VERSION})
        keypoints = cached(shelf, images, hashes, find_keypoints, "Finding keypoints", progress)
        both_ways = [np.insert(np.sort(proposed, axis=1), 2, flip, axis=1) for flip in (0, 1)]
        trials = np.unique(np.concatenate([_candidates(keypoints, apart, progress), *both_ways]), axis=0)
        found = np.column_stack([trials[:, :2], _matched(keypoints, trials, progress)])
        found = found[np.lexsort(-found[:, 2:].T)]
        store.add(key, found[None, np.sort(np.unique(found[:, :2], axis=0, return_index=True)[1])])
    (found,) = store.rows(key).take(np.arange(1))
    return found[:, :2], found[:, 2], found[:, 3] > 0


def _candidates(keypoints: CachedRows, apart: Ints, progress: Progress) -> Ints:
    """``[trial, 3]``: two rows, and whether one is flipped. These are each image's best supported partners.

    A keypoint votes for the images that hold its nearest neighbours. A vote is a unit vector in the direction of
    the rotation that it implies, so true votes add up and chance ones cancel.
    """
    n = len(keypoints)
    owners, flips, directions, descriptors = _voters(keypoints)
    voters, voted = np.sort(_neighbours(descriptors, apart[owners], progress), axis=1).T
    flipped = flips[voters] ^ flips[voted]
    turns = directions[voted] * np.where(flipped, directions[voters], directions[voters].conj())
    keys, trial = np.unique((owners[voters] * n + owners[voted]) * 2 + flipped, return_inverse=True)
    scores = np.hypot(np.bincount(trial, turns.real), np.bincount(trial, turns.imag))
    keys = keys[np.argsort(-scores, kind="stable")[: (scores >= _LEAST_SCORE).sum()]]
    trials = np.column_stack(np.unravel_index(keys, (n, n, 2)))
    by_image = np.argsort(rows := trials[:, :2].ravel(), kind="stable")
    ranks = np.arange(len(rows)) - np.searchsorted(rows[by_image], rows[by_image])
    return trials[np.unique(by_image[ranks < _CANDIDATES] // 2)]


def _voters(keypoints: CachedRows) -> tuple[Ints, ...]:
    """The image, flip, direction and 8-bit descriptor of each image's strongest keypoints.

    A descriptor is flipped if that raises its sum, so that a mirror image has the same one.
    """
    parts = []
    for start in range(0, len(keypoints), SHARD_ROWS):
        for row, record in enumerate(keypoints.take(np.arange(len(keypoints))[start : start + SHARD_ROWS]), start):
            points = Keypoints.unpack(record, _VOTERS)
            own, other = points.descriptors, points.flipped().descriptors
            flips = other.sum(axis=1) > own.sum(axis=1)
            descriptors = np.rint(127 * np.where(flips[:, None], other, own)).astype(np.int8)
            parts.append((np.full(len(own), row), flips, points.frames / abs(points.frames), descriptors))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _neighbours(descriptors: Ints, owners: Ints, progress: Progress) -> Ints:
    """``[vote, 2]``: each descriptor with its nearest ones of other owners.

    This is an inverted file: n descriptors go to the nearest of √n centres, and are compared only within that cell.
    """
    n, votes = len(descriptors), [NO_PAIRS]
    if not n:
        return NO_PAIRS
    centres = np.random.default_rng(0).choice(descriptors, min(isqrt(n), n // _BLOCK + 1), replace=False)
    centres = centres.T.astype(np.float32)
    cells = np.concatenate([(descriptors[at : at + _BLOCK] @ centres).argmax(axis=1) for at in range(0, n, _BLOCK)])
    order = np.argsort(cells, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1)
    for done, cell in enumerate(members, 1):
        values, own = descriptors[cell].astype(np.float32), owners[cell]
        for start in range(0, len(cell), _BLOCK):
            likeness = values[start : start + _BLOCK] @ values.T
            rows = np.arange(len(likeness))
            likeness[own[start + rows, None] == own] = 0
            for _ in range(_VOTES):
                nearest = likeness.argmax(axis=1)
                votes.append(np.column_stack([cell[start + rows], cell[nearest]])[likeness[rows, nearest] > 0])
                likeness[rows, nearest] = 0
        progress(Step("Searching for near-duplicates", done, len(members)))
    return np.concatenate(votes)


def _matched(keypoints: CachedRows, trials: Ints, progress: Progress) -> Ints:
    matches = []
    for start in range(0, len(trials), SHARD_ROWS):
        piece = trials[start : start + SHARD_ROWS]
        rows, places = np.unique(piece[:, :2], return_inverse=True)
        points = [Keypoints.unpack(record) for record in keypoints.take(rows)]
        for (a, b), flip in zip(places.reshape(-1, 2), piece[:, 2], strict=True):
            matches.append(match(points[a].flipped() if flip else points[a], points[b]))
        progress(Step("Matching pairs", len(matches), len(trials)))
    return np.array(matches, np.int64).reshape(-1, 2)
