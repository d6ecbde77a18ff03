"""CS-AF's cost tables, made from an order of severity. They are the paper's examples, not clinical advice."""

from collections.abc import Sequence

import numpy as np

from dermtail.data.arrays import Floats
from dermtail.data.names import among, name_key
from dermtail.errors import DermtailError, listing

_ORDERS = (
    ("MEL", "SCC", "BCC", "NV", "AK", "DF", "VASC", "BKL"),
    ("MEL", "BCC", "NV", "AKIEC", "DF", "VASC", "BKL"),
)
_LOWEST, _HIGHEST = 16, 200


def severity_costs(n_classes: int, matrix: str = "a") -> Floats:
    """``[true, decided]`` for classes ranked ``d`` = 1 (gravest) to ``n_classes``.

    In matrix A, calling class i class j costs ``(d_j / d_i)²`` if j is milder and ``0.6 · (d_i / d_j)²`` if it is
    graver, scaled to [16, 200] and rounded; the diagonal is ``d``. B is A transposed, with its diagonal reversed.
    """
    ranks = np.arange(1.0, n_classes + 1)
    milder = ranks / ranks[:, None]
    raw = np.where(milder > 1, milder**2, 0.6 / milder**2)
    errors = raw[~np.eye(n_classes, dtype=bool)]
    costs = np.rint(_LOWEST + (_HIGHEST - _LOWEST) * (raw - errors.min()) / np.ptp(errors))
    np.fill_diagonal(costs, ranks if matrix == "a" else ranks[::-1])
    return costs if matrix == "a" else costs.T


def read_order(severity: str | Sequence[str]) -> list[str]:
    """The classes of ``--severity``."""
    order = [name.strip() for name in (severity.split(",") if isinstance(severity, str) else severity) if name.strip()]
    if len(order) < 2 or len(set(map(name_key, order))) < len(order):
        raise DermtailError(f"--severity is '{listing(order, 30)}'. List two or more classes, each once, with commas.")
    return order


def papers_order(classes: Sequence[str]) -> tuple[str, ...]:
    """ISIC 2018's or 2019's classes from gravest to mildest: the shorter list that holds all of ``classes``."""
    for order in sorted(_ORDERS, key=len):
        if all(among(classes, order)):
            return order
    raise DermtailError(
        f"CS-AF's tables are for ISIC's classes ({listing(_ORDERS[0])}; or 2018's, with AKIEC), not for "
        f"{listing(classes)}. Rank your own classes with --severity, as `dermtail costs` does."
    )
