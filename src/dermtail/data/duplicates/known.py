"""The search of new images for other photographs of known ones."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Bools, Ints
from dermtail.data.cache import CachedRows, cached
from dermtail.data.duplicates.keypoints import find_keypoints
from dermtail.data.duplicates.search import keypoint_store, matched
from dermtail.data.duplicates.votes import voted_trials
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import holds
from dermtail.errors import counted
from dermtail.progress import Progress


def photographed_before(
    files: Sequence[str], known: Sequence[str], groups: Ints, new: dict[str, ImageInput], progress: Progress
) -> set[str]:
    """The hashes of the ``new`` images that show a lesion of the ``known`` hashes, whose images lay in ``files``.

    A known image needs no file while its keypoints are cached. Those of the new ones don't stay in the cache.
    """
    shelf = keypoint_store()
    lost = {known[at] for at in shelf.missing(known) if not holds(Path(files[at]), known[at])}
    rows = [at for at, each in enumerate(known) if each not in lost]
    if lost:
        subject = counted(len(known) - len(rows), "image of the model's is", "images of the model's are")
        notes.warn(f"{subject} in no file that its records lead to, so other photographs of those pass as new.")
    if not rows:
        return set()
    hashes, task = sorted(new), "Finding keypoints"
    old = cached(shelf, [Path(files[at]) for at in rows], [known[at] for at in rows], find_keypoints, task, progress)
    passing = keypoint_store(uuid.uuid4().hex)
    try:
        own = cached(passing, [new[each] for each in hashes], hashes, find_keypoints, task, progress)
        keypoints = CachedRows.joined([old, own])
        trials = voted_trials(keypoints, np.r_[groups[rows], -1 - np.arange(len(own))], progress)
        trials = trials[(trials[:, 0] < len(old)) & (trials[:, 1] >= len(old))]
        confirmed: Bools = matched(keypoints, trials, progress)[:, 1] > 0
    finally:
        passing.discard()
    return {hashes[at - len(old)] for at in trials[confirmed, 1].tolist()}
