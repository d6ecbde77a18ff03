"""Training and predicting with a lesion as one row."""

import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import Case, DermtailError
from dermtail.model.manifest import Manifest

CLOSE, DEEP = "clinical: close-up", "dermoscopic"

pytestmark = pytest.mark.usefixtures("no_search_for_photographs")


@pytest.fixture(scope="module")
def table(clinic_cases):
    return pd.read_csv(clinic_cases / "cases.csv")


@pytest.fixture(scope="module")
def whole(by_lesion, clinic_cases):
    """Every lesion, from the table."""
    return dermtail.predict(by_lesion.model, clinic_cases / "images", cases=clinic_cases / "cases.csv", coverage=0.8)


def frame(predictions):
    return predictions.to_frame().set_index("lesion_id")


def as_case(rows, folder, **changes):
    images = {kind: [folder / f"images/{image}.jpg" for image in own.image] for kind, own in rows.groupby("image_type")}
    return Case(rows.lesion_id.iloc[0], images, {"age": rows.age_approx.iloc[0], "Sex": rows.sex.iloc[0]} | changes)


def agrees_with_its_test_part(model, folder, lesions):
    tested = pd.read_csv(f"{model}.records/test.csv", index_col="lesion_id", keep_default_na=False)
    now = frame(dermtail.predict(model, folder / "images", cases=folder / "cases.csv"))
    pd.testing.assert_frame_equal(now.loc[tested.index, tested.columns], tested, atol=1e-4)
    assert sorted(now.index) == sorted(lesions)


def test_a_lesion_is_one_row_in_training_prediction_and_scoring(by_lesion, clinic_cases, table, run, tmp_path):
    assert by_lesion.val.n + by_lesion.test.n == table.lesion_id.nunique() < len(table) / 2
    assert list(by_lesion.weights) == ["clinical-close-up-logit-adjustment", "dermoscopic-logit-adjustment", "metadata"]
    agrees_with_its_test_part(by_lesion.model, clinic_cases, set(table.lesion_id))
    command = ["predict", by_lesion.model, clinic_cases / "images", "--cases", clinic_cases / "cases.csv"]
    status, printed, _ = run(*command, "--out", tmp_path / "p.csv")
    assert (status, printed.splitlines()[0]) == (0, f"Wrote {tmp_path / 'p.csv'}. Lesions: 236.")
    scores = json.loads(run("evaluate", tmp_path / "p.csv", "--truth", clinic_cases / "truth.csv", "--json")[1])
    assert (scores["n"], scores["seen"]) == (by_lesion.test.n, by_lesion.val.n)
    assert scores["brier"] == pytest.approx(by_lesion.test.brier.value, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"method": "bag-of-tricks"}, {}),
        ({"top_blocks": 1, "method": "nearest-class-mean"}, {"modality": None, "metadata": ()}),
    ],
    ids=["fine-tuned", "images of one kind"],
)
def test_other_networks_predict_lesions_as_they_were_scored(
    settings, options, train_cases, clinic_cases, table, tmp_path
):
    result = train_cases(
        tmp_path / "m", settings | {"epochs": 3, "views": 1, "split_shares": [0.5, 0.3, 0.2]}, **options
    )
    agrees_with_its_test_part(result.model, clinic_cases, set(table.lesion_id))
    assert bool(result.inputs) == (not options)


