import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

from dermtail.evaluation.calibration import reliability
from dermtail.evaluation.differences import differences
from dermtail.evaluation.ranking import Ranking, operating_points
from dermtail.evaluation.sample import Sample
from dermtail.evaluation.scores import score
from dermtail.evaluation.strata import Grouping
from dermtail.fusion.costs import Costs

EVEN = np.ones(2)


def limits(estimate):
    return estimate.low, estimate.high


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(("hits", "n"), [(58, 61), (4, 51), (0, 1), (1, 2), (28, 29), (29, 30), (400, 400)])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_share_has_the_exact_binomial_interval_of_its_groups(cases_of, hits, n, copies):
    called = np.repeat(np.arange(n) < hits, copies)
    cases = cases_of(np.ones(n * copies), called, np.arange(n).repeat(copies), site=["arm"] * n * copies)
    scores, expected = score(cases, EVEN), pytest.approx(stats.binomtest(hits, n).proportion_ci())
    assert limits(scores.per_class["mel"].sensitivity) == expected
    assert limits(scores.subgroups["site"]["arm"].accuracy) == expected
    assert limits(reliability(np.full(len(called), 0.5), called, cases.labels.groups)[0].observed) == expected


def test_a_predictive_value_has_width_when_the_calls_decide_it(cases_of):
    binary = score(cases_of([1] * 40 + [0] * 60, np.ones(100)), EVEN, ["mel"]).binary
    assert limits(binary.positive_predictive_value) == pytest.approx(stats.binomtest(40, 100).proportion_ci())


@pytest.mark.parametrize("signal", [1, 20])
def test_the_headline_auroc_of_two_classes_has_either_classs_interval(cases_of, signal):
    targets = np.arange(200) < 20
    scores = score(cases_of(targets, expit(signal * (targets - 0.5) + np.random.default_rng(0).normal(size=200))), EVEN)
    assert scores.auroc.high - scores.auroc.low > 0.1
    for each in scores.per_class.values():
        assert limits(scores.auroc) == pytest.approx(limits(each.auroc))


def test_the_calibration_error_has_no_interval(cases_of):
    result = score(cases_of([0, 1, 1], [0.05, 0.05, 0.65]), EVEN).to_dict()
    assert result["calibration_error"] == pytest.approx(1.25 / 3)
    assert result["intervals"]["calibration_error"] is None


def test_a_saving_has_the_limits_of_the_cost(cases_of):
    costs = Costs("table", ("nv", "mel"), ("discharge", "refer"), ((0, 1), (20, 0)))
    decisions = ("discharge",) * 50 + ("refer",) * 18
    scores = score(cases_of([0] * 60 + [1] * 8, np.zeros(68), costs=costs, decisions=decisions), EVEN)
    always, cost = scores.actions.always["refer"], scores.total_cost
    assert (always.total_cost, cost.value) == (60, 10)
    assert limits(always.saving) == pytest.approx((60 - cost.high, 60 - cost.low))
    assert always.saving.low < 0, "eight melanomas, all referred, don't show that none would be missed"


@pytest.mark.parametrize("figure", [Ranking.auroc, Ranking.average_precision, lambda each: each.partial_auc(0.8)])
@pytest.mark.parametrize("decimals", [0, 6])
def test_an_areas_variance_is_that_of_leaving_out_each_group(figure, decimals):
    rng, groups = np.random.default_rng(0), np.arange(300).repeat(2)
    positive = groups < 123
    scores = (positive + rng.normal(size=300)[groups] + rng.normal(size=600) / 2).round(decimals)

    def area(rows):
        return figure(Ranking(scores[rows], positive[rows], Grouping(groups[rows])))

    jackknife = 299 * np.var([area(groups != group).value for group in range(300)])
    assert area(groups >= 0).variance() == pytest.approx(jackknife, rel=0.06)


def test_areas_and_thresholds_hold_just_past_thirty_positives():
    rng, positive, grouping = np.random.default_rng(0), np.arange(300) < 32, Grouping(np.arange(300))
    rankings = [Ranking(2 * positive + rng.normal(size=300), positive, grouping) for _ in range(400)]

    def specificity(miss_rate):
        return stats.norm.cdf(2 + stats.norm.ppf(miss_rate))

    partial, area = (integrate.quad(specificity, 0, end)[0] for end in (0.2, 1))
    at_80 = specificity(0.2)
    assert np.mean([holds(each.auroc().estimate(), area) for each in rankings]) >= 0.93
    assert np.mean([holds(each.partial_auc(0.8).estimate(), partial) for each in rankings]) >= 0.93
    assert np.mean([holds(operating_points(each)["80"].specificity, at_80) for each in rankings]) >= 0.93


def test_intervals_hold_when_a_tenth_of_the_patients_have_twenty_images(cases_of):
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.arange(40).repeat(np.where(rng.random(40) < 0.1, 20, 1))
        noise = 0.9**0.5 * rng.normal(size=40)[groups] + 0.1**0.5 * rng.normal(size=len(groups))
        sample = Sample.of(cases_of(groups < 20, expit(2 * (groups < 20) - 1 + noise), groups))
        area, balanced = sample.of_class(1).auroc().estimate(), sample.balanced_accuracy().estimate()
        held.append((holds(area, stats.norm.cdf(2**0.5)), holds(balanced, stats.norm.cdf(1))))
    assert np.mean(held, axis=0).min() >= 0.9


def test_macro_f1_holds_over_many_small_classes(cases_of):
    rng, classes, held = np.random.default_rng(0), tuple(f"c{at}" for at in range(100)), []
    for _ in range(40):
        targets = rng.integers(100, size=300)
        calls = np.where(rng.random(300) < 0.6, targets, (targets + rng.integers(1, 100, 300)) % 100)
        held.append(holds(Sample.of(cases_of(targets, np.eye(100)[calls], classes=classes)).macro_f1().estimate(), 0.6))
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize(("m", "each", "accuracy"), [(3, 10, 0.93), (2, 20, 0.94), (7, 10, 0.972)])
def test_macro_f1_holds_for_a_nearly_perfect_model(cases_of, m, each, accuracy):
    rng, classes, held = np.random.default_rng(0), tuple(f"c{at}" for at in range(m)), []
    targets = np.arange(m).repeat(each)
    for _ in range(300):
        calls = np.where(rng.random(m * each) < accuracy, targets, (targets + rng.integers(1, m, m * each)) % m)
        sample = Sample.of(cases_of(targets, np.eye(m)[calls], classes=classes))
        held.append(holds(sample.macro_f1().estimate(), accuracy))
    assert np.mean(held) >= 0.95


def each_interval(result):
    if isinstance(result, dict):
        for name, pair in result.get("intervals", {}).items():
            if pair is not None:
                yield result[name], *pair
        for part in result.values():
            yield from each_interval(part)


RISKS = st.sampled_from([0, 0.1, 0.5, 0.9, 1])


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5), RISKS, RISKS), min_size=1, max_size=12))
def test_every_interval_of_a_tiny_sample_has_width_and_holds_its_value(cases_of, rows):
    targets, groups, *risks = map(np.array, zip(*rows, strict=True))
    first, other = (cases_of(targets, each, groups, site=(groups % 2).astype(str)) for each in risks)
    for result in (score(first, EVEN, ["mel"]), differences(first, other, EVEN, ["mel"])):
        found = list(each_interval(json.loads(json.dumps(result.to_dict(), allow_nan=False))))
        assert found
        assert all(low <= value <= high and high - low > 1e-3 for value, low, high in found)
