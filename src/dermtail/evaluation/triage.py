"""Referring cancers: setting the threshold on the risk, and judging whether the referrals reach their target."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from dermtail import notes
from dermtail.data.arrays import Bools, Floats, Ints
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import is_melanoma_name
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.intervals import TAIL, Estimate, Statistic
from dermtail.evaluation.sample import Contrast, Detection, Sample
from dermtail.evaluation.strata import Grouping
from dermtail.predictions.table import Referral

DEFAULT_TARGET = 0.95
MET, NOT_PROVEN, MISSED = "met", "not proven", "missed"

_MOST_NEEDED = 1_000_000


@dataclass(frozen=True)
class Referred:
    """Of ``n`` rows, so many were ``referred``."""

    n: int
    referred: int
    share: Estimate


@dataclass(frozen=True)
class TriageFigures:
    """What one model's `Triage` and two models' differences both have."""

    sensitivity: Estimate
    specificity: Estimate
    referral_rate: Estimate
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate
    cancers: Referred
    melanomas: Referred | None
    by_diagnosis: dict[str, Referred]


@dataclass(frozen=True)
class Triage(TriageFigures):
    """Whether the referrals find the share of the cancers that was asked for.

    Attributes:
        verdict: `"met"` if the sensitivity reaches the target with 95% confidence, `"missed"` if it falls short with
            that confidence, and otherwise `"not proven"`.
        target: The share of the cancers to be referred.
        sensitivity: The share of the cancers that were referred.
        lower_limit: What the sensitivity is at least, with 95% confidence. It is one-sided, unlike the intervals.
        specificity: The share of the benign rows that were not referred.
        referral_rate: The share of all rows that were referred.
        positive_predictive_value: The share of the referred rows that are cancers.
        negative_predictive_value: The share of the other rows that are benign.
        cancers: Their number `n`, how many were `referred`, and that `share`.
        melanomas: The same for the melanomas, which are known by their names; `None` if there is none.
        by_diagnosis: The same for each true diagnosis.
        cancers_needed: How many more cancers would settle the verdict, if the sensitivity stayed as it is: 0 if it is
            settled, and `None` if no number would.
        threshold: The least risk that is referred, if that is known.
        by_decisions: Whether the table has no referrals, so that a decision for a cancer counts as one.
        threshold_set_here: Whether these rows chose the threshold, and so are no independent test of it.
    """

    verdict: str
    target: float
    lower_limit: float
    cancers_needed: int | None
    threshold: float | None
    by_decisions: bool
    threshold_set_here: bool


def set_referral(labels: Labels, risk: Floats, cancers: Sequence[str], target: float) -> Referral | None:
    """The highest threshold that refers the ``target`` share of the cancers with 95% confidence; ``None`` with none.

    Commoner cancers could hide the melanomas, so it is lowered until it misses at most twice that share of those.
    If the cancers are too few to promise the target, it is at most a half.
    """
    rows = np.isin(labels.classes, cancers)[labels.targets]
    if not rows.any():
        return None
    threshold, promised = _tolerance_limit(risk[rows], labels.groups[rows], target)
    names = labels.names()
    melanomas = np.isin(names, list(filter(is_melanoma_name, set(names[rows]))))
    if melanomas.any() and target > 0.5:
        own = _tolerance_limit(risk[melanomas], labels.groups[melanomas], 2 * target - 1)[0]
        if own < threshold:
            more = np.mean((own <= risk[~rows]) & (risk[~rows] < threshold)) if not rows.all() else 0
            notes.remark(
                f"The melanomas lower the threshold from a risk of {100 * threshold:.3g}% to {100 * own:.3g}%, which "
                f"refers a further {more:.0%} of the benign {labels.per}s. With few melanomas one of them sets it, so "
                "check the labels of those with the least risk.",
                public=True,
            )
            threshold = own
    return Referral(target, threshold if promised == target else min(threshold, 0.5), promised)


def _tolerance_limit(risk: Floats, groups: Ints, target: float) -> tuple[float, float]:
    """The highest risk that this share of new rows reach, or else the lowest one; and the share that reach it.

    For independent rows this is Wilks's limit.
    """
    stratum, levels = Grouping(groups).whole, np.unique(risk).tolist()

    def limit(level: float) -> float:
        return stratum.share(risk >= level).one_sided_limits()[0]

    if reaching := bisect_left(levels, True, key=lambda level: limit(level) < target):
        return levels[reaching - 1], target
    return levels[0], math.floor(1000 * limit(levels[0])) / 1000


def triage_figures(models: Contrast[Sample], classes: Sequence[str]) -> TriageFigures | None:
    """``None`` unless the model has both cancers and benign classes."""
    sample, detection = models.own, models.map(Sample.of_referrals)
    if sample.cancer.all() or not sample.cancer.any():
        return None

    def referred(rows: Bools) -> Referred:
        count = sample.referred[rows].sum() - (0 if models.baseline is None else models.baseline.referred[rows].sum())
        return Referred(
            int(rows.sum()), int(count), models.estimate(lambda own: own.grouping.share(own.referred, rows))
        )

    cancers, benign = (sample.diagnoses(classes, kind) for kind in (True, False))
    melanomas = np.isin(sample.names, list(filter(is_melanoma_name, cancers)))
    return TriageFigures(
        sensitivity=detection.estimate(Detection.sensitivity),
        specificity=detection.estimate(Detection.specificity),
        referral_rate=models.estimate(lambda own: own.grouping.whole.share(own.referred)),
        positive_predictive_value=detection.estimate(Detection.positive_predictive_value),
        negative_predictive_value=detection.estimate(Detection.negative_predictive_value),
        cancers=referred(detection.own.positive),
        melanomas=referred(melanomas) if melanomas.any() else None,
        by_diagnosis={name: referred(rows) for name in (*cancers, *benign) if (rows := sample.names == name).any()},
    )


def judge(figures: TriageFigures, sample: Sample, cases: Cases) -> Triage:
    referral, found = cases.predictions.referral, sample.of_referrals().sensitivity()
    target = cases.refer or (referral.target if referral else DEFAULT_TARGET)
    low, high = found.one_sided_limits() if found.defined else (math.nan, math.nan)
    verdict = MET if low >= target else MISSED if high < target else NOT_PROVEN
    needed = _cancers_needed(found, figures.cancers.n, target) if verdict == NOT_PROVEN else 0
    if cases.threshold_set_here and cases.refer:  # No model has this threshold, and a test set can't prove its own.
        verdict, needed = NOT_PROVEN, None
    return Triage(
        **vars(figures),
        verdict=verdict,
        target=target,
        lower_limit=low,
        cancers_needed=needed,
        threshold=referral.threshold if referral else None,
        by_decisions=cases.predictions.refer is None,
        threshold_set_here=cases.threshold_set_here,
    )


def _cancers_needed(found: Statistic, n: int, target: float) -> int | None:
    """By Clopper and Pearson's limit, for cancers that come in groups as these do. With none yet, if none is missed."""
    share, worth = (found.value, found.size / n) if n else (1.0, 1.0)
    if 0 < share < 1 and found.size > 1 and found.variance():
        worth = share * (1 - share) / (found.variance() * (1 - 1 / found.size)) / n
    if share < target:
        share, target = 1 - share, 1 - target

    def settles(more: int) -> bool:
        size = (n + more) * worth
        return bool(betaincinv(share * size, (1 - share) * size + 1, 2 * TAIL) >= target)

    more = bisect_left(range(_MOST_NEEDED), True, lo=1, key=settles)
    return more if more < _MOST_NEEDED else None
