import shutil

import pandas as pd
import pytest

import dermtail


def block(name, folder, extra=""):
    return f"[[sources]]\nname = '{name}'\nimages = '{folder}/images'\nlabels = '{folder}/labels.csv'\n{extra}\n"


def test_sources_keep_their_own_ids_lesions_filters_and_maps(sources, lesions, elsewhere):
    labels = dermtail.split(sources).labels
    home, away = pd.read_csv(lesions / "labels.csv"), pd.read_csv(elsewhere / "labels.csv")
    away = away[(away.ward == "east") & (away.label != "synthetic-red")]
    expected = pd.concat([away.assign(source="away"), home.assign(source="home")])
    assert labels.ids == tuple(expected.source + "/" + expected.image)
    assert [labels.classes[at] for at in labels.targets] == expected.label.tolist()
    assert len(set(labels.groups)) == len(expected.groupby(["source", "lesion_id"]))


def test_a_copy_in_another_source_stays_with_its_original(lesions, elsewhere, write, tmp_path):
    other = shutil.copytree(elsewhere, tmp_path / "other")
    shutil.copyfile(lesions / "images/synthetic_00007.jpg", other / "images/synthetic_00300.jpg")
    file = write(block("home", lesions) + block("away", "other"), "sources.toml")
    labels = dermtail.split(file).labels
    groups = dict(zip(labels.ids, labels.groups, strict=True))
    assert groups["home/synthetic_00007"] == groups["away/synthetic_00300"] != groups["away/synthetic_00007"]
    plan = dermtail.plan(file, hold_out="away", recipe=lesions / "tiny.toml")
    assert "home/synthetic_00007" not in plan.dataset.labels.ids
    assert {image.split("/")[0] for image in plan.split.labels.take(plan.split.rows("test")).ids} == {"away"}
    assert {image.split("/")[0] for image in plan.split.labels.take(plan.split.rows("train", "val")).ids} == {"home"}


@pytest.mark.parametrize(("extra", "shared"), [("", False), ("same_patients_as = 'home'", True)])
def test_equal_lesion_ids_are_one_lesion_only_if_the_file_says_so(extra, shared, lesions, elsewhere, write, caplog):
    labels = dermtail.split(write(block("home", lesions) + block("away", elsewhere, extra), "s.toml")).labels
    groups = dict(zip(labels.ids, labels.groups, strict=True))
    assert (groups["home/synthetic_00000"] == groups["away/synthetic_00000"]) == shared
    assert ("taken for different lesions" in caplog.text) != shared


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
