import re

import pytest

from dermtail import DermtailError
from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.metadata import trait_heading
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels

HAM_COUNTS = {"NV": 6705, "MEL": 1113, "BKL": 1099, "BCC": 514, "AKIEC": 327, "VASC": 142, "DF": 115}


@pytest.fixture
def read(write):
    def read(*texts, by="auto", **columns):
        return read_labels([write(text, f"{at}.csv") for at, text in enumerate(texts)], Reading(**columns), by)

    return read


def named(labels):
    return {image: labels.classes[at] for image, at in zip(labels.ids, labels.targets, strict=True)}


def test_a_label_column_and_one_column_a_class_agree(read):
    column = read("Image ID,dx\nb,NV\na,MEL\nc, nv.\nd,NV\n")
    marked = read("image,NV,MEL,UNK\na,0.000e+00,1.000e+00,0.0\nb,1.0,0E-01,0.0\nc,1,0,0\nd,TRUE,,0\n")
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
    labels = read("Foto,Befund,Fall\na,x,1\nb,y,1\n", id_column="foto", label_column="Befund", group_column="Fall")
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
        ("image,label\na,x\n", {"group_column": "case"}, "'case'"),
        ("image,label\na,x\n", {"id_column": "photo"}, "no column 'photo'"),
    ],
)
def test_doubtful_labels_are_refused(read, text, options, message):
    with pytest.raises(DermtailError, match=message):
        read(text, **options)


@pytest.mark.parametrize("pattern", ["ham10000/HAM*.csv", "label-tables/isic2018/*.csv"])
def test_ham10000_in_both_published_shapes(real_data, pattern):
    labels = read_labels(sorted(real_data.glob(pattern)), Reading(), "auto")
    assert dict(zip(map(str.upper, labels.classes), labels.counts(), strict=True)) == HAM_COUNTS
    assert len(set(labels.groups)) == 7470


def test_a_truth_keyed_by_lesion_reaches_each_of_its_images(read, notes):
    labels = read("lesion_id,A,B\nL1,1,0\nL2,0,1\nL3,0,1\n", "isic_id,Lesion ID\nx,l2\ny,L1\nz,L2\n")
    assert (named(labels), labels.groups.tolist()) == ({"x": "B", "y": "A", "z": "B"}, [0, 1, 0])
    assert "1 row of 0.csv has no image" in notes.warnings[0]
    with pytest.raises(DermtailError, match="rows 2 and 3: 'x' has the label 'a'"):
        read("lesion_id,dx\nL1,a\nL1,b\n", "image,lesion_id\nx,L1\n")
    with pytest.raises(DermtailError, match="table that lists each lesion's images"):
        read("lesion_id,dx\nL1,a\n")


def test_only_isic_2017s_columns_make_a_row_of_zeros_a_class(read):
    labels = read("image,Melanoma,seborrheic keratosis\na,1,0\nb,0,0\n")
    assert named(labels) == {"a": "Melanoma", "b": "nevus"}
    with pytest.raises(DermtailError, match="row 3"):
        read("image,melanoma,seborrheic_keratosis\na,1,0\nb,,\n")


def test_isic_2020s_columns_are_a_choice_when_they_disagree(read):
    with pytest.raises(DermtailError, match="could each be the label"):
        read("image,diagnosis,benign_malignant,target\na,unknown,benign,1\nb,unknown,malignant,1\n")


def test_more_than_1000_classes_are_refused(read):
    rows = [f"{at},class {at}" for at in range(1001)]
    assert len(read("\n".join(["image,label", *rows[1:]])).classes) == 1000
    with pytest.raises(DermtailError, match="1,001 classes are more than the limit"):
        read("\n".join(["image,label", *rows]))


def test_traits_are_banded_and_spelled_alike(read):
    labels = read("image;dx;Gender;age;fitspatrick\na;x;F;29,5;3.0\nb;x;female;30;3\nc;x;;75;NA\nd;x;M;;IV\n")
    assert {name: levels.tolist() for name, levels in labels.traits.items()} == {
        "sex": ["female", "female", "unknown", "male"],
        "age": ["0 to 29", "30 to 44", "75 and over", "unknown"],
        "skin tone": ["3", "3", "unknown", "IV"],
    }


