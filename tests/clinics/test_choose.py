import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError
from dermtail.adaptation.drawing import draw


def test_every_lesion_has_the_stated_chance_and_each_likely_class_its_share():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(50), rng.integers(1, 4, 50))
    rows, risk = np.arange(len(groups)), rng.random(len(groups))
    draws, chances = zip(*(draw(groups, rows, rows % 3, risk, 30, seed) for seed in range(1500)), strict=True)
    assert np.mean(draws, axis=0) == pytest.approx(np.full(len(rows), chances[0]), abs=0.05)
    assert np.abs(np.sum(draws, axis=1) - 30).max() <= 2
    assert all(not set(groups[each]) & set(groups[~each]) for each in draws[:50])
    rows = np.arange(100)
    assert {draw(rows, rows, rows % 10 == 0, rng.random(100), 20, seed)[0][::10].sum() for seed in range(20)} == {2}


def test_two_rounds_of_sheets_are_filled_in_and_read_as_they_are(frozen, elsewhere, run, tmp_path):
    truth = pd.read_csv(elsewhere / "labels.csv").head(120)
    truth["owner"] = "=P" + (pd.factorize(truth.lesion_id)[0] // 2).astype(str).astype(object)
    truth.drop(columns="label").assign(age=50).to_csv(tmp_path / "cases.csv", index=False)
    files, names = [elsewhere / f"images/{image}.jpg" for image in truth.image], truth.set_index("image").label
    command = ("choose", frozen.model, *files, "--cases", tmp_path / "cases.csv", "--group-column", "owner")
    first = tmp_path / "first.xlsx"
    assert run(*command, "--count", 30, "--out", first)[0] == 0
    book = openpyxl.load_workbook(first)
    header, *rows = book["labels"].iter_rows()
    assert [cell.value for cell in header] == ["image", "lesion_id", "patient_id", "age", "label"]
    assert (len(book["labels"]._images), rows[0][2].data_type) == (len(rows), "s")
    assert tuple(row[0] for row in book["classes"].values) == dermtail.load(frozen.model).classes
    assert len({row[1].value for row in rows}) == pytest.approx(30, abs=1)
    assert {row[0].value for row in rows} == set(truth[truth.owner.isin([row[2].value for row in rows])].image)
    for row in rows:
        row[4].value = names[row[0].value]
    book.save(first)
    assert "never replaced" in run(*command, "--count", 30, "--out", first)[2]
    options = {"cases": tmp_path / "cases.csv", "group_column": "owner", "labels": first}
    second = dermtail.choose(frozen.model, files, count=999, out=tmp_path / "second.csv", **options)
    filled = pd.read_csv(second.path).assign(label=lambda frame: frame.image.map(names))
    assert (second.chance, sorted([*filled.image, *(row[0].value for row in rows)])) == (1, sorted(truth.image))
    result = dermtail.adapt(frozen.model, elsewhere / "images", [first, filled], out=tmp_path / "m")
    assert (result.after.n, result.after.unit) == (120, "patient")
    assert all(each.loss_estimate.low < each.loss < each.loss_estimate.high for each in result.learning_curve)
    with pytest.raises(DermtailError, match="No lesion is left"):
        dermtail.choose(result.model, files[:9], count=5, out=tmp_path / "third.csv")


def test_an_unreadable_image_is_not_drawn(frozen, elsewhere, write, tmp_path, caplog):
    write("junk", "images/bad.jpg")
    shutil.copy(elsewhere / "images/synthetic_00001.jpg", tmp_path / "images/good.jpg")
    sheet = dermtail.choose(frozen.model, tmp_path / "images", count=2, out=tmp_path / "s.xlsx")
    assert sheet.to_frame().to_dict("records") == [{"image": "good", "label": ""}]
    assert "each image counts as a lesion" in caplog.text


def test_a_sheet_of_lesions_keeps_the_models_inputs(by_lesion, elsewhere, tmp_path):
    table = pd.read_csv(elsewhere / "labels.csv").head(30).assign(image_type="dermoscopic", sex="f")
    table["lesion_id"] = "new " + table.lesion_id
    sheet = dermtail.choose(by_lesion.model, elsewhere / "images", cases=table, count=5, out=tmp_path / "s.csv").rows
    assert (list(sheet), sheet.lesion_id.nunique()) == (["image", "lesion_id", "image_type", "sex", "label"], 5)
    assert set(sheet.image) == set(table[table.lesion_id.isin(sheet.lesion_id)].image)
