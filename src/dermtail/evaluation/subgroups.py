"""Scores by sex, age band, site, skin tone or any other column."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dermtail.data.labels.labels import Labels
from dermtail.evaluation.intervals import FEW, UNDEFINED, Estimate, Total
from dermtail.evaluation.sample import Contrast, Detection, Sample

_OF_CANCERS = ("auroc", "sensitivity", "specificity", "calibration_slope", "calibration_intercept")


@dataclass(frozen=True)
class Found:
    n: int
    sensitivity: Estimate
    auroc: Estimate


@dataclass(frozen=True)
class SubgroupCancers:
    """Of ``n`` images of cancers, ``missed`` were missed. ``auroc`` is that of malignant against benign.

    The sensitivity and the specificity are those of the referrals, and the calibration is that of the risk.
    """

    n: int
    missed: int | None
    share: Estimate
    auroc: Estimate
    sensitivity: Estimate
    specificity: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate


@dataclass(frozen=True)
class Subgroup:
    """``per_class``, the balanced accuracy and the mean AUROC cover only the classes that occur in the subgroup."""

    n: int
    groups: int
    too_small: bool
    balanced_accuracy: Estimate
    accuracy: Estimate
    cost_per_image: Estimate
    per_class: dict[str, Found]
    auroc: Estimate
    malignant: SubgroupCancers

    @property
    def n_classes(self) -> int:
        return len(self.per_class)


def score_trait(models: Contrast[Sample], labels: Labels, trait: str) -> dict[str, Subgroup]:
    """Each level of one of the labels' traits, in the order of ``level_order``."""
    codes, levels = pd.factorize(labels.traits[trait])
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    rows = dict(zip(levels.tolist(), members, strict=True))
    return {
        level: _subgroup(models.map(Sample.take, rows[level]), labels.classes)
        for level in sorted(rows, key=level_order)
    }


def level_order(level: str) -> tuple[bool, float, list[str | float], str]:
    """Numbers by size, then text whatever its case, with the numbers in it by size; ``unknown`` comes last."""
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", level):
        return False, float(level), [], level
    pieces = re.split(r"(\d+(?:\.\d+)?)", level.casefold())
    words: list[str | float] = [float(piece) if at % 2 else piece for at, piece in enumerate(pieces)]
    # An open band, such as "<30" or "under 30", stands by its number among the closed ones.
    bound = pieces[0].strip()
    if len(pieces) > 1 and bound in ("<", "<=", "≤", "under", "below"):
        return False, -math.inf, words, level
    if len(pieces) > 1 and bound in ("", ">", ">=", "≥", "over", "above"):
        return False, float(pieces[1]), words, level
    return level.casefold() == "unknown", math.inf, words, level


def count_missed(models: Contrast[Sample]) -> int | None:
    """``None`` if no class is known to be a cancer."""
    if not models.own.cancer.any():
        return None
    return int(models.own.missed().sum()) - (0 if models.baseline is None else int(models.baseline.missed().sum()))


def _subgroup(everything: Contrast[Sample], classes: Sequence[str]) -> Subgroup:
    models = everything.map(Sample.diagnosable)
    sample, per_class, sensitivities, areas = models.own, {}, Total(), Total()
    for at in sample.present():
        detection = models.map(Sample.of_class, at)
        sensitivity, area = detection.statistic(Detection.sensitivity), detection.statistic(Detection.auroc)
        sensitivities.add(sensitivity)
        areas.add(area)
        per_class[classes[at]] = Found(int(detection.own.positive.sum()), sensitivity.estimate(), area.estimate())
    cancers, groups = everything.map(Sample.of_referrals), everything.own.grouping.count
    is_mixed = sample.cancer.any() and not sample.cancer.all()
    return Subgroup(
        n=len(everything.own.targets),
        groups=groups,
        too_small=groups < FEW,
        balanced_accuracy=sensitivities.mean().estimate(),
        accuracy=models.estimate(Sample.accuracy),
        cost_per_image=models.estimate(Sample.cost_per_image),
        per_class=per_class,
        auroc=areas.mean_of_mirrors().estimate(),
        malignant=SubgroupCancers(
            n=int(cancers.own.positive.sum()),
            missed=count_missed(everything),
            share=everything.estimate(lambda each: each.missed_share(cancers.own.positive)),
            **{name: cancers.estimate(getattr(Detection, name)) if is_mixed else UNDEFINED for name in _OF_CANCERS},
        ),
    )
