"""Near-duplicates: fingerprints find the copies, keypoints vote for other pairs, and local matching judges those."""

import hashlib
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from dermtail.data.arrays import Bools, Ints
from dermtail.data.cache import SHARD_ROWS, CachedRows, Store, cached
from dermtail.data.duplicates.keypoints import VERSION, Keypoints, find_keypoints, match
from dermtail.data.duplicates.votes import voted_trials
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.fingerprints import Fingerprints
from dermtail.data.linking import linked, pairs_within
from dermtail.progress import Progress, Step

NO_PAIRS: Ints = np.empty((0, 2), np.int64)

_MOST_KEPT = 20_000
"""Keypoints take 26 kB an image. Those of more images than this leave the cache once their matches are in it."""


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


def keypoint_store(only_for: object = None) -> Store:
    """The one that all searches share, or one that serves a single search and is then discarded."""
    return Store("keypoints", {"version": VERSION} | ({"for": only_for} if only_for else {}))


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
    is_passing = len(images) > _MOST_KEPT
    with closing(store.to_fill(key)) as claims:
        for _ in claims:
            shelf = keypoint_store(key if is_passing else None)
            keypoints = cached(shelf, images, hashes, find_keypoints, "Finding keypoints", progress)
            both_ways = [np.insert(np.sort(proposed, axis=1), 2, flip, axis=1) for flip in (0, 1)]
            trials = np.unique(np.concatenate([voted_trials(keypoints, apart, progress), *both_ways]), axis=0)
            found = np.column_stack([trials[:, :2], matched(keypoints, trials, progress)])
            found = found[np.lexsort(-found[:, 2:].T)]
            store.add(key, found[None, np.sort(np.unique(found[:, :2], axis=0, return_index=True)[1])].astype(np.int32))
            if is_passing:
                shelf.discard()
    (found,) = store.rows(key).take(np.arange(1)).astype(np.int64)
    return found[:, :2], found[:, 2], found[:, 3] > 0


def matched(keypoints: CachedRows, trials: Ints, progress: Progress) -> Ints:
    """``[trial, 2]``: the count of matches, and whether it confirms the pair."""
    matches = []
    for start in range(0, len(trials), SHARD_ROWS):
        piece = trials[start : start + SHARD_ROWS]
        rows, places = np.unique(piece[:, :2], return_inverse=True)
        points = [Keypoints.unpack(record) for record in keypoints.take(rows)]
        for (a, b), flip in zip(places.reshape(-1, 2), piece[:, 2], strict=True):
            matches.append(match(points[a].flipped() if flip else points[a], points[b]))
        progress(Step("Matching pairs", len(matches), len(trials)))
    return np.array(matches, np.int64).reshape(-1, 2)
