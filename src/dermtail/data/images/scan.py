"""One pass over image files, which finds every unreadable one and fingerprints the rest."""

from collections.abc import Sequence

import numpy as np

from dermtail.data.arrays import Pixels
from dermtail.data.cache import SHARD_ROWS, Store
from dermtail.data.images.decoding import ImageInput, UnreadableError, decoding_pool, load_image
from dermtail.data.images.files import content_hash
from dermtail.data.images.fingerprints import Fingerprints, fingerprint_of
from dermtail.progress import Progress, Step

_DECODED_SIDE = 256


def scan_images(paths: Sequence[ImageInput], progress: Progress) -> tuple[Fingerprints, dict[int, UnreadableError]]:
    """The fingerprints of the readable files, in order, and the others' faults by position. They are cached."""
    store = Store("prints", {})
    hashes: list[str] = []
    failures: dict[int, UnreadableError] = {}

    def look(at: int) -> tuple[str, Pixels | None] | None:
        try:
            digest = content_hash(paths[at])
            return digest, None if digest in store else fingerprint_of(load_image(paths[at], _DECODED_SIDE))
        except UnreadableError as error:
            failures[at] = error
            return None

    with decoding_pool() as pool:
        for start in range(0, len(paths), SHARD_ROWS):
            progress(Step("Checking images", start, len(paths)))
            found = [each for each in pool.map(look, range(len(paths))[start : start + SHARD_ROWS]) if each]
            hashes += [digest for digest, _ in found]
            if new := {digest: each for digest, each in found if each is not None}:
                store.add(list(new), np.stack(list(new.values())))
    progress(Step("Checking images", len(paths), len(paths)))
    fingerprints = (
        Fingerprints(tuple(hashes), store.rows(hashes).take(np.arange(len(hashes))))
        if hashes
        else Fingerprints.unknown(0)
    )
    return fingerprints, dict(sorted(failures.items()))
