from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from dermtail.errors import DermtailError
from dermtail.evaluation.differences import differences, headline_differences
from dermtail.evaluation.sample import Sample
from dermtail.evaluation.scores import score
from dermtail.evaluation.strata import Grouping

EVEN = np.ones(2)


def figures(result, path=()):
    """Each figure that can have an interval, by the keys that lead to it."""
    found = {(*path, name): result[name] for name in result.get("intervals", ())}
    for name, part in result.items():
        if isinstance(part, dict) and name != "intervals":
            found |= figures(part, (*path, name))
    return found


def pair(cases_of, rng, groups, signals=(1.5, 1.5), **traits):
    targets = groups % 4 == 0

    def noise():
        return 0.9 * rng.normal(size=groups.max() + 1)[groups] + 0.4 * rng.normal(size=len(groups))

    shared = noise()
    return [cases_of(targets, expit(s * (targets - 0.5) + shared + noise() / 2), groups, **traits) for s in signals]


def test_every_figure_is_the_later_models_less_the_firsts(cases_of):
    first, other = pair(cases_of, np.random.default_rng(0), np.arange(400), (1, 2), site=["arm"] * 200 + ["leg"] * 200)
    before, after = (score(each, EVEN, ["mel"]) for each in (first, other))
    found = differences(first, other, EVEN, ["mel"])
    old, new = figures(before.to_dict()), figures(after.to_dict())
    assert figures(found.to_dict()) == pytest.approx({path: new[path] - old[path] for path in old})
    assert found.malignant.cancers["mel"].missed == after.malignant.missed - before.malignant.missed < 0
    assert headline_differences(first, other).balanced_accuracy == found.balanced_accuracy
    assert found.auroc.low > 0
    assert found.auroc.high - found.auroc.low < before.auroc.high - before.auroc.low, "pairing narrows it"


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (3, 0), (8, 2), (12, 0), (30, 10), (60, 50)])
def test_a_difference_in_accuracy_agrees_with_mcnemars_exact_test(cases_of, gained, lost):
    rows = np.arange(300)
    first, other = (cases_of(np.ones(300), right) for right in (rows >= gained, rows < 300 - lost))
    found = headline_differences(first, other).accuracy
    assert found.low < found.value == pytest.approx((gained - lost) / 300)
    assert (found.low > 0) == (gained > 0 and stats.binomtest(gained, gained + lost).pvalue < 0.05)


@pytest.mark.parametrize("largest", [1, 20])
def test_equal_models_seldom_differ(cases_of, largest):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(300):
        first, other = pair(cases_of, rng, np.arange(100).repeat(np.where(rng.random(100) < 0.1, largest, 1)))
        headline = headline_differences(first, other)
        area = Sample.of(other).of_class(1).auroc().minus(Sample.of(first).of_class(1).auroc()).estimate()
        alarms.append([not each.low <= 0 <= each.high for each in (*vars(headline).values(), area)])
    assert np.mean(alarms, axis=0).max() <= 0.07


def test_other_cases_are_refused(cases_of):
    with pytest.raises(DermtailError, match="same images"):
        headline_differences(cases_of([0, 1], [0, 1]), cases_of([1, 0], [0, 1]))


@pytest.mark.parametrize(("n", "gained", "lost"), [(100, 7.4, 0), (300, 14.2, 0), (1000, 4.7, 0), (100, 12, 12)])
def test_a_difference_of_shares_holds_95_percent_over_all_outcomes(n, gained, lost):
    """The counts are expected ones. Without a continuity correction, the second case holds 93.8%."""
    rows, stratum, held = np.arange(n), Grouping(np.arange(n)).whole, 0.0
    for b, c in product(range(36), range(30 if lost else 1)):
        found = stratum.share(rows < n - c).minus(stratum.share(rows >= b)).estimate()
        if found.low <= (gained - lost) / n <= found.high:
            held += stats.binom.pmf(b, n, gained / n) * stats.binom.pmf(c, n - b, lost / (n - gained))
    assert 0.95 <= held < 0.99
