"""Progress, as the library reports it to a callback."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class EpochScores:
    """One network's finished epoch.

    Attributes:
        member: The member's name.
        fold: The fold, from 1.
        number: The epoch, from 1.
        stage: The stage of the method, such as `"Lf"`.
        learning_rate: The head's rate at the start of the epoch.
        loss: The mean over the training batches. It is NaN for a step that trains nothing, such as τ-norm.
        balanced_accuracy: That of the validation rows, before any calibration.
        accuracy: Likewise.
    """

    member: str
    fold: int
    number: int
    stage: str
    learning_rate: float
    loss: float
    balanced_accuracy: float
    accuracy: float

    @property
    def scores(self) -> dict[str, float]:
        """The figures by name, as a logger takes them."""
        return {name: getattr(self, name) for name in ("loss", "balanced_accuracy", "accuracy", "learning_rate")}


@dataclass(frozen=True)
class Step:
    """How far one task has come.

    Attributes:
        task: The task's name, such as `"Training"`.
        done: How much is done. It equals `total` in the task's last step.
        total: How much there is, in the same unit.
        detail: What is being worked on.
        epoch: In training, the scores of an epoch that has just ended.
    """

    task: str
    done: float
    total: float
    detail: str = ""
    epoch: EpochScores | None = None


Progress = Callable[[Step], None]


def silent(step: Step) -> None:
    """The default callback."""
