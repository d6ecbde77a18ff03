"""A method is data: a list of stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from dermtail.losses import LcLoss, LfLoss
from dermtail.losses.adjusted import LogitAdjustedLoss
from dermtail.training.settings import MemberSettings

LossFactory = Callable[[Tensor, MemberSettings], nn.Module]
"""Builds a loss from the class counts of the rows that the member trains on."""

METHODS: dict[str, Sequence[tuple[str, LossFactory]]] = {
    "cross-entropy": [("cross-entropy", lambda counts, _: nn.CrossEntropyLoss())],
    "logit-adjustment": [("logit adjustment", lambda counts, _: LogitAdjustedLoss(counts))],
    "lf": [("Lf", lambda counts, _: LfLoss())],
    "lf-lc": [
        ("Lf", lambda counts, _: LfLoss()),
        ("weighted Lc", lambda counts, member: LcLoss(member.delta, weight=counts.mean() / counts)),
    ],
}


@dataclass(frozen=True)
class Stage:
    """Ends after ``last_epoch`` of the run, or after ``patience`` epochs without a new best; 0 waits for ever."""

    name: str
    loss: nn.Module
    last_epoch: int
    patience: int


def stages_of(member: MemberSettings, counts: Tensor) -> list[Stage]:
    *earlier, (last_name, last_loss) = METHODS[member.method]
    switch = round(member.epochs * member.latest_switch)
    if member.latest_switch < 1:
        switch = max(1, min(switch, member.epochs - 1))
    stages = [Stage(name, loss(counts, member), switch, member.switch_patience) for name, loss in earlier]
    return [*stages, Stage(last_name, last_loss(counts, member), member.epochs, member.patience)]
