"""Whether enough cancers are referred, in sentences and in tables."""

import math

from dermtail.evaluation.scores import Scores
from dermtail.evaluation.triage import NOT_PROVEN, Referred
from dermtail.report.tables import Rows, Table, table
from dermtail.report.wording import percent, plural


def sentences(scores: Scores) -> list[str]:
    """The verdict first; nothing if the cancers are not known."""
    if (triage := scores.triage) is None:
        return []
    per, target = scores.per, percent(triage.target, 6)
    said = [f"{triage.verdict.capitalize()}: the target of referring {target} of cancers."]
    if triage.cancers.n:
        limit = percent(math.floor(1000 * triage.lower_limit) / 1000)
        said.append(f"Cancers referred: {_share(triage.cancers)}, and at least {limit} with 95% confidence.")
    else:
        said.append(f"None of these {per}s is a cancer.")
    if triage.melanomas:
        said.append(f"Melanomas referred: {_share(triage.melanomas)}.")
    benign = f", and {percent(1 - triage.specificity.value)} of the benign ones" if triage.cancers.n < scores.n else ""
    said.append(f"In all, {percent(triage.referral_rate.value)} of the {per}s are referred{benign}.")
    if triage.cancers_needed:
        more = f"{triage.cancers_needed:,} more cancer{'s' * (triage.cancers_needed > 1)}"
        said.append(f"About {more} would settle it, if the sensitivity stayed as it is.")
    elif triage.verdict == NOT_PROVEN and not triage.threshold_set_here:
        said.append("The sensitivity is so near the target that no number of cancers would settle it.")
    if triage.by_decisions:
        said.append("There is no referral threshold, so a decision for a cancer counts as a referral.")
    elif triage.threshold_set_here and triage.threshold is not None:
        risk = percent(triage.threshold)
        said.append(f"The threshold, a risk of {risk}, was set on these same {per}s; confirm it on new ones.")
    return said


def by_diagnosis(scores: Scores) -> Table:
    assert scores.triage is not None
    rows: Rows = [
        [name, "cancer" if name in scores.malignant.classes else "benign", each.referred, each.n, each.share]
        for name, each in scores.triage.by_diagnosis.items()
    ]
    return table("referrals", "Referrals", ["Diagnosis", "Kind", "Referred", plural(scores.per), "Share"], rows)


def _share(each: Referred) -> str:
    return f"{percent(each.share.value)} ({each.referred:,} of {each.n:,})"
