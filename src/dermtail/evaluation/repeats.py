"""Differences between methods that were each trained several times, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.evaluation.intervals import FEW, UNDEFINED, Estimate, Figures, percentile, resample
from dermtail.evaluation.metrics import ratio, tally


def sensitivities(labels: Labels, calls: Ints) -> Floats:
    """``[class]``; NaN for a class that does not occur."""
    return ratio(np.bincount(labels.targets, calls == labels.targets, len(labels.classes)), labels.counts())


def paired_differences(labels: Labels, ours: Ints, theirs: Ints, tiers: Sequence[Ints]) -> list[Estimate]:
    """The gain in the mean sensitivity of each tier's classes, from ``[seed, row]`` calls on the same rows.

    Two uncertainties are added in quadrature: Student's t over the seeds' gains, and a resampling of the lesions under
    the mean over the seeds. With one seed there is only the second. A class of few lesions gets at least the variance
    that Agresti and Min give to pairs which all agree, where resampling would give it none.
    """
    m = len(labels.classes)
    gains = (ours == labels.targets).astype(float) - (theirs == labels.targets)
    by_seed = ratio(tally(labels.targets, m, gains.T), labels.counts()[:, None])

    def statistic(weights: Floats) -> Figures:
        gained = tally(labels.targets, m, weights * gains.mean(axis=0)[:, None])
        return {"gain": ratio(gained, tally(labels.targets, m, weights))}

    (figures,) = resample(labels, [statistic])
    sizes, found = labels.group_counts(), []
    lacking = np.maximum((sizes < FEW) / (sizes + 2) ** 2 - figures["gain"][:, 1:].var(axis=1), 0)
    for tier in tiers:
        if not len(classes := tier[labels.counts()[tier] > 0]):
            found.append(UNDEFINED)
            continue
        lesions, seeds = percentile(figures["gain"][classes].mean(axis=0)), by_seed[classes].mean(axis=0)
        reach = stats.t.ppf(0.975, len(seeds) - 1) * seeds.std(ddof=1) / len(seeds) ** 0.5 if len(seeds) > 1 else 0
        reach = np.hypot(reach, stats.norm.ppf(0.975) * lacking[classes].sum() ** 0.5 / len(classes))
        below, above = (float(np.hypot(lesions.value - limit, reach)) for limit in (lesions.low, lesions.high))
        found.append(Estimate(lesions.value, max(lesions.value - below, -1), min(lesions.value + above, 1)))
    return found


def unpaired_difference(ours: Floats, theirs: Floats) -> Estimate:
    """The difference between two means of independent proportions, with Welch's interval. NaN figures are left out."""
    samples = [each[~np.isnan(each)] for each in (ours, theirs)]
    if not min(sizes := np.array(list(map(len, samples)))):
        return UNDEFINED
    gap = float(samples[0].mean() - samples[1].mean())
    if min(sizes) < 2 or not (variances := np.array([each.var(ddof=1) for each in samples]) / sizes).any():
        return Estimate(gap, np.nan, np.nan)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    reach = float(stats.t.ppf(0.975, freedom) * variances.sum() ** 0.5)
    return Estimate(gap, max(gap - reach, -1), min(gap + reach, 1))
