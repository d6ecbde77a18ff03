import pytest

import dermtail
from dermtail import DermtailError

TRUTH = "image,dx,lesion_id\na,mel,L1\nb,mel,L1\nc,nv,L2\nd,nv,L2\ne,nv,L3\n"
IMAGES = "image,mel,nv\na,.9,.1\nb,.3,.7\nc,.6,.4\nd,0,1\ne,.8,.2\n"
LESIONS = "lesion_id,mel,nv\nL3,.8,.2\nL1,.6,.4\nL2,.3,.7\n"


def test_a_lesion_is_the_mean_of_its_images(run, write, tmp_path):
    table, truth = write(IMAGES, "p.csv"), write(TRUTH)
    scores = dermtail.evaluate(table, truth, per="lesion")
    assert (scores.n, scores.per, scores.confusion) == (3, "lesion", [[1, 0], [1, 1]])
    assert scores.brier.value == pytest.approx(2 * (0.4**2 + 0.3**2 + 0.8**2) / 3)
    page, split = tmp_path / "r.html", write("image,split\na,test\nb,test\nc,test\nd,test\ne,train\n", "s.csv")
    text = run("evaluate", table, "--truth", truth, "--per", "lesion", "--split", split, "--report", page)[1]
    assert "Scored, 2 lesions" in text
    assert "<p>2 lesions." in page.read_text(encoding="utf-8")
    assert "images" not in (text + page.read_text(encoding="utf-8").partition("How the figures were made")[0]).lower()


@pytest.mark.parametrize("truth", [TRUTH, "lesion_id,mel,nv\nL1,1,0\nL2,0,1\nL3,0,1\n"])
def test_a_table_of_lesions_is_scored_by_lesion(write, truth):
    scores = dermtail.evaluate(write(LESIONS, "p.csv"), write(truth))
    assert (scores.per, scores.confusion) == ("lesion", [[1, 0], [1, 1]])


def test_images_are_pooled_to_be_compared_with_lesions(write):
    result = dermtail.compare([write(IMAGES, "images.csv"), write(LESIONS, "lesions.csv")], write(TRUTH))
    assert (result.differences["lesions"].n, result.differences["lesions"].brier.value) == (3, pytest.approx(0))


def test_lesion_numbers_may_start_again_with_each_patient(write):
    truth = write("image,dx,patient,lesion\na,mel,P,1\nb,nv,Q,1\nc,nv,Q,2\n")
    scores = dermtail.evaluate(write("lesion_id,mel,nv\nQ/1,0,1\nP/1,1,0\nQ/2,0,1\n", "p.csv"), truth)
    assert (scores.n, scores.groups, scores.accuracy.value) == (3, 2, 1)


def test_decisions_are_made_anew_and_one_seen_image_marks_its_lesion(write, caplog):
    rows = "a,.3,.7,nv,\nb,.1,.9,nv,\nc,0,1,nv,\nd,0,1,nv,content\ne,0,1,nv,\n"
    table, costs = (
        write(f"image,mel,nv,decision,seen\n{rows}", "p.csv"),
        write("true,mel,nv\nmel,0,9\nnv,1,0\n", "c.csv"),
    )
    scores = dermtail.evaluate(table, write(TRUTH), per="lesion", cost=costs)
    assert (scores.n, scores.seen, scores.accuracy.value) == (2, 1, 1)
    assert "made anew" in caplog.text


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("image,dx,lesion_id\na,mel,1\nb,nv,1\n", "1 lesion has more than one label"),
        ("image,dx\na,mel\nb,nv\n", "no table has a column lesion_id"),
        ("image,dx,lesion_id\na,mel,1\nz,mel,1\n", "no prediction for 1 of 2 images: z"),
    ],
)
def test_lesions_that_cannot_be_scored_are_refused(write, truth, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.evaluate(write(IMAGES, "p.csv"), write(truth), per="lesion")
