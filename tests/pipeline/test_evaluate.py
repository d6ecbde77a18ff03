import json
from dataclasses import replace

import numpy as np
import pytest

import dermtail
from dermtail import DermtailError, Predictions
from dermtail.data.labels.class_map import ClassMap
from dermtail.predictions.reading import read_predictions

TRUTH = "image,dx,lesion_id\na,mel,1\nb,nv,2\nc,nv,3\nd,nv,4\n"


def test_rows_and_columns_are_joined_by_name(write):
    predictions = write("NV,MEL,image\n0.9,0.1,d.jpg\n0.4,0.6,a.jpg\n0.3,0.7,b.jpg\n1,0,c.jpg\n1,0,spare\n", "p.csv")
    costs = write("true,mel,nv\nmel,1,10\nnv,3,0\n", "costs.csv")
    scores = dermtail.evaluate(predictions, write(TRUTH), cost=costs)
    assert (scores.n, scores.accuracy.value, scores.total_cost.value) == (4, 0.75, 4)
    assert scores.balanced_accuracy.value == pytest.approx(5 / 6)


def test_the_truths_own_training_rows_are_not_scored(write):
    truth = write("image,dx,lesion_id,split\na,mel,1,test\nb,nv,2,\nc,nv,3,train\nd,nv,4,val\n")
    predictions = write("image,mel,nv\na,.2,.8\nb,0,1\nc,0,1\nd,0,1\n", "p.csv")
    scored = [dermtail.evaluate(predictions, truth, **each) for each in ({}, {"part": "val"}, {"keep_seen": True})]
    assert [(scores.n, scores.accuracy.value) for scores in scored] == [(2, 0.5), (1, 1), (4, 0.75)]


def test_the_decision_outranks_the_largest_column(write):
    predictions = write("image,mel,nv,decision\na,.2,.8,MEL\nb,0,1,nv\nc,0,1,nv\nd,0,1,nv\n", "p.csv")
    assert dermtail.evaluate(predictions, write(TRUTH)).accuracy.value == 1


def test_columns_of_text_are_notes(write):
    predictions = write(",image,mel,nv,pred\n0,a,1,0,mel\n1,b,0,1,nv\n2,c,0,1,nv\n3,d,0,1,nv\n", "p.csv")
    assert list(dermtail.evaluate(predictions, write(TRUTH)).per_class) == ["mel", "nv"]


def test_one_prediction_never_serves_two_images(write):
    with pytest.raises(DermtailError, match="one prediction for both 'mel/1' and 'nv/1'"):
        dermtail.evaluate(write("image,mel,nv\n1,1,0\n", "p.csv"), write("image,dx\nmel/1,mel\nnv/1,nv\n"))


