"""What cross-validation on a clinic's cases shows of the ways of adapting to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from dermtail.evaluation.intervals import Estimate


@dataclass(frozen=True)
class WayTrial:
    """A way's cross-validated log loss, and its ``gain`` on the best simpler way, which it was tried ``against``."""

    way: str
    loss: float
    balanced_accuracy: Estimate
    against: str | None = None
    gain: float | None = None
    standard_error: float | None = None


@dataclass(frozen=True)
class CurvePoint:
    """The validation figures of a way that was fitted on so many local lesions or patients, on average.

    The last two fields have the same figures with their intervals.
    """

    way: str
    groups: int
    loss: float
    balanced_accuracy: float
    loss_estimate: Estimate
    balanced_accuracy_estimate: Estimate


@dataclass(frozen=True)
class Choice:
    """The ``way`` that was taken and why. ``outlook`` says what the learning ``curve`` promises of more labels."""

    way: str
    reason: str
    trials: Sequence[WayTrial]
    curve: Sequence[CurvePoint]
    outlook: str
