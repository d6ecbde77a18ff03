import shutil

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail.data.labelled_files import read_truth
from dermtail.data.labels.options import Reading
from dermtail.data.sources.file import read_sources
from dermtail.data.sources.hold_out import unusable_rows


def block(name, folder, extra=""):
    return f"[[sources]]\nname = '{name}'\nimages = '{folder}/images'\nlabels = '{folder}/labels.csv'\n{extra}\n"


def test_sources_keep_their_own_ids_lesions_filters_and_maps(lesions, elsewhere, write):
    extra = "where = 'ward=east'\nmap = { light = 'synthetic-pale' }\ndrop = 'synthetic-red'\nown_ids = true"
    text = block("home", lesions) + block("away", elsewhere, extra).replace("labels.csv", "own-names.csv")
    labels = dermtail.split(write(text, "sources.toml")).labels
    home, away = pd.read_csv(lesions / "labels.csv"), pd.read_csv(elsewhere / "labels.csv")
    away = away[(away.ward == "east") & (away.label != "synthetic-red")]
    expected = pd.concat([away.assign(source="away"), home.assign(source="home")])
    assert labels.ids == tuple(expected.source + "/" + expected.image)
    assert [labels.classes[at] for at in labels.targets] == expected.label.tolist()
    assert len(set(labels.groups)) == len(expected.groupby(["source", "lesion_id"]))


def test_a_copy_in_another_source_stays_with_its_original(lesions, elsewhere, write, tmp_path):
    other = shutil.copytree(elsewhere, tmp_path / "other")
    shutil.copyfile(lesions / "images/synthetic_00007.jpg", other / "images/synthetic_00300.jpg")
    file = write(block("home", lesions) + block("away", "other", "own_ids = true"), "sources.toml")
    labels = dermtail.split(file).labels
    groups = dict(zip(labels.ids, labels.groups, strict=True))
    assert groups["home/synthetic_00007"] == groups["away/synthetic_00300"] != groups["away/synthetic_00007"]
    plan = dermtail.plan(file, hold_out="away", recipe=lesions / "tiny.toml")
    assert "home/synthetic_00007" not in plan.dataset.labels.ids
    assert {image.split("/")[0] for image in plan.split.labels.take(plan.split.rows("test")).ids} == {"away"}
    assert {image.split("/")[0] for image in plan.split.labels.take(plan.split.rows("train", "val")).ids} == {"home"}


def joined(write, home, away, extra=""):
    write(home, "home.csv"), write(away, "away.csv")
    text = "".join(f"[[sources]]\nname = '{name}'\nimages = '.'\nlabels = '{name}.csv'\n" for name in ("home", "away"))
    return read_truth(
        [write(text + extra, "s.toml")], Reading(class_map={"anm": "amelanotic"} if "anm" in away else {})
    )


@pytest.mark.parametrize(
    ("extra", "shared"), [("", True), ("own_ids = true", False), ("own_ids = true\nsame_patients_as = 'home'", True)]
)
@pytest.mark.parametrize("home", ["lesion_id\nc,x,HAM_1\nd,y,HAM_3", "lesion_id,patient\nc,x,HAM_1,P\nd,y,HAM_3,Q"])
def test_equal_ids_are_one_lesion_unless_the_file_says_otherwise(write, home, extra, shared):
    labels = joined(write, f"image,dx,{home}", "image,dx,lesion_id\na,x,ham_1\nb,y,HAM_2\n", extra)
    assert labels.groups.tolist() == ([0, 1, 0, 2] if shared else [0, 1, 2, 3])
    assert unusable_rows(labels.take(np.array([0, 2, 3, 1])), ["away"])[1] == shared


def test_lesions_that_are_numbered_within_patients_tie_no_sources(write):
    header = "image,dx,patient,lesion\n"
    labels = joined(write, f"{header}c,x,P,1\nd,y,R,1\n", f"{header}a,x,P,1\nb,y,Q,1\n")
    assert labels.groups.tolist() == [0, 1, 0, 2]


def test_a_sources_own_split_cancers_and_copies_are_kept(write):
    away = "image,dx,split,malignancy\na1,anm,test,malignant\na1_flip,anm,test,malignant\n"
    labels = joined(write, "image,dx\nc,nv\nd,odd\n", away)
    assert (labels.parts.tolist(), labels.pictures().tolist()) == ([2, 2, -1, -1], [0, 0, 1, 2])
    assert labels.stated_malignancies() == {"amelanotic": True}


@pytest.mark.parametrize("name", ["Clínica", "Cli\u0301nica", "दिल्ली", "St. Mary's (north)"])
def test_a_name_may_be_in_any_script(write, name):
    (source,) = read_sources(write(f'[[sources]]\nname = "{name}"\nimages = "."', "s.toml"), (), Reading())
    assert source.name == name.replace("i\u0301", "í")


def test_a_file_as_people_write_it_reads_like_a_clean_one(lesions, write, tmp_path):
    shutil.copytree(lesions, tmp_path / "my data")
    text = "\ufeff[source.home]\r\nImages = 'my data\\images'\r\n"
    text += "labels = 'my data/labels.csv'\r\nlabel-column = 'label'\r\n"
    clean = dermtail.split(write(block("home", lesions), "clean.toml"))
    assert dermtail.split(write(text, "SOURCES.TOML")).table() == clean.table()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name = 'a'", "stands outside the sources' blocks"),
        ("[[sources]]\nname = 'a'", "block 1: The key 'images' is missing"),
        ("[[sources]]\nname = 'a'\nimage = 'x'", "Did you mean 'images'"),
        ("[[sources]]\nname = 'a/b'\nimages = 'x'", "can't name a source"),
        ('[[sources]]\nname = "a"\nimages = "data\\new"', "single quotes"),
        ("[[sources]]\nname = 'a'\nimages = 'x'\n" * 2, "several sources are named 'a'"),
        ("[[sources]]\nname = 'a'\nimages = 'x'", "the source 'a': .* does not exist"),
    ],
)
def test_a_faulty_file_is_refused_by_its_place_and_cause(text, cause, write):
    with pytest.raises(dermtail.DermtailError, match=cause):
        dermtail.split(write(text, "sources.toml"))


def test_classes_that_only_their_source_tells_apart_are_refused(lesions, elsewhere, write):
    first = block("home", lesions, "drop = ['synthetic-common', 'synthetic-ragged', 'synthetic-red']")
    file = write(
        first + block("away", elsewhere, "drop = ['synthetic-pale', 'synthetic-ring', 'synthetic-red']"), "s.toml"
    )
    with pytest.raises(dermtail.DermtailError, match="by their source alone"):
        dermtail.plan(file, recipe=lesions / "tiny.toml")
    assert dermtail.plan(file, recipe=lesions / "tiny.toml", settings={"source_mix": "pooled"}).folds


@pytest.mark.parametrize(
    ("asked", "cause"), [("abroad", "Choose from: away, home"), (["home", "away"], "no source to")]
)
def test_a_held_out_source_must_exist_and_leave_another(asked, cause, sources):
    with pytest.raises(dermtail.DermtailError, match=cause):
        dermtail.plan(sources, hold_out=asked)
