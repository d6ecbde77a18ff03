"""Lesions, modalities and metadata, as tables give them."""

import math
import os
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch

import dermtail
from dermtail import DermtailError
from dermtail.data.cases.coding import Field, MetadataCoding, fit_field
from dermtail.data.cases.descriptions import read_descriptions
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.cases.unfit_metadata import refuse_giveaway
from dermtail.data.labels.labels import make_labels
from dermtail.data.tables.table import read_table
from dermtail.networks.metadata import MetadataEncoder
from dermtail.networks.spec import MetadataSpec
from dermtail.training.feeds import CaseImages


@pytest.fixture
def plan(clinic_cases, lesions, write):
    """Plan on the cases' table with its labels, after a change to it."""

    def plan(change=lambda table: table, **options):
        labels = pd.read_csv(clinic_cases / "truth.csv", index_col=0).idxmax(axis=1).rename("label")
        table = change(pd.read_csv(clinic_cases / "cases.csv").join(labels, on="lesion_id"))
        options = {"per": "lesion", "modality": "image_type", "metadata": "age"} | options
        recipe = options.pop("recipe", lesions / "tiny.toml")
        return dermtail.plan(clinic_cases / "images", write(table.to_csv(index=False)), recipe=recipe, **options)

    return plan


def test_without_the_options_nothing_changes_but_two_modalities_get_a_note(plan):
    planned = plan(per="image", modality=None, metadata=())
    assert (len(planned.dataset.labels), list(planned.recipe.members)) == (len(planned.dataset.images), ["lf-lc"])
    assert any("--per lesion --modality image_type" in text for text in planned.notes.remarks)
    assert not any("--modality" in text for text in plan().notes.remarks)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (
            lambda t: t.assign(label=["synthetic-red", *t.label[1:]]),
            {},
            "lesion_00000 is synthetic-red .* and synthetic-",
        ),
        (lambda t: t.drop(columns="lesion_id"), {}, "no table has a column lesion_id"),
        (lambda t: t.assign(image_type=["", *t.image_type[1:]]), {}, "'image_type' is empty"),
        (lambda t: t.assign(image_type=["x-ray", *t.image_type[1:]]), {}, "validation lesions have the input 'x-ray'"),
        (lambda t: t, {"modality": "age_approx"}, "can't be placed"),
        (lambda t: t, {"modality": "lesion_id"}, "limit of 4"),
        (lambda t: t, {"metadata": "weight"}, "--metadata weight: no table has such a column"),
        (lambda t: t, {"metadata": "lesion_id"}, "limit of 100"),
        (lambda t: t.assign(site="arm"), {"metadata": "site"}, "fewer than two values"),
        (lambda t: t, {"settings": {"input": "x-ray"}}, "reads 'x-ray'"),
        (lambda t: t, {"settings": {"input": "Dermoscopic"}}, "No member of the recipe reads clinical"),
        (lambda t: t, {"per": "patient"}, "Choose image or lesion"),
    ],
)
def test_what_cannot_be_a_case_is_named(plan, change, options, cause):
    with pytest.raises(DermtailError, match=cause):
        plan(change, **options)


def test_a_lesion_with_no_readable_image_is_named_and_one_with_some_stays(plan):
    def lose(table):
        gone = (table.lesion_id == "lesion_00001") | (
            table.image == table.image[table.lesion_id == "lesion_00002"].iloc[0]
        )
        return table.assign(image=table.image.where(~gone, table.image + "-gone"))

    with pytest.raises(DermtailError, match=r"has no file for .*--skip-bad"):
        plan(lose)
    planned = plan(lose, skip_bad=True)
    assert {"lesion_00001", "lesion_00002"} & set(planned.dataset.labels.ids) == {"lesion_00002"}
    assert "1 lesion has no readable image, and is left out: lesion_00001." in planned.notes.warnings


def test_a_split_lists_images_and_may_not_divide_a_lesion(plan, write):
    first = plan()
    rows = first.dataset.by_image(first.split).table()
    assert (
        plan(split=write("image,split\n" + "".join(f"{i},{p}\n" for i, p in rows), "s.csv")).split.table()
        == first.split.table()
    )
    torn = "".join(f"{image},{'test' if image.endswith('c') else part}\n" for image, part in rows)
    with pytest.raises(DermtailError, match="divides the images of"):
        plan(split=write(f"image,split\n{torn}", "s.csv"), allow_leak=True)