def test_a_level_has_its_commonest_spelling_and_none_is_a_level(read):
    cells = ["HIV", "hiv", "HIV", "None", "", "Unknown", "n/a"]
    labels = read("image,dx,site\n" + "".join(f"{at},x,{cell}\n" for at, cell in enumerate(cells)))
    assert labels.traits["site"].tolist() == ["HIV", "HIV", "HIV", "None", "unknown", "unknown", "unknown"]


def test_two_scales_of_skin_tone_are_never_merged(write):
    tables = [write("image,dx,skin_tone_class\na,x,1\n", "one.csv"), write("image,dx,fitzpatrick\nb,x,1\n", "two.csv")]
    traits = read_labels(tables, Reading(), "auto").traits
    assert {trait_heading(name): levels.tolist() for name, levels in traits.items()} == {
        "skin tone (skin_tone_class)": ["1", "unknown"],
        "skin tone (fitzpatrick)": ["unknown", "1"],
    }


def test_a_stray_value_in_a_short_table_is_blamed_on_its_own_row(read):
    with pytest.raises(DermtailError, match="row 3: the columns MEL, NV, BCC must"):
        read("image,MEL,NV,BCC\na,1,0,0\nb,n/a,1,0\nc,0,0,1\n")


def test_a_lesion_number_that_several_patients_use_names_no_patient(read, notes):
    labels = read("image,dx,patient,lesion\na,x,P,1\nb,x,Q,1\nc,y,,1\nd,y,,1\ne,x,Q,2\nf,x,,2\n")
    assert labels.groups.tolist() == [0, 1, 2, 3, 1, 1]
    assert "2 images have no patient id" in notes.warnings[0]


def test_lesions_are_still_known_under_another_group_column(read):
    labels = read("image,dx,MRN,lesion_id\na,x,7,1\nb,y,7,1\nc,y,7,2\nd,y,8,1\n", group_column="MRN")
    assert labels.lesions.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("column", ["subject_id", "Participant No", "MRN"])
def test_other_names_of_a_patient(read, column):
    labels = read(f"image,dx,{column}\na,x,7\nb,y,7\nc,y,8\n")
    assert (labels.unit, labels.groups.tolist()) == ("patient", [0, 0, 1])


@pytest.mark.parametrize(
    ("column", "lesions"), [("case_id", ""), ("Record", ""), ("id", ""), ("StudyUID", ",lesion_id")]
)
def test_a_column_that_may_be_a_group_is_asked_about_and_both_answers_work(read, column, lesions):
    rows = (f"i{at},{'xy'[at % 2]},{at // 2}{lesions and f',L{at}'}\n" for at in range(6))
    text = f"image,dx,{column}{lesions}\n" + "".join(rows)
    with pytest.raises(DermtailError, match="If it names patients or lesions") as error:
        read(text)
    yes, no = re.findall("--group-column '(.+?)'", str(error.value))
    assert read(text, group_column=yes).groups.tolist() == [0, 0, 1, 1, 2, 2]
    apart = read(text, group_column=no)
    assert (apart.unit, apart.groups.tolist()) == ("lesion" if lesions else "image", list(range(6)))


def test_ids_of_classes_sites_and_single_images_are_no_groups(read):
    rows = "".join(f"i{at},{'xyz'[at % 3]},{at % 3},{at // 2},{at}\n" for at in range(6))
    assert read(f"image,dx,class_id,site_id,case_id\n{rows}").groups.tolist() == list(range(6))


