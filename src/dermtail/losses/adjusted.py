"""Logit adjustment (Menon and others, 2021)."""

from torch import Tensor, nn
from torch.nn import functional


class LogitAdjustedLoss(nn.Module):
    """Cross-entropy on ``logits + ln(prior)``, so that the raw logits learn an even class mix."""

    log_prior: Tensor

    def __init__(self, counts: Tensor) -> None:
        super().__init__()
        self.register_buffer("log_prior", (counts / counts.sum()).log())

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(logits.float() + self.log_prior, target)
