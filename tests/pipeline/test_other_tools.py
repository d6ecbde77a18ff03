"""Tables of predictions as other tools write them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import dermtail
from dermtail import DermtailError
from dermtail.predictions.reading import is_prediction_file

RNG = np.random.default_rng(0)
SICK = np.arange(60) % 3 == 0
RISK = np.clip(0.35 + 0.25 * SICK + RNG.normal(0, 0.15, 60), 0.01, 0.99).round(4)
IDS = pd.Index([f"i{at}" for at in range(60)], name="image")
TRUTH = pd.Series(np.where(SICK, "mel", "nv"), IDS, name="label")
RIGHT = np.mean((RISK > 0.5) == SICK)
CALLED, CONFIDENCE = np.where(RISK > 0.5, "mel", "nv"), np.maximum(RISK, 1 - RISK)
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
        ({"label": TRUTH, "pred": CALLED, "score": RISK}, "probability of mel"),
        ({"decision": CALLED, "confidence": CONFIDENCE}, "probability of the decision"),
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
        ({"mel": RISK / 2, "nv": 0.5 - RISK / 2}, "add up to 0.5, not 1. Add the column of the class"),
        ({"mel": [0.999, *RISK[1:]], "nv": 1 - RISK}, "row 0.*Correct the row"),
        ({"mel": RISK, "nv": RISK[::-1], "quality": RISK}, "Remove quality or"),
        ({"first": RISK, "second": RISK[::-1]}, "separate tasks"),
        ({"label": CALLED, "score": CONFIDENCE}, "never below 0.5, and may be those of the class under 'label'"),
        ({"output": np.where(RISK > 0.5, "LABEL_1", "LABEL_0"), "prob": CONFIDENCE}, "never below 0.5"),
        ({"decision": CALLED, "score": CONFIDENCE}, "never below 0.5"),
        ({"prediction": CALLED, "score": CONFIDENCE - 0.2}, "disagree with the classes under 'prediction'"),
        ({"label": TRUTH, "score": 1 - RISK}, "disagree with the classes under 'label'"),
        ({"mel": 1 - RISK, "nv": RISK, "predicted": CALLED}, "Check the headings"),
        ({"p_mel": 100 * RISK, "p_nv": 100 - 100 * RISK, "target": 1 * SICK}, "not between 0 and 1"),
        ({"mel": ["0.5x", *RISK[1:]], "nv": 1 - RISK}, "'0.5x' is not a number"),
    ],
)
def test_what_would_be_a_guess_is_refused(columns, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.evaluate(table(**columns), TRUTH)


def test_a_top_label_and_its_score_are_not_fused_as_a_risk(tmp_path):
    with pytest.raises(DermtailError, match="name it 'confidence', and that class 'decision'"):
        dermtail.fuse(table(label=CALLED, score=CONFIDENCE), TRUTH, out=tmp_path / "m")


def test_a_predicted_class_outranks_the_likeliest():
    scores = dermtail.evaluate(table(mel=RISK, nv=1 - RISK, y_pred=np.where(RISK > 0.4, "mel", "nv")), TRUTH)
    assert scores.accuracy.value == pytest.approx(np.mean((RISK > 0.4) == SICK)) != RIGHT


def test_classes_1_and_2_have_no_positive_one():
    with pytest.raises(DermtailError, match="could be those of 1 or of 2"):
        dermtail.evaluate(table(score=RISK), pd.Series(1 + SICK, IDS, name="label"))


def test_one_sigmoid_a_class_keeps_each_class_its_auroc(tmp_path):
    classes, targets = ["bcc", "mel", "nv"], np.arange(60) % 3
    scores = 1 / (1 + np.exp(-RNG.normal(2 * np.eye(3)[targets], 1.5)))
    given, truth = pd.DataFrame(scores, IDS, classes), pd.Series(np.take(classes, targets), IDS, name="label")
    result = dermtail.evaluate(given, truth)
    assert result.accuracy.value == pytest.approx(np.mean(scores.argmax(axis=1) == targets))
    assert result.auroc.value == pytest.approx(
        np.mean([roc_auc_score(targets == at, scores[:, at]) for at in range(3)])
    )
    model = dermtail.fuse(given, truth, rule="average", out=tmp_path / "m").model
    assert dermtail.predict(model, given).probabilities == pytest.approx(scores / scores.sum(axis=1, keepdims=True))


def test_of_two_tasks_the_truths_own_is_read():
    tasks = {"first": SICK[::-1], "second": SICK}
    truth = table(**{name: sick.astype(int) for name, sick in tasks.items()})
    predictions = table(**{name: 0.1 + 0.6 * sick for name, sick in tasks.items()})
    for name in tasks:
        assert dermtail.evaluate(predictions, truth, label_column=name.title()).accuracy.value == 1


def test_a_table_with_a_users_column_is_not_ours(write):
    assert is_prediction_file(write("image,mel,nv,decision,seen\na,1,0,mel,\n"), isic=False)
    assert not is_prediction_file(write("image,mel,nv,decision,checked by\na,1,0,mel,AB\n"), isic=False)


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
