"""One pass over image files, which finds every unreadable one and fingerprints the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import TypeVar

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Pixels
from dermtail.data.cache import SHARD_ROWS, Store
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.progress import Progress, Step

Value = TypeVar("Value")

_DECODED_SIDE = 256


def scan_images(paths: Sequence[ImageInput], progress: Progress) -> tuple[Fingerprints, dict[int, UnreadableError]]:
    """The fingerprints of the readable files, in order, and the others' faults by position.

    They are cached, but for those of files that cause a warning, which the next run must give too.
    """
    store = Store("prints", {})
    hashes: dict[int, str] = {}
    doubtful: dict[int, Pixels] = {}
    failures: dict[int, UnreadableError] = {}

    def tried(step: Callable[[int], Value], at: int) -> Value | None:
        try:
            return step(at)
        except UnreadableError as error:
            failures[at] = error
            return None

    def decoded(at: int) -> Pixels:
        with notes.gathering(quiet=True) as own:
            found = fingerprint_of(load_image(paths[at], _DECODED_SIDE))
        for text in own.warnings:
            doubtful[at] = found
            notes.warn(text, own.public.get(text, False))
        return found

    hash_of = partial(tried, lambda at: content_hash(paths[at]))
    fingerprint = partial(tried, decoded)
    with decoding_pool() as pool:
        for start in range(0, len(paths), SHARD_ROWS):
            progress(Step("Checking images", start, len(paths)))
            rows = range(len(paths))[start : start + SHARD_ROWS]
            digests = {at: digest for at, digest in zip(rows, pool.map(hash_of, rows), strict=True) if digest}
            keys = list(digests.values())
            unknown = {keys[at] for at in store.missing(keys)}
            todo = [at for at, digest in digests.items() if digest in unknown]
            found = zip(todo, pool.map(fingerprint, todo), strict=True)
            if new := {digests[at]: each for at, each in found if each is not None and at not in doubtful}:
                store.add(list(new), np.stack(list(new.values())))
            hashes |= {at: digest for at, digest in digests.items() if at not in failures}
    progress(Step("Checking images", len(paths), len(paths)))
    perceptual, is_cached = (
        Fingerprints.unknown(len(hashes)).perceptual,
        np.array([at not in doubtful for at in hashes]),
    )
    if keys := list(compress(hashes.values(), is_cached)):
        perceptual[is_cached] = store.rows(keys).take(np.arange(len(keys)))
    if doubtful:
        perceptual[~is_cached] = [doubtful[at] for at in sorted(doubtful)]
    return Fingerprints(tuple(hashes.values()), perceptual), dict(sorted(failures.items()))
