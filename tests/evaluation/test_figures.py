import math

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, logit, softmax
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from dermtail.evaluation.sample import Sample
from dermtail.evaluation.scores import score
from dermtail.evaluation.subgroups import level_order
from dermtail.fusion.costs import Costs

THREE = ("nv", "mel", "ak")


@pytest.fixture(scope="module")
def overconfident(cases_of):
    """Logits twice as large as they should be."""
    rng = np.random.default_rng(0)
    targets = rng.choice(3, 3000, p=[0.7, 0.2, 0.1])
    logits = 1.2 * (1.2 * np.eye(3)[targets] + rng.normal(size=(3000, 3))) + np.log([0.7, 0.2, 0.1])
    cases = cases_of(targets, softmax(2 * logits, axis=1), classes=THREE, site=rng.choice(["arm", "leg"], 3000))
    return cases, score(cases, np.ones(3), ["mel", "ak"])


def test_f1_and_aurocs_match_scikit_learn(overconfident):
    cases, scores = overconfident
    targets, probabilities = cases.labels.targets, cases.predictions.probabilities
    expected = reference.f1_score(targets, cases.calls, average=None)
    assert [each.f1.value for each in scores.per_class.values()] == pytest.approx(expected)
    assert scores.macro_f1.value == pytest.approx(expected.mean())
    assert scores.malignant.auroc.value == pytest.approx(reference.roc_auc_score(targets > 0, -probabilities[:, 0]))
    arm = cases.labels.traits["site"] == "arm"
    expected = reference.roc_auc_score(targets[arm], probabilities[arm], multi_class="ovr")
    assert scores.subgroups["site"]["arm"].auroc.value == pytest.approx(expected)


def test_a_class_that_is_only_called_counts_in_macro_f1(cases_of):
    scores = score(cases_of([0, 0, 1], np.eye(3)[[0, 2, 1]], classes=THREE), np.ones(3))
    assert scores.macro_f1.value == pytest.approx(reference.f1_score([0, 0, 1], [0, 2, 1], average="macro"))


def test_calibration_matches_logistic_regression(overconfident):
    cases, scores = overconfident
    positive, risks = cases.labels.targets == 1, cases.predictions.probabilities[:, 1]
    logits, own = logit(risks), scores.per_class["mel"]
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None], positive)
    assert own.calibration_slope.value == pytest.approx(fitted.coef_[0, 0], abs=1e-4)
    offset = optimize.brentq(lambda offset: (expit(offset + logits) - positive).sum(), -5, 5)
    assert own.calibration_intercept.value == pytest.approx(offset, abs=1e-4)
    assert 0.44 < scores.calibration_slope.low < 0.5 < scores.calibration_slope.high < 0.56


@pytest.mark.parametrize("risks", [[0.1, 0.2, 0.7, 0.9], [0.3] * 4, [0, 1, 0, 1]], ids=["apart", "constant", "hard"])
def test_a_slope_that_no_fit_determines_is_undefined(cases_of, risks):
    assert math.isnan(score(cases_of([0, 0, 1, 1], risks), np.ones(2)).calibration_slope.value)


@pytest.mark.parametrize("sharpness", [8, 100])
def test_calibration_takes_extreme_probabilities_as_they_are(cases_of, sharpness):
    rng, positive = np.random.default_rng(0), np.arange(600) < 200
    logits = sharpness * (2 * positive - 1 + rng.normal(size=600))
    own = score(cases_of(positive, np.stack([expit(-logits), expit(logits)], axis=1)), np.ones(2), ["mel"]).malignant
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(logits[:, None] / sharpness, positive)
    assert own.calibration_slope.value == pytest.approx(fitted.coef_[0, 0] / sharpness, rel=1e-3)
    offset = optimize.brentq(lambda offset: (expit(offset + logits) - positive).sum(), -200, 200)
    assert own.calibration_intercept.value == pytest.approx(offset, abs=1e-3)


def test_a_rare_cancers_decision_curve_has_points_below_its_prevalence(cases_of):
    positive = np.arange(2000) < 2
    curve = score(cases_of(positive, np.where(positive, 0.002, 0.0004)), np.ones(2), ["mel"]).malignant.net_benefit
    assert sum(threshold < 0.001 for threshold in curve.thresholds) >= 10
    assert curve.model[curve.thresholds.index(0.0005)] == pytest.approx(0.001)


def test_specificity_at_a_sensitivity_is_on_the_roc_curve(overconfident):
    cases, scores = overconfident
    curve = reference.roc_curve(
        cases.labels.targets == 2, cases.predictions.probabilities[:, 2], drop_intermediate=False
    )
    points = scores.per_class["ak"].specificity_at
    for percent, point in points.items():
        alarms, hits, threshold = (each[np.argmax(curve[1] >= int(percent) / 100)] for each in curve)
        assert (point.specificity.value, point.sensitivity, point.threshold) == pytest.approx(
            (1 - alarms, hits, threshold)
        )
    # Some 300 positives may all lie above the threshold for 99%.
    assert [percent for percent, point in points.items() if math.isnan(point.specificity.low)] == ["99"]