def test_each_gap_is_marked_and_its_case_has_the_fusion_of_its_pattern(by_lesion, whole, table):
    lesions = table.groupby("lesion_id").agg(
        close=("image_type", lambda kinds: CLOSE in set(kinds)), age=("age_approx", "first")
    )
    expected = [
        "|".join([CLOSE] * (not row.close) + ["age"] * np.isnan(row.age).item()) for row in lesions.itertuples()
    ]
    assert frame(whole).lacks[lesions.index].tolist() == expected
    assert {"", "age", CLOSE, f"{CLOSE}|age"} == set(expected)
    # Without a close-up, by hand from the other two members' stored probabilities.
    patterns = json.loads((by_lesion.model / "model.json").read_text())["patterns"]
    fusion = next(each["fusion"] for each in patterns if each["inputs"] == [DEEP, "metadata"])
    assert fusion["pooling"]["kind"] == "geometric"
    folds = []
    for fold in (1, 2):
        files = (f"members/{name}/fold-{fold}/test.csv" for name in ("dermoscopic-logit-adjustment", "metadata"))
        members = [np.log(pd.read_csv(by_lesion.records / file, index_col=0)) for file in files]
        logs = sum(weight * each for weight, each in zip(fusion["pooling"]["weights"], members, strict=True))
        odds = np.exp(fusion["calibration"]["slope"] * logs + fusion["calibration"]["offsets"])
        folds.append(odds.div(odds.sum(axis=1), axis=0))
    by_hand = (sum(folds) / 2).loc[lambda rows: ~lesions.close[rows.index]]
    assert len(by_hand) > 3
    pd.testing.assert_frame_equal(frame(whole).loc[by_hand.index, by_hand.columns], by_hand, atol=1e-3)


def test_the_report_shows_what_each_input_adds(by_lesion, table):
    scores = {(each.lacks, each.withheld): each for each in by_lesion.inputs["val"]}
    full, no_age, no_sex = (scores[lacks, True] for lacks in ((), ("age",), ("sex",)))
    assert no_age.gain.brier.high < 0 < no_sex.gain.brier.high
    assert no_age.gain.balanced_accuracy.value == pytest.approx(
        full.balanced_accuracy.value - no_age.balanced_accuracy.value
    )
    val = pd.read_csv(by_lesion.records / "val.csv")
    assert scores[(CLOSE,), False].n == (val.lacks == CLOSE).sum()
    assert scores[(CLOSE, "metadata"), True].n == len(val)
    page = by_lesion.report.read_text(encoding="utf-8")
    assert all(
        text in page for text in ("What each input adds", f"Came without {CLOSE}", f"{no_age.gain.brier.low:.3f}")
    )
    assert json.loads(json.dumps(by_lesion.to_dict(), allow_nan=False))["inputs"]["test"][0]["lacks"] == []


def test_cases_in_python_equal_the_table_and_get_a_map_for_each_image(by_lesion, whole, clinic_cases, table, tmp_path):
    some = table[table.lesion_id.isin(table.lesion_id.unique()[:8])]
    cases = [as_case(rows, clinic_cases) for _, rows in some.groupby("lesion_id")]
    cases[0].images[DEEP][0] = Image.open(cases[0].images[DEEP][0])
    found = dermtail.load(by_lesion.model).predict(cases[::-1], coverage=0.8, explain=tmp_path / "maps")
    pd.testing.assert_frame_equal(frame(found), frame(whole).loc[list(found.ids)], atol=1e-4)
    assert len(list(tmp_path.glob("maps/*.png"))) == len(some)


def test_a_category_that_training_never_saw_counts_as_missing(by_lesion, clinic_cases, table, caplog):
    rows = table[table.lesion_id == "lesion_00001"]
    model = dermtail.load(by_lesion.model)
    odd, missing, known = (model.predict(as_case(rows, clinic_cases, Sex=sex)) for sex in ("other", None, " F"))
    assert (odd.lacks, missing.lacks, known.lacks) == (("sex",), ("sex",), ("",))
    assert odd.probabilities.tolist() == missing.probabilities.tolist() != known.probabilities.tolist()
    assert "'sex' is a category that training never saw, and counts as missing: 'other'" in caplog.text


