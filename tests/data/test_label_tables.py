import pytest

from dermtail import DermtailError
from dermtail.data.label_tables import Columns, read_labels

HAM_COUNTS = {"NV": 6705, "MEL": 1113, "BKL": 1099, "BCC": 514, "AKIEC": 327, "VASC": 142, "DF": 115}


@pytest.fixture
def read(write, notes):
    def read(*texts, by="auto", **columns):
        return read_labels([write(text, f"{at}.csv") for at, text in enumerate(texts)], Columns(**columns), by, notes)

    return read


def named(labels):
    return {image: labels.classes[at] for image, at in zip(labels.ids, labels.targets, strict=True)}


def test_a_label_column_and_one_column_a_class_agree(read):
    column = read("Image ID,dx\nb,NV\na,MEL\nc, nv.\nd,NV\n")
    marked = read("image,NV,MEL,UNK\na,0.000e+00,1.000e+00,0.0\nb,1.0,0.0,0.0\nc,1,0,0\nd,TRUE,,0\n")
    assert named(column) == named(marked) == {"a": "MEL", "b": "NV", "c": "NV", "d": "NV"}
    assert marked.classes == ("NV", "MEL")


def test_only_an_empty_cell_is_a_missing_label(read, notes):
    assert read("image,label\na,NA\nb,None\nc,mel\nd,\n").classes == ("mel", "NA", "None")
    assert "row 5" in notes.warnings[0]


def test_tables_join_by_id_with_or_without_the_extension(read):
    labels = read("image,label\nimages/a.JPG,x\nb.JPG,x\nc.JPG,y\n", "image,lesion_id\nc,2\nb,1\na,1\n")
    assert dict(zip(labels.ids, labels.groups, strict=True)) == {"images/a.JPG": 0, "b.JPG": 0, "c.JPG": 1}


def test_a_lesion_table_that_matches_no_image_is_refused(read):
    with pytest.raises(DermtailError, match="No labelled image has a lesion id"):
        read("image,label\na,x\nb,y\n", "image,lesion_id\nIMG_a,1\n")


def test_patients_outrank_lesions_whose_numbers_recur(read):
    text = "image,label,patient_id,lesion_id\na,x,P1,1\nb,x,P1,2\nc,y,P2,1\nd,y,,2\ne,y,NA,NA\nf,y,NA,NA\n"
    assert read(text).groups.tolist() == [0, 0, 1, 0, 2, 3]
    assert read(text, by="lesion").groups.tolist() == [0, 1, 2, 1, 3, 4]


def test_columns_can_be_named(read):
    labels = read("Foto,Befund,Fall\na,x,1\nb,y,1\n", id="foto", label="Befund", group="Fall")
    assert (named(labels), labels.groups.tolist()) == ({"a": "x", "b": "y"}, [0, 0])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("image,label\na,x\nb,y\na,y\n", {}, "rows 2 and 4"),
        ("image,dx,target\na,x,1\n", {}, "dx, target could each be the label"),
        ("photo,label\na,x\n", {}, "--id-column"),
        ("image,finding\na,x\n", {}, "--label-column"),
        ("image,label\na,x\n,y\n", {}, "row 3"),
        ("image,A,B\na,1,0\nb,0,1\nc,1,1\nd,0,0\n", {}, "row 4, 5"),
        ("image,label\na,x\n", {"by": "patient"}, "patient_id"),
        ("image,label\na,x\n", {"group": "case"}, "'case'"),
        ("image,label\na,x\n", {"id": "photo"}, "no column 'photo'"),
    ],
)
def test_doubtful_labels_are_refused(read, text, options, message):
    with pytest.raises(DermtailError, match=message):
        read(text, **options)


@pytest.mark.parametrize("pattern", ["ham10000/HAM*.csv", "label-tables/isic2018/*.csv"])
def test_ham10000_in_both_published_shapes(real_data, notes, pattern):
    labels = read_labels(sorted(real_data.glob(pattern)), Columns(), "auto", notes)
    assert dict(zip(map(str.upper, labels.classes), labels.counts(), strict=True)) == HAM_COUNTS
    assert len(set(labels.groups)) == 7470
