"""The long-tail losses that Lf and Lc are compared with. ``counts`` holds each class's number of training images."""

import math

import torch
from torch import Tensor

from dermtail.losses.base import PerClass, Reduction, TrueClassLoss


def inverse_frequencies(counts: PerClass) -> Tensor:
    """``N / (C · N_c)``."""
    sizes = _checked(counts)
    return sizes.mean() / sizes


def effective_weights(counts: PerClass, beta: float) -> Tensor:
    """In proportion to ``1 / (1 − β^N_c)``, and summing to the number of classes."""
    if not 0 <= beta < 1:
        raise ValueError(f"beta must be at least 0 and below 1, not {beta!r}")
    weights = 1 / (1 - beta ** _checked(counts).cpu().double())
    return (weights / weights.mean()).float()


class CostSensitiveLoss(TrueClassLoss):
    """Cross-entropy times `N / (C · N_c)`. The mean divides by the batch's size.

    Args:
        counts: The number of training images in each class.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: A count is not positive, or `reduction` is unknown.
    """

    def __init__(self, counts: PerClass, *, reduction: Reduction = "mean") -> None:
        super().__init__(inverse_frequencies(counts), reduction)


class ClassBalancedLoss(TrueClassLoss):
    """Cross-entropy over the effective number of images in the class (Cui and others, 2019).

    Args:
        counts: The number of training images in each class.
        beta: β, from 0 to below 1. The weights are in proportion to `1 / (1 − β^N_c)`.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: A count is not positive, `beta` is out of range, or `reduction` is unknown.
    """

    def __init__(self, counts: PerClass, beta: float = 0.9999, *, reduction: Reduction = "mean") -> None:
        super().__init__(effective_weights(counts, beta), reduction)


class FocalLoss(TrueClassLoss):
    """`−weight[target] · (1 − p)^γ · ln p` (Lin and others, 2017), with a softmax.

    Args:
        gamma: γ. At 0 this is cross-entropy.
        weight: A factor for each class. By default there is none.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: `gamma` is negative, or `reduction` is unknown.
    """

    def __init__(self, gamma: float = 2.0, weight: PerClass | None = None, *, reduction: Reduction = "mean") -> None:
        super().__init__(weight, reduction)
        if not 0 <= gamma < math.inf:
            raise ValueError(f"gamma must be a number from 0 up, not {gamma!r}")
        self.gamma = gamma

    def of_log_p(self, log_p: Tensor) -> Tensor:
        # Without the floor, a γ below 1 has an infinite gradient at p = 1.
        return -(-log_p.expm1()).clamp(min=1e-20).pow(self.gamma) * log_p


class LogitAdjustedLoss(TrueClassLoss):
    """Cross-entropy on `logits + ln(prior)`, so that the raw logits learn an even prevalence (Menon and others, 2021).

    Args:
        counts: The number of training images in each class.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: A count is not positive, or `reduction` is unknown.
    """

    log_prior: Tensor

    def __init__(self, counts: PerClass, *, reduction: Reduction = "mean") -> None:
        super().__init__(None, reduction)
        sizes = _checked(counts)
        self.register_buffer("log_prior", (sizes / sizes.sum()).log())

    def shifted(self, logits: Tensor, target: Tensor) -> Tensor:
        return logits + self.log_prior.to(logits)


class LDAMLoss(TrueClassLoss):
    """Cross-entropy with a margin that grows as a class shrinks (Cao and others, 2019).

    As in the authors' code, the mean divides by the sum of the batch's weights.

    Args:
        counts: The number of training images in each class.
        max_margin: The margin of the rarest class.
        scale: The logits must be this times the cosine between the features and each class's weights.
        weight: A factor for each class. By default there is none.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: A count is not positive, or `reduction` is unknown.
    """

    margins: Tensor

    def __init__(
        self,
        counts: PerClass,
        max_margin: float = 0.5,
        scale: float = 30.0,
        weight: PerClass | None = None,
        *,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(weight, reduction)
        sizes = _checked(counts)
        self.register_buffer("margins", scale * max_margin * (sizes.min() / sizes) ** 0.25)

    def shifted(self, logits: Tensor, target: Tensor) -> Tensor:
        return logits - self.margins.to(logits) * (
            torch.arange(logits.shape[1], device=target.device) == target[:, None]
        )

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the loss, in float32 or wider.

        Args:
            logits: `[batch, class]`, which must be `scale` times cosines.
            target: `[batch]`, holding class indices.

        Returns:
            One number or, with `reduction="none"`, one for each row.

        Raises:
            ValueError: The shapes don't match each other, or the number of weights.
        """
        loss = super().forward(logits, target)
        return loss / self.weighted(loss.new_ones(len(target)), target).mean() if self.reduction == "mean" else loss


class InfluenceBalancedLoss(TrueClassLoss):
    """`λ_c · α · CE / (2(1 − p) · ‖features‖₁ + ε)`, with `λ_c ∝ 1 / N_c` averaging 1 (Park and others, 2021).

    Args:
        counts: The number of training images in each class.
        alpha: α, the scale of the loss.
        epsilon: ε, which keeps the divisor above zero.
        reduction: `"mean"` over the batch, `"sum"`, or `"none"` for one loss a row.

    Raises:
        ValueError: A count is not positive, or `reduction` is unknown.
    """

    def __init__(
        self, counts: PerClass, alpha: float = 1000.0, epsilon: float = 1e-3, *, reduction: Reduction = "mean"
    ) -> None:
        weights = inverse_frequencies(counts)
        super().__init__(weights / weights.mean(), reduction)
        self.alpha, self.epsilon = alpha, epsilon

    def forward(self, logits: Tensor, target: Tensor, features: Tensor) -> Tensor:  # type: ignore[override]
        """Compute the loss, in float32 or wider.

        Args:
            logits: `[batch, class]`.
            target: `[batch]`, holding class indices.
            features: `[batch, width]`, the input of the last layer.

        Returns:
            One number or, with `reduction="none"`, one for each row.

        Raises:
            ValueError: The shapes don't match each other, or the number of classes.
        """
        log_p = self.log_p(logits, target)
        influence = -2 * log_p.expm1() * features.to(log_p).abs().sum(dim=1)
        return self.reduced(self.weighted(-self.alpha * log_p / (influence + self.epsilon), target))


def _checked(counts: PerClass) -> Tensor:
    sizes = torch.as_tensor(counts, dtype=torch.float32)
    if sizes.ndim != 1 or not len(sizes) or not (sizes > 0).all():
        raise ValueError(f"counts must hold one positive number for each class, not {sizes.tolist()}")
    return sizes