def test_one_bad_case_never_costs_the_others_their_results(by_lesion, whole, clinic_cases, table, run, tmp_path):
    images = shutil.copytree(clinic_cases / "images", tmp_path / "images")
    complete = table.dropna().groupby("lesion_id").filter(lambda rows: sorted(rows.image_type) == [CLOSE, DEEP])
    bad = dict(
        zip(["cut", "all cut", "kind", "age", "torn", "twice", "none"], complete.lesion_id.unique(), strict=False)
    )
    rows = table.astype(object).copy()
    close = {name: (rows.lesion_id == lesion) & (rows.image_type == CLOSE) for name, lesion in bad.items()}
    for image in rows.image[close["cut"] | (rows.lesion_id == bad["all cut"])]:
        (images / f"{image}.jpg").write_text("no image")
    rows.loc[close["kind"], "image_type"] = "x-ray"
    rows.loc[rows.lesion_id == bad["age"], "age_approx"] = "sixty"
    rows.loc[close["torn"], "age_approx"] = 3
    rows.loc[rows.lesion_id == bad["none"], "image"] = ""
    pd.concat([rows, rows[close["twice"]].assign(image_type=DEEP)]).to_csv(tmp_path / "cases.csv", index=False)
    status, _, said = run(
        "predict", by_lesion.model, images, "--cases", tmp_path / "cases.csv", "--out", tmp_path / "p.csv"
    )
    found = pd.read_csv(tmp_path / "p.csv", index_col="lesion_id", keep_default_na=False)
    lacks = {name: found.lacks.get(lesion) for name, lesion in bad.items()}
    assert lacks == {
        "cut": CLOSE,
        "all cut": None,
        "kind": CLOSE,
        "age": "age",
        "torn": "age",
        "twice": CLOSE,
        "none": None,
    }
    causes = [
        "not an image",
        "'x-ray' is none of",
        "'sixty'",
        "disagree on",
        "two modalities",
        "2 lesions have no readable",
    ]
    assert (status, [cause for cause in causes if cause not in said]) == (3, [])
    others = frame(whole).drop(list(bad.values())).drop(columns="set")
    pd.testing.assert_frame_equal(found.loc[others.index], others, atol=1e-4)


def test_cases_as_a_data_frame_gives_them(by_lesion, clinic_cases, table, tmp_path):
    file, model = clinic_cases / f"images/{table.image[0]}.jpg", dermtail.load(by_lesion.model)
    cases = [Case("../up", {DEEP: file, CLOSE: np.nan}), Case("same", {DEEP: file}), Case("empty", {DEEP: pd.NA})]
    found = model.predict(cases, explain=tmp_path / "maps")
    assert (found.ids, found.failures) == (("../up", "same"), {"empty": "no readable image"})
    assert len(list(tmp_path.rglob("*.png"))) == len(list(tmp_path.glob("maps/**/*.png"))) == 2
    with pytest.raises(DermtailError, match="No case has an image: empty"):
        model.predict(cases[2])


HEADS = {"frozen": True, "folds": 2, "hidden": 16, "method": "logit-adjustment", "epochs": 2, "views": 1}


def changed(clinic_cases, write, rows):
    return clinic_cases / "truth.csv", write(rows.to_csv(index=False))


@pytest.mark.slow
def test_an_input_too_rare_to_fuse_is_said_to_go_unused(train_cases, clinic_cases, table, write, tmp_path, caplog):
    rows = table.assign(age_approx=table.age_approx.where(table.lesion_id.str.endswith("1")))
    labels = changed(clinic_cases, write, rows)
    model = dermtail.load(train_cases(tmp_path / "m", HEADS, labels, modality=None, metadata="age").model)
    file = clinic_cases / f"images/{table.image[0]}.jpg"
    found = model.predict([Case("old", file, {"age": 70}), Case("young", file, {"age": 20})], coverage=0.8)
    assert found.probabilities[0] == pytest.approx(found.probabilities[1])
    assert "A case with image, metadata is predicted from image alone" in caplog.text


@pytest.mark.slow
def test_a_floor_for_a_class_that_one_pattern_never_had(train_cases, clinic_cases, table, write, tmp_path, caplog):
    rings = pd.read_csv(clinic_cases / "truth.csv").query("`synthetic-ring` == 1").lesion_id
    labels = changed(clinic_cases, write, table[~table.lesion_id.isin(rings) | (table.image_type == DEEP)])
    model = train_cases(tmp_path / "m", HEADS, labels, metadata=()).model
    found = dermtail.predict(model, clinic_cases / "images", cases=labels[1], min_sensitivity={"synthetic-ring": 0.8})
    assert (frame(found).decision[rings] == "synthetic-ring").mean() > 0.7
    assert f"No validation lesion of synthetic-ring has {CLOSE}" in caplog.text


