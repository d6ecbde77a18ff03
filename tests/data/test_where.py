import json

import pytest

import dermtail
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels

IMAGES = "image,lesion_id,kind,age\na,1,Dermoscopic,80.0\nb,1,close-up,80.0\nc,2,dermoscopic ,\nd,3,dermoscopic,35.0\n"
LESIONS = "lesion_id,dx,ward\n1,mel,east\n2,nv,west\n3,nv,east\n"


@pytest.fixture
def kept(write):
    tables = [write(IMAGES, "images.csv"), write(LESIONS, "lesions.csv")]
    return lambda where: "".join(read_labels(tables, Reading(where=where), "auto").ids)


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("kind=dermoscopic", "acd"),
        ("Kind = DERMOSCOPIC", "acd"),
        ("kind!=dermoscopic", "b"),
        ("ward=east", "abd"),
        (["ward=east", "kind=dermoscopic"], "ad"),
        (["age=80", "age=35"], "abd"),
        ("age=", "c"),
        ({"age": [35], "ward": "east"}, "d"),
    ],
)
def test_the_rows_that_match_are_kept_whichever_table_has_the_column(where, ids, kept, notes):
    assert kept(where) == ids
    assert any(f"{len(ids)} of 4 images have" in text for text in notes.remarks)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("site=arm", "no table has that column"),
        ("kind=dermoscopy", "no row has 'dermoscopy'. Choose from: close-up"),
        ("kind!=closeup", "no row has 'closeup'"),
        ("ward=east,west", "Repeat --where"),
        ("age>=40", "COLUMN=VALUE"),
        (["ward=west", "kind=close-up"], "No image has"),
    ],
)
def test_a_condition_that_would_keep_or_drop_rows_unnoticed_is_refused(where, cause, kept):
    with pytest.raises(dermtail.DermtailError, match=cause):
        kept(where)


def test_a_filter_chooses_between_rows_that_disagree(write):
    table = write("image,label,rater\na,mel,x\na,nv,y\nb,nv,x\nb,nv,y\n")
    labels = read_labels([table], Reading(where="rater=x"), "auto")
    assert [labels.classes[at] for at in labels.targets] == ["mel", "nv"]


def test_the_commands_that_read_labels_take_it(elsewhere, run, write, tmp_path):
    rows = [line.split(",") for line in (elsewhere / "labels.csv").read_text().splitlines()[1:]]
    east = [row for row in rows if row[3] == "east"]
    data = (elsewhere / "images", "--labels", elsewhere / "labels.csv", "--where", "ward=east", "--json")
    status, printed, said = run("split", *data, "--drop", "synthetic-red", "--out", tmp_path / "split.csv")
    assert (status, json.loads(printed)["n"]) == (0, sum(row[2] != "synthetic-red" for row in east))
    assert "have no label" not in said
    assert json.loads(run("audit", *data[1:])[1])["n"] == len(east)
    truth, table = write("image,label,ward\na,x,1\nb,y,1\nc,y,2\n"), write("image,x,y\na,1,0\nb,0,1\nc,1,0\n", "p.csv")
    assert dermtail.evaluate(table, truth, where="ward=1").accuracy.value == 1