@pytest.mark.parametrize(
    "text",
    [
        "image_1,image_2,dx\np,q,x\nr,,y\n",
        "image,image2,dx\np,q,x\nr,NA,y\n",
        "close-up,dermoscopy,mask,dx\np.jpg,q.jpg,m.png,x\nr.jpg,,n.png,y\n",
        "image,dx\np.jpg; q.jpg,x\nr.jpg,y\n",
        "image,pair,dx\np1,q1,x\nq1,,x\nr1,,y\n",
    ],
)
def test_the_images_of_one_row_are_one_lesion(read, text):
    labels = read(text)
    assert ([image[0] for image in labels.ids], labels.targets.tolist()) == (["p", "q", "r"], [0, 0, 1])
    assert (labels.unit, labels.groups.tolist()) == ("lesion", [0, 0, 1])


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("a_jpg.rf.0f1.jpg a_jpg.rf.9e2.jpg b_jpg.rf.77a.jpg", [0, 0, 1]),
        ("IMG_1 IMG_1_rot90_flip IMG_2_aug1", [0, 0, 1]),
        ("patient1_a patient1_b patient2_a", [0, 0, 1]),
        ("mel_aug_1 mel_aug_2 mel_aug_3", [0, 1, 2]),
        ("one/1 three/1 two/1", [0, 1, 2]),
    ],
)
def test_groups_that_the_names_show(read, names, groups):
    assert read("image,dx\n" + "".join(f"{name},x\n" for name in names.split())).groups.tolist() == groups


@pytest.mark.parametrize("column", ["split", "Subset"])
def test_a_tables_own_split_goes_with_its_rows(read, column):
    labels = read(f"image,dx,{column}\nc,x,Training\na,x,test\nb,y,valid\nd,y,\n")
    assert (labels.parts.tolist(), labels.take([2, 0]).parts.tolist()) == ([2, 1, 0, -1], [0, 2])


def test_folds_under_split_are_no_parts(read, notes):
    assert read("image,dx,split\na,x,0\nb,y,1\n").parts is None
    assert "'split' holds 0, 1" in notes.warnings[0]


@pytest.mark.parametrize(("column", "yes", "no"), [("malignancy", "Malignant", "benign"), ("malignant", "True", "0")])
def test_a_tables_own_cancers_outrank_the_names_and_survive_a_map(read, column, yes, no):
    labels = read(f"image,label,{column}\na,q,{yes}\nb,ak,{no}\nc,r,{no}\nd,mel,\ne,s,\n")
    assert labels.stated_malignancies() == {"ak": False, "q": True, "r": False}
    assert (labels.cancers(), ClassMap({}, ["s"]).in_labels(labels).cancers()) == ((), ("mel", "q"))
    mapped = ClassMap({"q": "new", "ak": "mixed", "mel": "new"}, ["r"]).in_labels(labels)
    assert mapped.stated_malignancies() == {"mixed": False, "new": True}
    assert ClassMap({"q": "r"}).in_labels(labels).stated_malignancies()["r"] is None


def test_rows_that_where_leaves_out_need_no_image(read):
    text = "patient,form,image,dx\n1,intake,,\n1,photo,a,x\n2,intake,,\n2,photo,b,y\n"
    assert named(read(text, where="form=photo")) == named(read(text, where="form!=intake")) == {"a": "x", "b": "y"}


@pytest.mark.parametrize("last", ["Total,1,1", "Grand total:,,", "TOTAL (n=2),50%,50%", "image,x,y"])
def test_a_total_or_a_second_header_is_no_image(read, last):
    assert named(read(f"image,x,y\na,1,0\nb,0,1\n{last}\n")) == {"a": "x", "b": "y"}
    assert named(read("image,dx\ntotal,x\n")) == {"total": "x"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("P_01,x\nP_02,y\n", {}, "has no header"),
        ("P_01,x\nP_02,y\n", {"id_column": "P_01", "label_column": "x"}, "has no header"),
        ("x,left.jpg\ny,right.jpg\n", {}, "has no header"),
        ("id,photo,dx\n1,2.jpg,x\n2,1.jpg,y\n", {}, "'id' and 'photo' could each name the images"),
        ("image,male,female,finding\na,1,0,mel\nb,1,0,nv\nc,0,1,nv\n", {}, "'finding' could each be the label"),
        ("image,category,finding\na,new,mel\nb,new,nv\nc,old,nv\n", {}, "'finding' could each be the label"),
    ],
)
def test_a_guess_that_the_table_contradicts_is_refused(read, text, options, message):
    with pytest.raises(DermtailError, match=message):
        read(text, **options)