@pytest.mark.slow
def test_modalities_of_single_images_are_scored_each_by_itself(train_cases, clinic_cases, table, tmp_path, caplog):
    result = train_cases(tmp_path / "m", HEADS, per="image", metadata="age")
    assert "together" not in caplog.text
    gains = {each.modality: each.gain.n for each in result.inputs["val"] if each.gain}
    val = pd.read_csv(result.records / "val.csv", keep_default_na=False).merge(table[["image", "image_type"]])
    assert gains == val[val.lacks == ""].image_type.value_counts().to_dict()
    assert (set(val.lacks), len(gains), len(result.weights)) == ({"", "age"}, 2, 3)
    found = dermtail.predict(
        result.model, [Case("a", {DEEP: clinic_cases / f"images/{val.image[0]}.jpg"}), Case("b", {})]
    )
    assert (found.ids, found.failures) == (("a",), {"b": "no image was given"})


def test_missing_cases_are_named(by_lesion, clinic_cases, write):
    images, cases = clinic_cases / "images", clinic_cases / "cases.csv"
    for model, inputs, tables, cause in [
        (by_lesion, [images, cases], (), "was given a table.*--cases"),
        (by_lesion, images, write("image,lesion_id,image_type\nx,1,dermoscopic\n"), "names none of these images"),
    ]:
        with pytest.raises(DermtailError, match=f"(?i){cause}"):
            dermtail.predict(model.model, inputs, cases=tables)


@pytest.mark.slow
def test_onnx_takes_a_case_of_any_pattern(by_lesion, clinic_cases, table, tmp_path):
    session = onnxruntime.InferenceSession(dermtail.export(by_lesion.model, out=tmp_path / "m.onnx"))
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    model, rows = dermtail.load(by_lesion.model), table.groupby("lesion_id").filter(lambda own: len(own) == 4)[:4]
    for kept in ([0, 1, 2, 3], [0], [1], [1, 2, 3]):
        for age, sex in ((61, "male"), (np.nan, "female"), (np.nan, None), (-1, "other")):
            own = rows.iloc[kept]
            code = about["metadata"][1]["categories"].index(sex) if sex in ("male", "female") else 2 if sex else np.nan
            feed = {
                "pixels": np.stack([Image.open(clinic_cases / f"images/{image}.jpg") for image in own.image]),
                "modality": np.array([about["modalities"].index(kind) for kind in own.image_type]),
                "metadata": np.array([age, code], np.float32),
            }
            probabilities, _, decision, unfamiliar = session.run(None, feed)
            ours = model.predict(as_case(own, clinic_cases, age=age, Sex=sex))
            assert probabilities == pytest.approx(ours.probabilities, abs=1e-4)
            assert (about["choices"][decision[0]], unfamiliar.any()) == (ours.decisions[0], bool(ours.warnings[0]))
            assert len(unfamiliar) == len(own)


def test_a_model_that_cant_tell_modalities_asks_for_them(by_lesion, clinic_cases, monkeypatch):
    monkeypatch.setattr(Manifest, "tells_modalities", False)
    for inputs in (clinic_cases / "images", Case("x", "a.jpg")):
        with pytest.raises(DermtailError, match="needs to know each image's 'image_type'"):
            dermtail.predict(by_lesion.model, inputs)


def test_a_model_tells_unstated_modalities_and_says_so(by_lesion, clinic_cases, table, whole, caplog):
    rows, images = table.head(120), clinic_cases / "images"
    lone = frame(dermtail.predict(by_lesion.model, [images / f"{image}.jpg" for image in rows.image]))
    is_right = [kind not in lacks for kind, lacks in zip(rows.image_type, lone.lacks[rows.image], strict=True)]
    assert np.mean(is_right) > 0.7
    assert "The model told the modalities by itself" in caplog.text
    sure = rows[pd.Series(is_right, rows.index).groupby(rows.lesion_id).transform("all")].iloc[:-3]
    sure = table[table.lesion_id.isin(sure.lesion_id)]
    told = frame(dermtail.predict(by_lesion.model, images, cases=sure.drop(columns="image_type")))
    assert told[list(whole.classes)].to_numpy() == pytest.approx(
        frame(whole).loc[told.index, list(whole.classes)].to_numpy(), abs=1e-4
    )