def test_a_split_leaves_out_the_rows_without_a_prediction(write):
    predictions = write("image,mel,nv\na,1,0\nb,1,0\n", "p.csv")
    with pytest.raises(DermtailError, match="no prediction for 2 of 4 images: c, d"):
        dermtail.evaluate(predictions, write(TRUTH))
    split = write("image,split\na,test\nb,test\nc,train\nd,val\n", "split.csv")
    assert dermtail.evaluate(predictions, write(TRUTH), split=split, part="test").accuracy.value == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,mel,nv\na,2.5,-1\n", "row 2, 'mel'.*logits"),
        ("image,mel,nv\na,.5,.2\n", "row 2.*add up to 0.7"),
        ("image,mel,nv\na,1,0\na.jpg,0,1\n", "rows 2 and 3"),
        ("image,mel,nv,decision\na,1,0,mle\nb,0,1,nv\n", "row 2: the decision 'mle'"),
        ("image,mel,bcc\na,1,0\n", "no class nv"),
    ],
)
def test_faulty_predictions_are_refused(write, text, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.evaluate(write(text, "p.csv"), write(TRUTH))


def test_evaluate_agrees_with_train(tuned, lesions):
    scores = dermtail.evaluate(tuned.records / "test.csv", lesions / "labels.csv", split=tuned.records / "split.csv")
    rule = {"cost": "cancer-first", "decision_rule": tuned.test.decision_rule}  # A table doesn't say how it decided.
    assert scores.to_dict() | rule == tuned.test.to_dict()


def test_actions_by_hand(run, write, tmp_path):
    rewards = write("true,dismiss,treat,excise\nMEL,-5,-5,5\nBCC,-3,1,4.5\nNV,5,-1,-3\n", "rewards.csv")
    truth = write("image,dx\na,mel\nb,mel\nc,bcc\nd,bcc\ne,nv\n")
    actions = zip("abcde", ["treat", "excise", "treat", "dismiss", "Dismiss"], strict=True)
    predictions = write(
        "image,mel,bcc,nv,decision,diagnosis\n" + "".join(f"{i},1,0,0,{a},nv\n" for i, a in actions), "p.csv"
    )
    scores = dermtail.evaluate(predictions, truth, rewards=rewards, report=tmp_path / "r.html")
    assert (scores.total_cost.value, scores.accuracy.value) == (-3, 0.2)
    assert scores.actions.counts == [[0, 1, 1], [1, 1, 0], [1, 0, 0]]
    missed = {name: (each.missed, each.decisions) for name, each in scores.actions.missed_cancers.items()}
    assert missed == {"mel": (1, ("dismiss", "treat")), "bcc": (1, ("dismiss",))}
    assert [each.total_cost for each in scores.actions.always.values()] == [11, 9, -16]
    assert "Always excise" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Missed cancers" in run("evaluate", predictions, "--truth", truth, "--rewards", rewards)[1]
    assert dermtail.evaluate(predictions, truth).accuracy.value == 0.2
    with pytest.raises(DermtailError, match="not the decision Dismiss"):
        dermtail.evaluate(predictions, truth, cost="accuracy")


def test_an_unnamed_id_column_and_isics_empty_unk_can_be_costed(write):
    predictions = write("photo,MEL,NV,UNK\na,1,0,0\nb,0,1,0\nc,0,1,0\nd,0,1,0\n", "p.csv")
    assert dermtail.evaluate(predictions, write(TRUTH), cost="csaf-a").total_cost.value == 1 + 3 * 3
    with pytest.raises(DermtailError, match="malignant classes are given as mell"):
        dermtail.evaluate(predictions, write(TRUTH), malignant=["mell"])


def test_a_class_named_1_is_positive_even_if_it_is_commoner(write):
    predictions = write("image,0,1\nx,1,0\ny,0,1\nz,0,1\n", "p.csv")
    assert dermtail.evaluate(predictions, write("image,target\nx,0\ny,1\nz,1\n")).binary.positive == "1"


ACTIONS = "true,dismiss,excise\nmel,9,0\nnv,0,1\n"


def with_diagnosis(decisions, early):
    rows = [["image,mel,nv", "diagnosis"], ["a,.2,.8", "mel"], ["b,.7,.3", "nv"], ["c,0,1", "nv"], ["d,0,1", "nv"]]
    for row, name in zip(rows, ["decision", *decisions.split()] if decisions else [], strict=False):
        row.insert(2 if early else 1, name)
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(("decisions", "cost"), [(None, None), (None, ACTIONS), ("nv mel nv nv", None)])
def test_the_truth_in_a_column_named_diagnosis_is_not_scored(write, caplog, decisions, cost):
    caplog.set_level("INFO", "dermtail")
    table = write(with_diagnosis(decisions, early=True), "p.csv")
    scores = dermtail.evaluate(table, write(TRUTH), cost=cost and write(cost, "costs.csv"))
    assert (scores.accuracy.value, scores.malignant.missed) == (0.5, int(not cost))
    assert "'diagnosis'" in caplog.text


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("decisions", "cost"),
    [
        ("nv mel nv nv", "true,mel,nv,unsure\nmel,0,9,1\nnv,2,0,1\n"),
        ("dismiss excise dismiss dismiss", None),
        ("dismiss excise dismiss dismiss", ACTIONS),
    ],
)
def test_the_truth_beside_actions_is_refused(write, decisions, cost, early):
    table = write(with_diagnosis(decisions, early), "p.csv")
    with pytest.raises(DermtailError, match="Remove it if it is the truth"):
        dermtail.evaluate(table, write(TRUTH), cost=cost and write(cost, "costs.csv"))


def test_a_models_own_diagnoses_are_scored_under_the_name_decision(write):
    text = "image,mel,nv,diagnosis\na,.2,.8,mel\nb,.7,.3,mel\nc,0,1,nv\nd,0,1,nv\n"
    with pytest.raises(DermtailError, match="Rename it to 'decision'"):
        dermtail.evaluate(write(text, "p.csv"), write(TRUTH))
    assert dermtail.evaluate(write(text.replace("diagnosis", "decision"), "p.csv"), write(TRUTH)).accuracy.value == 0.75