def test_the_test_part_teaches_the_coding_nothing(plan):
    split = plan().split
    tested = [split.labels.ids[row] for row in split.rows("test")]

    def spoil(table):
        rows = table.lesion_id.isin(tested)
        return table.assign(age_approx=table.age_approx.mask(rows, 5), sex=table.sex.mask(rows, "other"))

    schemas = [
        each.dataset.inputs.schema for each in (plan(metadata=["age", "sex"]), plan(spoil, metadata=["age", "sex"]))
    ]
    assert schemas[0] == schemas[1]


def test_a_class_that_one_modality_never_shows_is_learned_from_the_other(plan):
    planned = plan(lambda table: table[(table.label != "synthetic-ring") | (table.image_type == "dermoscopic")])
    assert [member.all_modalities for member in planned.recipe.members.values()] == [True, False, False]
    assert any("synthetic-ring that is 'clinical: close-up'" in text for text in planned.notes.warnings)


def test_lesion_numbers_that_recur_between_patients_are_told_apart(write, notes):
    table = write("image,patient_id,lesion_id\na,P,1\nb,Q,1\nc,p,1\nd,Q,L2\ne,,l2\nf,Q,\n")
    found = read_descriptions([read_table(table)], CaseColumns("lesion"))
    assert [row.case for row in found.rows] == ["P/1", "Q/1", "P/1", "Q/L2", "Q/L2", "f"]
    # New cases are named in that way too, though no id recurs among them.
    new = read_table(write("image,patient_id,lesion_id\ng,R,1\n,S,1\n", "new.csv"))
    found = read_descriptions([new], CaseColumns("lesion", ids_by_patient=found.ids_by_patient))
    assert ([row.case for row in found.rows], found.imageless) == (["R/1"], ["S/1"])
    assert "new.csv, row 3: no image is named" in notes.remarks[-1]


def test_no_image_joins_a_lesion_or_lends_it_metadata_by_accident(write):
    table = read_table(write("image,lesion_id,age\n7,,30\n8,7,\n9,7,50\n9,5,50\n"))
    rows = read_descriptions([table], CaseColumns("lesion", metadata=["age"])).rows
    assert [(row.case, row.metadata["age"]) for row in rows] == [("7 (no lesion id)", ["30"]), ("7", [""]), ("7", [])]


def test_a_field_never_takes_the_column_of_another(write, notes):
    table, asked = read_table(write("image,region\na,north\n")), CaseColumns(metadata=["site", "region"])
    assert read_descriptions([table], asked, lenient=True).columns == {"region": "region"}
    assert notes.warnings == ["No table has the column 'site', so every case lacks it."]


def test_a_row_without_its_modality_can_be_skipped(plan):
    planned = plan(lambda table: table.assign(image_type=["", *table.image_type[1:]]), skip_bad=True)
    assert list(planned.dataset.skipped.values()) == ["its 'image_type' is empty"]


def test_one_missing_age_does_not_stop_a_small_set(plan):
    def small(table):
        table = table[table.lesion_id.isin(table.groupby("label").lesion_id.unique().str[:12].explode())]
        return table[table.image_type == "dermoscopic"]

    planned = plan(small, modality=None, settings={"split_shares": [0.6, 0.2, 0.2]})
    assert len(planned.folds[0].held_out) < 13 and not planned.dataset.inputs.present()["metadata"].all()


@pytest.mark.parametrize("per", ["image", "lesion"])
def test_a_label_table_may_come_through_a_pipe(per, lesions):
    reader, writer = os.pipe()
    os.write(writer, (lesions / "labels.csv").read_bytes())
    os.close(writer)
    piped = dermtail.plan(lesions / "images", f"/dev/fd/{reader}", recipe=lesions / "tiny.toml", per=per)
    os.close(reader)
    assert len(piped.dataset.images) == len(pd.read_csv(lesions / "labels.csv"))


def test_skin_tone_scales_never_stand_for_each_other(write, notes):
    milk, fitzpatrick = write("image,skin_tone_class\na,0\n"), write("image,Fitzpatrick skin type\nb,1\n", "b.csv")

    def columns(tables, name, lenient=False):
        return read_descriptions(list(map(read_table, tables)), CaseColumns(metadata=[name]), lenient).columns

    assert columns([milk], "skin-tone") == {"skin-tone": "skin_tone_class"}
    assert columns([fitzpatrick], "fitspatrick") == {"fitspatrick": "Fitzpatrick skin type"}
    assert columns([fitzpatrick], "skin_tone_class", lenient=True) == {} == columns([milk], "fitzpatrick", lenient=True)
    assert "'Fitzpatrick skin type' is another scale" in notes.warnings[0]
    with pytest.raises(DermtailError, match="could be the columns"):
        columns([milk, fitzpatrick], "skin-tone")


