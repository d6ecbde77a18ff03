"""A network's learning curve."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """The training loss and the validation scores after an epoch; ``kept`` marks the weights in the model."""

    epoch: int
    stage: str
    learning_rate: float
    loss: float
    balanced_accuracy: float
    accuracy: float
    kept: bool = False
