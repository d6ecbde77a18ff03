"""Fusing any classifiers' probabilities, with scikit-learn's interface. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dermtail.fusion.estimators import ActiveFusion, AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion

__all__ = ["ActiveFusion", "AutoFusion", "AverageFusion", "CostSensitiveFusion", "VoteFusion"]


def __getattr__(name: str) -> object:
    """The estimators are imported at their first use, since scikit-learn takes a second to load."""
    if name not in __all__:
        raise AttributeError(f"module 'dermtail.fusion' has no attribute {name!r}")
    return getattr(import_module("dermtail.fusion.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
