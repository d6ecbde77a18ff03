"""Differences between methods that were each trained several times, with 95% intervals."""

import math
from collections.abc import Sequence

import numpy as np

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.intervals import UNDEFINED, Estimate, Statistic, Total, student_reach, without_interval
from dermtail.evaluation.metrics import ratio
from dermtail.evaluation.sample import Contrast
from dermtail.evaluation.strata import Grouping


def sensitivities(labels: Labels, calls: Ints) -> Floats:
    """``[class]``; NaN for a class that does not occur."""
    return ratio(np.bincount(labels.targets, calls == labels.targets, len(labels.classes)), labels.counts())


def paired_differences(labels: Labels, ours: Ints, theirs: Ints, tiers: Sequence[Ints]) -> list[Estimate]:
    """The gain in the mean sensitivity of each tier's classes, from ``[seed, row]`` calls on the same rows.

    Two uncertainties are added in quadrature: Student's t over the seeds' gains, and the paired interval over the
    lesions under the mean over the seeds. With one seed there is only the second.
    """
    grouping, found = Grouping(labels.groups), []
    right = Contrast(ours, theirs).map(lambda calls: (calls == labels.targets).mean(axis=0))
    by_seed = np.array([sensitivities(labels, a) - sensitivities(labels, b) for a, b in zip(ours, theirs, strict=True)])

    def gain(at: int) -> Statistic:
        rows = labels.targets == at
        return right.statistic(lambda each: grouping.stratum(rows).mean(each[rows], 0, 1))

    for tier in tiers:
        if not len(classes := tier[labels.counts()[tier] > 0]):
            found.append(UNDEFINED)
            continue
        lesions, seeds = Total(map(gain, classes)).mean(), by_seed[:, classes].mean(axis=1)
        reach = lesions.paired_reach()
        if len(seeds) > 1:
            reach = math.hypot(reach, student_reach(seeds.var(ddof=1) / len(seeds), len(seeds) - 1))
        found.append(Estimate(lesions.value, max(lesions.value - reach, -1), min(lesions.value + reach, 1)))
    return found


def unpaired_difference(ours: Floats, theirs: Floats) -> Estimate:
    """The difference between two means of independent proportions, with Welch's interval. NaN figures are left out."""
    samples = [each[~np.isnan(each)] for each in (ours, theirs)]
    if not min(sizes := np.array(list(map(len, samples)))):
        return UNDEFINED
    gap = float(samples[0].mean() - samples[1].mean())
    if min(sizes) < 2 or not (variances := np.array([each.var(ddof=1) for each in samples]) / sizes).any():
        return without_interval(gap)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    reach = student_reach(variances.sum(), freedom)
    return Estimate(gap, max(gap - reach, -1), min(gap + reach, 1))
