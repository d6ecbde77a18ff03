"""Fusing any classifiers' probabilities, with scikit-learn's interface. Nothing here imports torch."""

from dermtail.fusion.estimators import ActiveFusion, AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion

__all__ = ["ActiveFusion", "AutoFusion", "AverageFusion", "CostSensitiveFusion", "VoteFusion"]
