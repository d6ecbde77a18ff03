"""Progress, as the library reports it to a callback."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class EpochScores:
    """One network's finished epoch. ``fold`` and ``number`` count from 1.

    ``loss`` is the mean over the training batches, and NaN for a step that trains nothing, such as τ-norm. The
    accuracies are those of the held-out rows, before any calibration.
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
    """How far one task has come. ``done`` and ``total`` share a unit, and are equal in the task's last step.

    In training, one step after each epoch has its ``epoch``.
    """

    task: str
    done: float
    total: float
    detail: str = ""
    epoch: EpochScores | None = None


Progress = Callable[[Step], None]


def silent(step: Step) -> None:
    """The default callback."""
