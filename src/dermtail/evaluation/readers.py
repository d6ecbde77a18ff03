"""People's decisions beside a model's referrals, on the cases that each of them read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from dermtail.data.arrays import Bools, Floats
from dermtail.evaluation.intervals import UNDEFINED, Estimate, without_interval
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.strata import Grouping


@dataclass(frozen=True)
class ReaderScores:
    """On the ``n`` cases that one reader read. Each gain is the model's figure less the reader's, and is paired.

    ``agreement`` is the share of the cases on which the two decide alike, and ``kappa`` is Cohen's.
    """

    n: int
    sensitivity: Estimate
    specificity: Estimate
    sensitivity_gain: Estimate
    specificity_gain: Estimate
    agreement: Estimate
    kappa: Estimate


@dataclass(frozen=True)
class Readers:
    """``kappa`` is the mean of Cohen's over the pairs of readers, which is Light's. It has no interval."""

    each: dict[str, ReaderScores]
    kappa: Estimate


def score_readers(model: Sample, decisions: Mapping[str, Floats]) -> Readers:
    """``decisions`` has each reader's ``[row]``: 1, 0 or NaN."""
    each, pairs = {}, []
    for name, own in decisions.items():
        sample = model.take(rows := np.flatnonzero(~np.isnan(own)))
        reader = replace(sample, referred=own[rows] == 1).of_referrals()
        gains = Contrast(sample.of_referrals(), reader)
        each[name] = ReaderScores(
            len(rows),
            reader.sensitivity().estimate(),
            reader.specificity().estimate(),
            gains.estimate(Detection.sensitivity),
            gains.estimate(Detection.specificity),
            sample.grouping.whole.share(sample.referred == reader.called).estimate(),
            kappa(sample.referred, reader.called, sample.grouping),
        )
    for first, second in combinations(decisions.values(), 2):
        if (both := ~np.isnan(first + second)).any():
            pairs.append(kappa(first[both] == 1, second[both] == 1, Grouping(model.grouping.numbers[both])).value)
    defined = [value for value in pairs if not np.isnan(value)]
    return Readers(each, without_interval(float(np.mean(defined))) if defined else UNDEFINED)


def kappa(first: Bools, second: Bools, grouping: Grouping) -> Estimate:
    """``(agreement − chance) / (1 − chance)``, with the delta method's variance over the groups."""
    p, q, alike = float(first.mean()), float(second.mean()), first == second
    if (chance := p * q + (1 - p) * (1 - q)) == 1:
        return UNDEFINED
    value = (float(alike.mean()) - chance) / (1 - chance)
    by_chance = (first - p) * (2 * q - 1) + (second - q) * (2 * p - 1)
    moves = (alike - alike.mean() - (1 - value) * by_chance) / (1 - chance)
    return grouping.whole.statistic(value, grouping.whole.influence(moves), -1, 1).estimate()