@pytest.mark.parametrize(("wrong", "accuracy"), [(0, 1), (1, 0.9)])
def test_dermtails_own_diagnoses_are_scored_however_good(write, caplog, wrong, accuracy):
    truth = write("image,dx\n" + "".join(f"i{at},{'mel' if at < 5 else 'nv'}\n" for at in range(10)))
    rows = ["i{},.4,.6,dismiss,mel\n"] * (5 + wrong) + ["i{},.1,.9,dismiss,nv\n"] * (5 - wrong)
    table = write("image,mel,nv,decision,diagnosis\n" + "".join(map(str.format, rows, range(10))), "p.csv")
    assert dermtail.evaluate(table, truth, cost=write(ACTIONS, "costs.csv")).accuracy.value == accuracy
    assert ("Are they the truth?" in caplog.text) == (not wrong)


@pytest.mark.parametrize("word", ["unknown", "1", ""])
def test_a_diagnosis_of_other_words_is_ignored(write, caplog, word):
    rows = "".join(f"{image},.2,.8,{word}\n" for image in "abcd")
    assert dermtail.evaluate(write(f"image,mel,nv,diagnosis\n{rows}", "p.csv"), write(TRUTH)).accuracy.value == 0.75
    assert "is ignored" in caplog.text
    with pytest.raises(DermtailError, match="must hold the predicted classes"):
        read_predictions(write(f"image,mel,nv,decision,diagnosis\na,.2,.8,cut,{word}\n", "q.csv"))


@pytest.mark.parametrize("classes", [("mel", "nv"), ("mel", "lacks")])
@pytest.mark.parametrize("lacks", [("0", ""), ("0", "0"), ("1", "0"), ("0|1", "1"), None])
def test_inputs_named_by_numbers_are_no_class(tmp_path, classes, lacks):
    Predictions(("x", "y"), classes, np.eye(2), ("mel", "mel"), lacks=lacks).write(tmp_path / "p.csv")
    read = read_predictions(tmp_path / "p.csv")
    assert (read.classes, read.lacks) == (classes, lacks)


def test_what_changes_a_figures_meaning_is_said(write, caplog):
    caplog.set_level("INFO", "dermtail")
    table = write("image,mel,nv,bcc\na,.6,.4,0\nb,.6,.4,0\nc,0,.3,.7\n", "p.csv")
    truth = write("image,dx,lesion_id,camera\na,mel,1,x\nb,mel,1,y\nc,nv,2,x\n")
    assert dermtail.evaluate(table, truth, per="lesion", by="camera").macro_f1.value == pytest.approx(1 / 3)
    assert "Macro F1 counts it as 0" in caplog.text
    assert "'camera' differs between the images of 1 of 2 lesions" in caplog.text
    assert "hold a probability of exactly 0" in caplog.text
    dermtail.evaluate(table, truth, class_map={"mel": "x"}, malignant="x")
    assert "a cancer's name" not in caplog.text
    dermtail.evaluate(table, truth, class_map={"mel": "x"}, malignant="bcc")
    assert "--map turns mel, a cancer's name, into x" in caplog.text


def test_malignant_is_repeatable_and_its_names_may_hold_commas(run, write):
    truth = write('image,dx\na,"x, deep"\nb,y\nc,z\nd,mel\n')
    table = write('image,"x, deep",y,z,mel\n' + "".join(f"{image},0,0,0,1\n" for image in "abcd"), "p.csv")
    arguments = ("evaluate", table, "--truth", truth, "--malignant", "x, deep,y", "--malignant", "z")
    cancers = json.loads(run(*arguments, "--json")[1])["malignant"]
    assert (cancers["classes"], cancers["benign"], cancers["missed"]) == (["x, deep", "y", "z"], ["mel"], 3)
    assert "Cancers referred: 0% (0 of 3)" in run(*arguments)[1]


def test_floors_and_notes_stay_with_their_table(tmp_path):
    floors = {"a=b": 0.95, "nv": 0.5}
    table = Predictions(("x", "y"), ("a=b", "nv"), np.eye(2), ("nv", "nv"), floors=floors)
    table = replace(table, sets=np.eye(2, dtype=bool), per="lesion", lacks=("age|sex", ""))
    Predictions.join([table.take(np.array([0])), table.take(np.array([1]))]).write(tmp_path / "p.csv")
    read = read_predictions(tmp_path / "p.csv")
    assert (read.classes, read.floors) == (table.classes, floors)
    assert (read.per, read.lacks, read.sets.tolist()) == ("lesion", table.lacks, table.sets.tolist())
    assert read.mapped(ClassMap({"nv": "nevus"}, ())).floors == {"a=b": 0.95, "nevus": 0.5}