def test_values_are_coded_alike_however_they_are_written():
    age = fit_field("age", "Age", ["40", "60,0", "", "NA", "-1", ">85"])
    assert (age.centre, age.scale, age.categories) == (50, 10, ())
    codes = [age.code(each) for each in ("55", " 55,0", 55.0, "5.5e1", None, math.nan, "#N/A", "-1", "1,000", "inf")]
    assert codes == pytest.approx([55] * 4 + [math.nan] * 6, nan_ok=True)
    drugs = fit_field("drugs", "drugs", ["None", "none", "None", "high_dose", "unknown", "3"])
    assert drugs.categories == ("3", "high_dose", "None")
    assert [drugs.code(each) for each in (3.0, "High dose", "NONE")] == [0, 1, 2]
    assert fit_field("tone", "skin_tone_class", ["0", "5"]).categories == ("0", "5")
    assert "far outside" in age.doubt("700")


def test_the_encoder_by_hand():
    coding = MetadataCoding((Field("age", "age", centre=50, scale=10), Field("site", "site", ("arm", "face", "leg"))))
    encoder = MetadataEncoder(MetadataSpec(coding, ((), (0, 2)))).eval()  # This network never trained on a face.
    codes = torch.tensor([[70, 2], [math.nan, 1], [900, math.nan]])
    assert encoder(codes).tolist() == [[2, 0, 0, 1, 0], [0, 1, 0, 0, 1], [4, 0, 0, 0, 1]]
    torch.manual_seed(0)
    assert encoder.train()(codes[:1].expand(4000, -1))[:, [1, 4]].mean(dim=0).tolist() == pytest.approx(
        [0.2] * 2, abs=0.02
    )


def test_each_image_of_a_case_is_drawn_as_often_and_no_other():
    images = CaseImages(np.array([1, 0, 1, 1, 0, 2]), np.array([True, True, False, True, False, True]))
    assert [each.tolist() for each in images.all(np.array([2, 1, 0]))] == [[5, 0, 3, 1], [0, 1, 1, 2]]
    torch.manual_seed(0)
    drawn = np.bincount(images.random(np.tile([0, 1, 2], (2000, 1))).ravel())
    assert drawn.tolist() == pytest.approx([1000, 2000, 0, 1000, 0, 2000], abs=70)


def refusals_of(table, label, column):
    table = table.sort_values(table.columns[0])
    labels, cells = make_labels(table.iloc[:, 0].tolist(), table[label].tolist()), table[column].map(str)
    field = fit_field(column, column, cells.tolist())
    try:
        refuse_giveaway(field, np.array([field.code(cell) for cell in cells]), labels, allow_leak=False)
    except DermtailError as error:
        return [str(error)]
    return []


def test_a_column_that_settles_the_class_is_refused_whatever_its_name():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": [f"{at:04}" for at in range(1000)], "dx": rng.choice(["nv", "mel"], 1000, p=[0.7, 0.3])}
    )
    table["clinic"] = np.where((table.dx == "nv") & (rng.random(1000) < 0.5), "screening", "surgery")
    table["size"] = rng.normal(5 + 2 * (table.dx == "mel"), 2)
    assert "may give the answer away" in refusals_of(table, "dx", "clinic")[0]
    assert refusals_of(table, "dx", "size") == []
    table.loc[:29, "dx"], table["depth"] = "scc", np.where(table.index < 25, rng.random(1000), np.nan)
    assert "filled in almost only for scc" in refusals_of(table, "dx", "depth")[0]


def test_of_ham10000s_columns_only_dx_type_gives_the_answer_away(real_data):
    table = pd.read_csv(real_data / "ham10000/HAM10000_metadata.csv").drop_duplicates("lesion_id")
    found = {column: refusals_of(table, "dx", column) for column in ("dx_type", "age", "sex", "localization")}
    assert [column for column in found if found[column]] == ["dx_type"]
    assert "almost determines the class" in found["dx_type"][0]


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("lesion_id", lambda n: f"{n % 3 + 1}", "has 20 images"),
        ("lesion_id", lambda n: "0" if n < 5 else f"{n}", "'0' has 5 images"),
        ("lesion_id,record", lambda n: f"{n % 10},r{n // 10}", "recur under several values of 'record'"),
        ("lesion_id,subject_id", lambda n: f"{n % 3 + 1},s{n // 3}", None),
        ("lesion_id", lambda n: f"{n}", None),
    ],
)
def test_sixty_lesions_are_never_merged_by_their_numbers(write, header, row, cause):
    table = read_table(write(f"image,{header}\n" + "".join(f"i{n},{row(n)}\n" for n in range(60))))
    with pytest.raises(DermtailError, match=cause) if cause else nullcontext():
        assert len({each.case for each in read_descriptions([table], CaseColumns("lesion")).rows}) == 60
