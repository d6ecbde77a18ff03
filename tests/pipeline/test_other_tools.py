"""Tables of predictions as other tools write them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import dermtail
from dermtail import DermtailError

RNG = np.random.default_rng(0)
SICK = np.arange(60) % 3 == 0
RISK = np.clip(0.35 + 0.25 * SICK + RNG.normal(0, 0.15, 60), 0.01, 0.99).round(4)
IDS = pd.Index([f"i{at}" for at in range(60)], name="image")
TRUTH = pd.Series(np.where(SICK, "mel", "nv"), IDS, name="label")
RIGHT = np.mean((RISK > 0.5) == SICK)
EXTRAS = {"case": [f"{at}b" for at in range(60)], "fold": np.arange(60) % 2, "age": 50, "target": SICK.astype(int)}


def table(**columns):
    return pd.DataFrame(columns, IDS)


@pytest.mark.parametrize(
    ("columns", "note"),
    [
        ({"prob_mel": RISK, "prob_nv": 1 - RISK}, "'prob_mel' is mel"),
        ({"P(NV)": 1 - RISK, "P(MEL)": RISK}, "'P(NV)' is NV"),
        ({"mel_score": RISK, "nv_score": 1 - RISK, "true_mel": 1 * SICK, "true_nv": 1 - SICK}, "true_mel, true_nv"),
        ({"mel": RISK, "nv": 1 - RISK, **EXTRAS}, "case, fold, age, target"),
        ({"p_mel": RISK, "p_nv": 1 - RISK, "confidence": np.maximum(RISK, 1 - RISK)}, "confidence"),
        ({"Prob mel": RISK, "Prob nv": 1 - RISK}, "'Prob mel' is mel."),
        ({"target": RISK}, "probability of mel"),
        ({"prob_nv": 1 - RISK, "fold": EXTRAS["fold"]}, "probability of nv"),
    ],
)
def test_each_gives_the_clean_tables_scores(caplog, columns, note):
    caplog.set_level("INFO")
    scores = dermtail.evaluate(table(**columns), TRUTH)
    assert (scores.accuracy.value, scores.auroc.value) == pytest.approx((RIGHT, roc_auc_score(SICK, RISK)))
    assert len(scores.malignant.classes) == 1
    assert note in caplog.text


def test_such_tables_are_fused_and_predicted_from(tmp_path):
    members = {"kaggle": table(target=RISK), "other": table(prob_0=1 - RISK, prob_1=RISK)}
    model = dermtail.fuse(members, pd.Series(1 * SICK, IDS, name="target"), rule="average", out=tmp_path / "m").model
    assert dermtail.predict(model, members).probabilities[:, 1] == pytest.approx(RISK)


def test_a_map_still_names_the_columns_as_they_are():
    scores = dermtail.evaluate(table(p_mel=RISK, p_nv=1 - RISK), TRUTH, class_map={"p_mel": "mel", "p_nv": "nv"})
    assert scores.accuracy.value == pytest.approx(RIGHT)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"benign": 1 - RISK}, "could be those of mel or of nv"),
        ({"not_mel": 1 - RISK}, "could be those of mel or of nv"),
        ({"mel": RISK, "nv": RISK}, "add up to"),
        ({"p_mel": 100 * RISK, "p_nv": 100 - 100 * RISK, "target": 1 * SICK}, "not between 0 and 1"),
        ({"mel": ["0.5x", *RISK[1:]], "nv": 1 - RISK}, "'0.5x' is not a number"),
    ],
)
def test_what_would_be_a_guess_is_refused(columns, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.evaluate(table(**columns), TRUTH)


def test_actions_without_a_diagnosis_and_classes_under_actions():
    costs = pd.DataFrame({"dismiss": [3, 0], "excise": [0, 1]}, ["mel", "nv"])

    def cost_of(excised):
        return 3 * (SICK & ~excised).sum() + (~SICK & excised).sum()

    actions = dermtail.evaluate(
        table(mel=RISK, nv=1 - RISK, decision=np.where(RISK > 0.4, "excise", "dismiss")), TRUTH, cost=costs
    )
    assert (actions.total_cost.value, actions.accuracy.value) == pytest.approx((cost_of(RISK > 0.4), RIGHT))
    classes = dermtail.evaluate(
        table(mel=RISK, nv=1 - RISK, decision=np.where(RISK > 0.6, "mel", "nv")), TRUTH, cost=costs
    )
    assert classes.total_cost.value == pytest.approx(cost_of(RISK > 0.25))
    assert classes.accuracy.value == pytest.approx(np.mean((RISK > 0.6) == SICK))
