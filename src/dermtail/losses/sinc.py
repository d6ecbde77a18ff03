"""The two losses of end-to-end decoupled training (Foahom Gouabou and others, 2022)."""

import math

import torch
from torch import Tensor

from dermtail.losses.base import PerClass, Reduction, TrueClassLoss


class LfLoss(TrueClassLoss):
    """`Lf = −sinc(p) · ln p`, where `p` is the true class's probability and `sinc(x) = sin(πx) / (πx)`.

    The gradient flows through both factors.

    Args:
        weight: A factor for each class. By default there is none.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: `reduction` is unknown.

    Example:
        ```python
        import torch
        from dermtail.losses import LfLoss

        print(LfLoss()(torch.tensor([[2.0, 0.0]]), torch.tensor([0])))
        ```
    """

    def __init__(self, *, weight: PerClass | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(weight, reduction)

    def of_log_p(self, log_p: Tensor) -> Tensor:
        return -_sinc_of_p(log_p) * log_p


class LcLoss(TrueClassLoss):
    """`Lc = −weight[target] · (sinc(p) − sinc(δp) · exp(−δp)) · ln p`.

    The mean divides by the batch's size, not by its weights.

    Args:
        delta: δ. Rows whose `p` is below about `1 / δ` are taken for outliers.
        weight: A factor for each class. The paper's is `N / (C · N_c)`.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: `delta` is not positive, or `reduction` is unknown.
    """

    def __init__(self, delta: float = 1e7, weight: PerClass | None = None, *, reduction: Reduction = "mean") -> None:
        super().__init__(weight, reduction)
        if not 0 < delta < math.inf:
            raise ValueError(f"delta must be a positive number, not {delta!r}")
        self.delta = delta

    def of_log_p(self, log_p: Tensor) -> Tensor:
        # exp(−x) is zero long before x = e⁷, and a bounded x keeps its sine and its gradient finite for any δ.
        x = (log_p + math.log(self.delta)).clamp(max=7).exp()
        # For a small x both terms are near 1, so their distances from 1 are subtracted instead.
        near = _sinc_gap(x) * torch.exp(-x) - torch.expm1(-x) - _sinc_gap(log_p.exp())
        far = _sinc_of_p(log_p) - (1 - _sinc_gap(x)) * torch.exp(-x)
        return -torch.where(x < 1, near, far) * log_p


def _sinc_gap(x: Tensor) -> Tensor:
    """``1 − sinc(x)``. Near zero a series stands in, where the quotient and its gradient lose every digit."""
    angle = math.pi * x
    square = angle.clamp(max=0.25).square()
    series = square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72 * (1 - square / 110))))
    wide = angle.clamp(min=0.125)
    return torch.where(angle < 0.2, series, 1 - wide.sin() / wide)


def _sinc_of_p(log_p: Tensor) -> Tensor:
    """``sinc(p)``. Near ``p`` = 1, ``sin(πp)`` is taken as ``sin(π(1 − p))`` to keep its digits."""
    high = log_p.clamp(min=-1)
    near_one = torch.sin(-math.pi * high.expm1()) / (math.pi * high.exp())
    return torch.where(log_p > -0.5, near_one, 1 - _sinc_gap(log_p.exp()))
