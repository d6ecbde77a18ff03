import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as reference

import dermtail
from dermtail.evaluation.ranking import Ranking
from dermtail.evaluation.strata import Grouping


def partial_auc(positive, scores, weights=None):
    """scikit-learn's area below 20% false alarms, with the classes swapped and its standardisation undone."""
    return 0.02 + 0.36 * (reference.roc_auc_score(~positive, -scores, max_fpr=0.2, sample_weight=weights) - 0.5)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 3)), min_size=2, max_size=30))
def test_the_areas_match_scikit_learns_with_ties_and_weights(rows):
    positive, scores, weights = map(np.array, zip(*rows, strict=True))
    assume(weights[positive].any() and weights[~positive].any())
    ranking = Ranking(scores.repeat(weights), positive.repeat(weights), Grouping(np.arange(weights.sum())))
    assert ranking.auroc().value == pytest.approx(reference.roc_auc_score(positive, scores, sample_weight=weights))
    assert ranking.partial_auc(0.8).value == pytest.approx(partial_auc(positive, scores, weights))
    expected = reference.average_precision_score(positive, scores, sample_weight=weights)
    assert ranking.average_precision().value == pytest.approx(expected)


def test_one_positive_in_a_thousand(tmp_path):
    positive = np.arange(12_000) % 1000 == 0
    p = 1 / (1 + np.exp(2 - 2 * positive - np.random.default_rng(0).normal(size=len(positive))))
    pd.DataFrame({"0": 1 - p, "1": p}).to_csv(tmp_path / "p.csv", index_label="image")
    pd.DataFrame({"target": positive.astype(int)}).to_csv(tmp_path / "t.csv", index_label="image")
    binary = dermtail.evaluate(tmp_path / "p.csv", tmp_path / "t.csv", report=tmp_path / "r.html").binary
    assert (binary.positive, binary.prevalence) == ("1", 0.001)
    assert binary.positive_predictive_value.value == pytest.approx(positive[p > 0.5].mean())
    assert binary.negative_predictive_value.value == pytest.approx(1 - positive[p < 0.5].mean())
    assert binary.partial_auc.low < binary.partial_auc.value == pytest.approx(partial_auc(positive, p))
    assert binary.average_precision.value == pytest.approx(reference.average_precision_score(positive, p))
    assert "Precision against recall" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_subgroups_by_hand(write, run, tmp_path):
    # Forty women, of whom every fourth is called wrongly, and two men.
    rows = [(f"w{at}", "mel" if at < 20 else "nv", "F", at % 4 > 0) for at in range(40)]
    rows += [("m0", "nv", "male", True), ("m1", "nv", "M", False)]
    truth = write("image,dx,Sex,clinic\n" + "".join(f"{image},{dx},{sex},<b>\n" for image, dx, sex, _ in rows))
    calls = (f"{image},{'1,0' if (dx == 'mel') == right else '0,1'}\n" for image, dx, _, right in rows)
    command = ("evaluate", write("image,mel,nv\n" + "".join(calls), "p.csv"), "--truth", truth, "--cost", "accuracy")
    women, men = json.loads(run(*command, "--by", "sex", "--json")[1])["subgroups"]["sex"].values()
    assert (women["n"], women["balanced_accuracy"], women["cost_per_image"], women["too_small"]) == (
        40,
        0.75,
        0.25,
        False,
    )
    assert (men["accuracy"], men["too_small"], list(men["per_class"])) == (0.5, True, ["nv"])
    assert men["intervals"]["accuracy"] == pytest.approx([1 - 0.975**0.5, 0.975**0.5])
    assert "male *" in run(*command, "--by", "sex", "--by", "clinic", "--report", tmp_path / "r.html")[1]
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "male *" in page
    assert "&lt;b&gt;" in page
    assert "Choose from: image, dx, Sex, clinic" in run(*command, "--by", "age")[2]