def test_net_benefit_by_hand(cases_of):
    curve = score(cases_of([1, 1, 0, 0, 0], [0.9, 0.1, 0.2, 0.6, 0.05]), np.ones(2), ["mel"]).malignant.net_benefit
    at = curve.thresholds.index(0.2)
    assert (curve.model[at], curve.treat_all[at]) == pytest.approx(((1 - 2 / 4) / 5, (2 - 3 / 4) / 5))


def test_a_cancer_called_another_cancer_is_not_missed(cases_of):
    cases = cases_of([0, 1, 1, 1, 2], np.eye(3)[[1, 0, 1, 2, 0]], classes=THREE)
    found = score(cases, np.ones(3), ["mel", "ak"]).malignant
    assert (found.classes, found.benign, found.n, found.missed) == (("mel", "ak"), ("nv",), 4, 2)
    assert [(each.n, each.missed) for each in found.cancers.values()] == [(3, 1), (1, 1)]
    assert Sample.of(cases, ["mel", "ak"]).missed().tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("malignant", [(), THREE])
def test_with_one_kind_of_class_nothing_is_claimed(cases_of, malignant):
    found = score(cases_of([0, 1, 2], np.eye(3), classes=THREE), np.ones(3), malignant).to_dict()["malignant"]
    assert found["classes"] == list(malignant)
    assert [found[name] for name in ("sensitivity", "specificity", "auroc", "net_benefit")] == [None] * 4


@pytest.mark.parametrize(
    ("values", "malignant", "expected"),
    [
        (((0, 1), (20, 0), (1, 2)), THREE[1:], {"mel": (1, ("discharge",)), "ak": (2, ("discharge",))}),
        (((5, 0), (20, 0), (1, 2)), THREE, {"nv": (1, ("discharge",)), "mel": (1, ("discharge",))}),
        (((1, 0), (20, 0), (2, 0)), THREE[1:], {"mel": (2, ("nv",)), "ak": (3, ("nv",))}),
    ],
    ids=["a mild cancer is best discharged", "no benign class", "one action suits all, so the calls count"],
)
def test_each_cancer_is_counted_under_any_costs(cases_of, values, malignant, expected):
    costs = Costs("table", THREE, ("discharge", "refer"), values)
    decisions = ("discharge", "discharge", "refer", "discharge", "discharge", "refer")
    cases = cases_of([0, 1, 1, 2, 2, 2], np.eye(3)[[0] * 6], classes=THREE, costs=costs, decisions=decisions)
    scores = score(cases, np.ones(3), malignant)
    found = {name: (each.missed, each.decisions) for name, each in scores.actions.missed_cancers.items()}
    assert tuple(found) == malignant
    assert found.items() >= expected.items()


def test_too_much_care_is_no_miss(cases_of):
    costs = Costs("table", THREE, ("dismiss", "treat", "excise"), ((0, 1, 3), (20, 20, 0), (2, 0, 5)))
    cases = cases_of([1, 2], np.eye(3)[[0, 0]], classes=THREE, costs=costs, decisions=("treat", "excise"))
    assert Sample.of(cases, THREE[1:]).missed().tolist() == [True, False]


@pytest.mark.parametrize(
    "levels",
    [
        ["-1", "2", "2.5", "10", "arm", "Back", "None", "Zone 2", "zone 10", "unknown"],
        ["<5", "5 to 29", "30 to 44", "75 and over", ">100", "unknown"],
        ["I", "II", "III", "IV", "V", "VI"],
    ],
)
def test_levels_come_in_a_natural_order(levels):
    backwards = levels[::-1]
    assert sorted(backwards, key=level_order) == levels


def test_progress_runs_to_its_end(overconfident):
    steps = []
    score(overconfident[0], np.ones(3), progress=steps.append)
    assert [step.done for step in steps] == list(range(steps[-1].total + 1))


def test_under_actions_sensitivity_and_specificity_are_those_of_the_actions(cases_of):
    costs = Costs("table", ("nv", "mel"), ("dismiss", "excise"), ((0, 1), (50, 0)))
    decisions = ("excise",) * 5 + ("dismiss",)
    cases = cases_of([1, 1, 0, 0, 0, 0], [0.9, 0.2, 0.3, 0.2, 0.1, 0.01], costs=costs, decisions=decisions)
    scores = score(cases, np.ones(2), ["mel"])
    found = scores.malignant
    assert (found.missed, found.sensitivity.value, found.specificity.value) == (0, 1, 0.25)
    assert (scores.binary.positive_predictive_value.value, scores.per_class["mel"].sensitivity.value) == (0.4, 0.5)


def test_a_readers_zeros_and_ones_have_one_operating_point(cases_of):
    scores = score(cases_of([1] * 10 + [0] * 10, [1] * 7 + [0] * 11 + [1] * 2), np.ones(2), ["mel"]).to_dict()
    found = scores["malignant"]
    assert (found["sensitivity"], found["specificity"], scores["calls_only"]) == (0.7, 0.8, True)
    assert {point["specificity"] for point in found["specificity_at"].values()} == {None}
    assert scores["auroc"] is scores["brier"] is scores["binary"]["average_precision"] is None
