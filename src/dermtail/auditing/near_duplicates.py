"""Finding one lesion in two photographs: a search proposes pairs, and local matching judges them."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from dermtail.auditing.candidates import embed, nearest_pairs
from dermtail.auditing.keypoints import Keypoints, count_matches
from dermtail.data.arrays import Ints
from dermtail.data.cache import CachedRows
from dermtail.data.images.decoding import decoding_pool
from dermtail.progress import Progress, Step

CONFIRMING_MATCHES = 10

_NEIGHBOURS = 5
_AFFORDABLE_PAIRS = 20_000
_MIRRORED_SHARE = 0.25
_PIECE = 256


def match_images(
    keypoints: CachedRows, features: Callable[[], CachedRows | None], apart: Ints, progress: Progress
) -> tuple[Ints, Ints]:
    """``[pair, 2]`` and each pair's matches, likeliest first. Rows that share a number in ``apart`` are not paired.

    A small set has all its pairs matched, and needs no ``features``.
    """
    n = len(keypoints)
    if n * (n - 1) // 2 <= _AFFORDABLE_PAIRS:
        pairs: Ints = np.stack(np.triu_indices(n, 1), axis=1)
        pairs = pairs[apart[pairs[:, 0]] != apart[pairs[:, 1]]]
        mirrored = len(pairs)
    else:
        pairs = nearest_pairs(embed(features(), keypoints), apart, max(_NEIGHBOURS, _AFFORDABLE_PAIRS // n), progress)
        mirrored = round(_MIRRORED_SHARE * len(pairs))
    matches = np.zeros(len(pairs), np.int64)

    def judge(piece: Ints) -> None:
        rows, places = np.unique(pairs[piece], return_inverse=True)
        unpacked = [Keypoints.unpack(packed) for packed in keypoints.take(rows)]
        for at, (a, b) in zip(piece, places.reshape(-1, 2), strict=True):
            matches[at] = count_matches(unpacked[a], unpacked[b])
            if at < mirrored and matches[at] < CONFIRMING_MATCHES:
                matches[at] = max(matches[at], count_matches(unpacked[a].mirrored(), unpacked[b]))

    order = np.argsort(pairs[:, 0], kind="stable")
    # The products are small, so threads are better spent on several pairs than inside one.
    with decoding_pool() as pool, threadpool_limits(1):
        pieces = [order[start : start + _PIECE] for start in range(0, len(order), _PIECE)]
        for done, _ in enumerate(pool.map(judge, pieces), 1):
            progress(Step("Matching pairs", done, len(pieces)))
    ranking = np.argsort(-matches, kind="stable")
    return pairs[ranking], matches[ranking]
