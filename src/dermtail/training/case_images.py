"""Which of the cached images belong to each case."""

import numpy as np
import torch

from dermtail.data.arrays import Bools, Ints


class CaseImages:
    """From each image's case, and the images that are ``chosen``. Only cases with a chosen image may be asked for."""

    def __init__(self, owners: Ints, chosen: Bools) -> None:
        images = np.flatnonzero(chosen)
        self._images = images[np.argsort(owners[images], kind="stable")]
        self._counts = np.bincount(owners[images], minlength=owners.max() + 1)
        self._starts = np.cumsum(self._counts) - self._counts
        self.several = bool(self._counts.max() > 1)

    def all(self, cases: Ints) -> tuple[Ints, Ints]:
        """The cases' images, and for each its case's position in ``cases``."""
        counts = self._counts[cases]
        places = np.repeat(np.arange(len(cases)), counts)
        within = np.arange(len(places)) - (np.cumsum(counts) - counts)[places]
        return self._images[self._starts[cases][places] + within], places

    def first(self, cases: Ints) -> Ints:
        return self._images[self._starts[cases]]

    def random(self, cases: Ints) -> Ints:
        """One image of each case, so that a lesion weighs the same however often it was photographed."""
        if not self.several:
            return self.first(cases)
        draws = torch.rand(cases.shape, dtype=torch.float64).numpy()
        return self._images[self._starts[cases] + (draws * self._counts[cases]).astype(np.int64)]
