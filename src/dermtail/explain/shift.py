"""The test of a batch: could its images be the held-out ones, in some mix of their classes?"""

from dataclasses import dataclass

import numpy as np
import scipy  # It imports each of its parts at its first use.

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels

LEAST_IMAGES = 20

_NOISE_FACTOR = 3.0
"""A batch's images may show the same lesions, which makes its mean noisier than their number says."""
_MARGIN = 1.0
"""In squared standard deviations within a class. A smaller shift is passed over, however large the batch."""


@dataclass(frozen=True)
class BatchReference:
    """The held-out images' ``[cell, axis]`` ``means``, where a cell is one class in one source.

    They are in the space to which ``whitening`` maps, where a class has unit spread along every axis. ``errors`` has
    each mean's expected squared error.
    """

    whitening: Floats
    means: Floats
    errors: Floats

    def shift(self, coordinates: Floats) -> float:
        """Above 1 if the batch's mean is further from every mix of the cells than chance explains."""
        batch = coordinates @ self.whitening
        mean, heavy = batch.mean(axis=0), 1e3  # The heavy equation makes the shares add up to 1.
        shares = scipy.optimize.nnls(np.vstack([self.means.T, np.full(len(self.means), heavy)]), np.r_[mean, heavy])[0]
        noise = batch.var(axis=0, ddof=1).sum() / len(batch) + shares**2 @ self.errors
        return float(np.square(mean - shares @ self.means).sum() / (_NOISE_FACTOR * noise + _MARGIN))


def fit_batch_reference(coordinates: Floats, labels: Labels) -> BatchReference:
    """From ``[image, axis]`` coordinates and their images' labels."""
    sources = labels.source_numbers()
    cells: Ints = labels.targets if sources is None else sources * len(labels.classes) + labels.targets
    members = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
    centred = np.concatenate([coordinates[rows] - coordinates[rows].mean(axis=0) for rows in members])
    width = coordinates.shape[1]
    # As many made-up images as axes, with no correlations, steady the covariance of a small sample.
    scatter = centred.T @ centred + width * np.diag(coordinates.var(axis=0) + 1e-6)
    spreads, axes = np.linalg.eigh(scatter / (len(centred) - len(members) + width))
    whitening = axes / np.sqrt(spreads)
    white = coordinates @ whitening
    errors = [max(width, white[rows].var(axis=0).sum()) / len(np.unique(labels.groups[rows])) for rows in members]
    return BatchReference(whitening, np.stack([white[rows].mean(axis=0) for rows in members]), np.array(errors))
