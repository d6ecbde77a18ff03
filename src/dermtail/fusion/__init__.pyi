from .estimators import ActiveFusion, AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion

__all__ = ["ActiveFusion", "AutoFusion", "AverageFusion", "CostSensitiveFusion", "VoteFusion"]
