"""Drawing the lesions to label: whole patients, each with the same chance."""

import numpy as np

from dermtail.data.arrays import Bools, Floats, Ints


def draw(groups: Ints, lesions: Ints, likeliest: Ints, risk: Floats, count: int, seed: int) -> tuple[Bools, float]:
    """The rows of about ``count`` lesions, and the chance that each had. The arrays go by row.

    The groups are sorted by their number of lesions, and by their riskiest row's class and risk. They are then taken
    at even steps from a random start. So each likely class gets its share, and no figure needs weights.
    """
    _, groups = np.unique(groups, return_inverse=True)
    sizes = np.bincount(groups[np.unique(lesions, return_index=True)[1]])
    by_risk = np.argsort(-risk, kind="stable")
    riskiest = by_risk[np.unique(groups[by_risk], return_index=True)[1]]
    order = np.lexsort((risk[riskiest], likeliest[riskiest], sizes))
    taken = int(np.clip(round(count / sizes.mean()), 1, len(sizes)))
    steps = (np.random.default_rng(seed).integers(len(sizes)) + len(sizes) * np.arange(taken)) // taken
    return np.isin(groups, order[steps]), taken / len(sizes)
