"""Head, medium and tail classes, and the means over classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from dermtail.data.arrays import Ints
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.sample import Contrast, Detection
from dermtail.evaluation.statistic import Total

TIERS = {"head": 0.10, "medium": 0.02, "tail": 0.0}
"""The least share of the training images that puts a class in each tier."""


@dataclass(frozen=True)
class TierScores:
    classes: tuple[str, ...]
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class ClassRates:
    sensitivity: Estimate
    specificity: Estimate
    auroc: Estimate


def tier_of(share: float) -> str:
    return next(tier for tier, least in TIERS.items() if share >= least)


class ClassMeans:
    """Takes the classes one at a time, so that only one class's ranking is in memory."""

    def __init__(self, classes: Sequence[str], training_counts: Ints) -> None:
        shares = training_counts / training_counts.sum()
        self.tier = {name: tier_of(share) for name, share in zip(classes, shares, strict=True)}
        self._sensitivities = {tier: Total() for tier in TIERS}
        self._specificities = {tier: Total() for tier in TIERS}
        self._areas = Total()

    def add(self, name: str, detection: Contrast[Detection]) -> ClassRates:
        sensitivity = detection.statistic(Detection.sensitivity)
        specificity = detection.statistic(Detection.specificity)
        area = detection.statistic(Detection.auroc)
        self._sensitivities[self.tier[name]].add(sensitivity)
        self._specificities[self.tier[name]].add(specificity)
        self._areas.add(area)
        return ClassRates(sensitivity.estimate(), specificity.estimate(), area.estimate())

    def auroc(self) -> Estimate:
        return self._areas.mean_of_mirrors().estimate()

    def tiers(self) -> dict[str, TierScores]:
        return {
            tier: TierScores(
                classes=tuple(name for name in self.tier if self.tier[name] == tier),
                sensitivity=self._sensitivities[tier].mean().estimate(),
                specificity=self._specificities[tier].mean().estimate(),
            )
            for tier in TIERS
            if tier in self.tier.values()
        }
