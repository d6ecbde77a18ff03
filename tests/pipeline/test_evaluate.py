import pytest

import dermtail
from dermtail import DermtailError

TRUTH = "image,dx,lesion_id\na,mel,1\nb,nv,2\nc,nv,3\nd,nv,4\n"


def test_rows_and_columns_are_joined_by_name(write):
    predictions = write("NV,MEL,image\n0.9,0.1,d.jpg\n0.4,0.6,a.jpg\n0.3,0.7,b.jpg\n1,0,c.jpg\n1,0,spare\n", "p.csv")
    costs = write("true,mel,nv\nmel,1,10\nnv,3,0\n", "costs.csv")
    scores = dermtail.evaluate(predictions, write(TRUTH), cost=costs)
    assert (scores.n, scores.accuracy.value, scores.total_cost.value) == (4, 0.75, 4)
    assert scores.balanced_accuracy.value == pytest.approx(5 / 6)


def test_the_decision_outranks_the_largest_column(write):
    predictions = write("image,mel,nv,decision\na,.2,.8,MEL\nb,0,1,nv\nc,0,1,nv\nd,0,1,nv\n", "p.csv")
    assert dermtail.evaluate(predictions, write(TRUTH)).accuracy.value == 1


def test_a_split_leaves_out_the_rows_without_a_prediction(write):
    predictions = write("image,mel,nv\na,1,0\nb,1,0\n", "p.csv")
    with pytest.raises(DermtailError, match="no prediction for 2 of 4 labelled images: c, d"):
        dermtail.evaluate(predictions, write(TRUTH))
    split = write("image,split\na,test\nb,test\nc,train\nd,val\n", "split.csv")
    assert dermtail.evaluate(predictions, write(TRUTH), split=split, part="test").accuracy.value == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,mel,nv\na,2.5,-1\n", "row 2, 'mel'.*logits"),
        ("image,mel,nv\na,.5,.2\n", "row 2.*add up to 0.7"),
        ("image,mel,nv\na,1,0\na.jpg,0,1\n", "rows 2 and 3"),
        ("image,mel,nv,decision\na,1,0,excise\n", "row 2: the decision 'excise'"),
        ("image,mel,bcc\na,1,0\n", "no class nv"),
    ],
)
def test_faulty_predictions_are_refused(write, text, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.evaluate(write(text, "p.csv"), write(TRUTH))


def test_evaluate_agrees_with_train(tuned, lesions):
    scores = dermtail.evaluate(tuned.model / "test.csv", lesions / "labels.csv", split=tuned.model / "split.csv")
    assert scores.to_dict() == tuned.test.to_dict()
