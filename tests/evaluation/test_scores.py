import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as reference

from dermtail.data.labels.labels import Labels
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.isic import isic_submission
from dermtail.evaluation.scores import score
from dermtail.fusion.costs import error_costs
from dermtail.predictions.table import Predictions


def scored(targets, probabilities, groups=None, training=(80, 19, 1)):
    ids, classes = tuple(map(str, range(len(targets)))), ("a", "b", "c")
    labels = Labels(ids, classes, np.array(targets), np.arange(len(ids)) if groups is None else groups, "lesion")
    cases = make_cases(labels, Predictions(ids, classes, probabilities), error_costs(classes, balanced=True))
    return score(cases, np.array(training))


def noisy(counts, seed=0):
    targets = np.repeat([0, 1, 2], counts)
    rng = np.random.default_rng(seed)
    return targets, np.array([rng.multinomial(20, rng.dirichlet(1 + 1.5 * row)) / 20 for row in np.eye(3)[targets]])


def test_figures_match_scikit_learn_with_ties():
    targets, probabilities = noisy([300, 100, 40])
    scores, calls = scored(targets, probabilities), probabilities.argmax(axis=1)
    balanced = reference.balanced_accuracy_score(targets, calls)
    assert scores.balanced_accuracy.value == pytest.approx(balanced)
    assert scores.accuracy.value == pytest.approx(reference.accuracy_score(targets, calls))
    assert scores.auroc.value == pytest.approx(reference.roc_auc_score(targets, probabilities, multi_class="ovr"))
    assert scores.brier.value == pytest.approx(reference.brier_score_loss(targets, probabilities))
    assert scores.total_cost.value == pytest.approx(440 * 3 * (1 - balanced))
    assert scores.confusion == reference.confusion_matrix(targets, calls).tolist()
    assert scores.per_class["b"].specificity.value == pytest.approx(reference.recall_score(targets != 1, calls != 1))
    head = reference.recall_score(targets, calls, labels=[0, 1], average="macro")
    assert scores.tiers["head"].sensitivity.value == pytest.approx(head)
    assert [each.tier for each in scores.per_class.values()] == ["head", "head", "tail"]


def test_more_photographs_of_the_same_lesions_do_not_narrow_an_interval():
    targets, probabilities = noisy([200, 200, 200])
    once = scored(targets, probabilities).accuracy
    rows = np.repeat(np.arange(600), 4)
    repeated = scored(targets[rows], probabilities[rows], groups=rows).accuracy
    expected = 2 * 1.96 * np.sqrt(once.value * (1 - once.value) / 600)
    assert [once.high - once.low, repeated.high - repeated.low] == pytest.approx([expected] * 2, rel=0.12)


@pytest.mark.parametrize("found", [0, 6, 8])
def test_a_class_with_few_lesions_gets_an_exact_interval(found):
    scores = scored([0] * 50 + [2] * 8, np.eye(3)[[0] * 50 + [2] * found + [0] * (8 - found)])
    sensitivity = scores.per_class["c"].sensitivity
    assert (sensitivity.low, sensitivity.high) == pytest.approx(binomtest(found, 8).proportion_ci())
    assert scores.balanced_accuracy.high - scores.balanced_accuracy.low > 0.15
    # Under balanced costs, the total is images × classes × (1 − balanced accuracy).
    limits = [116 * (1 - scores.balanced_accuracy.high), 116 * (1 - scores.balanced_accuracy.low)]
    assert [scores.total_cost.low, scores.total_cost.high] == pytest.approx(limits, abs=1e-9)


def test_the_balanced_accuracy_interval_covers_the_truth_with_a_small_class():
    rng, targets = np.random.default_rng(0), np.repeat([0, 1, 2], [100, 40, 8])
    covered = 0
    for _ in range(100):
        calls = np.where(rng.random(148) < np.array([0.9, 0.7, 0.8])[targets], targets, (targets + 1) % 3)
        estimate = scored(targets, np.eye(3)[calls]).balanced_accuracy
        covered += estimate.low <= 0.8 <= estimate.high
    assert covered >= 93


def test_an_absent_class_is_undefined_and_left_out_of_the_means():
    result = json.loads(json.dumps(scored([0, 0, 2, 2], np.eye(3)[[0, 1, 2, 2]]).to_dict(), allow_nan=False))
    assert result["per_class"]["b"]["sensitivity"] is None
    assert result["balanced_accuracy"] == 0.75


def test_an_isic_submission_has_the_official_columns_and_an_even_mix():
    classes, prevalence = (
        ("ak", "bcc", "bkl", "df", "mel", "nv", "scc", "vasc"),
        np.array([1, 1, 1, 1, 1, 13, 1, 1]) / 20,
    )
    predictions = Predictions(("x",), classes, np.array([[0, 0, 0, 0, 0.35, 0.65, 0, 0]]), ("mel",))
    frame = isic_submission(predictions, prevalence).to_frame()
    assert list(frame) == ["image", "MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"]
    assert frame.loc[0, ["MEL", "NV", "UNK"]].tolist() == pytest.approx([7 / 8, 1 / 8, 0])
