"""The API and the page, for a model of lesions with two modalities and metadata."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import dermtail
from dermtail import Case
from dermtail.model.manifest import Manifest
from dermtail.predictions.reading import read_predictions

CLOSE, DEEP = "clinical: close-up", "dermoscopic"


@pytest.fixture(scope="module")
def client(serving, by_lesion):
    with serving(by_lesion.model) as client:
        yield client


@pytest.fixture
def photos(clinic_cases):
    table = pd.read_csv(clinic_cases / "cases.csv").groupby("lesion_id").filter(lambda own: len(own) == 4)[:4]
    return {
        kind: [clinic_cases / f"images/{image}.jpg" for image in own.image] for kind, own in table.groupby("image_type")
    }


def post(client, images, **fields):
    files = [(kind, (file.name, file.read_bytes())) for kind, own in images.items() for file in own]
    return client.post("predict", files=files, data=fields, params={"explain": True})


def test_a_case_gets_what_python_gives_it_and_a_map_for_each_image(client, by_lesion, photos):
    model = dermtail.load(by_lesion.model)
    for images, values, lacks in (
        (photos, {"age": "61,0", "sex": "F"}, []),
        ({CLOSE: photos[CLOSE]}, {}, [DEEP, "age", "sex"]),
    ):
        answer = post(client, images, lesion_id="new", **values).json()
        ours = model.predict(Case("new", images, values), coverage=0.9).to_frame().iloc[0]
        assert answer["probabilities"] == pytest.approx(ours[list(model.classes)].to_dict(), abs=1e-4)
        assert (answer["image"], answer["decision"], "|".join(answer["set"])) == ("new", ours.decision, ours.set)
        assert (answer["lacks"], answer["notes"]) == (lacks, [])
        assert [each["modality"] for each in answer["images"]] == [kind for kind in images for _ in range(2)]
        assert len({each["heat_map"] for each in answer["images"]}) == len(answer["images"])


def test_the_one_file_route_stays_and_says_what_it_assumed(client, photos):
    answer = post(client, {"image": photos[DEEP][:1]}).json()
    assumed = answer["images"][0]["modality"]
    assert f"taken to be '{assumed}'" in answer["notes"][0]
    assert answer["probabilities"] == post(client, {assumed: photos[DEEP][:1]}).json()["probabilities"]
    assert answer["heat_map"] == answer["images"][0]["heat_map"]


def test_a_model_that_cant_tell_modalities_takes_only_a_lone_file_without_one(client, photos, monkeypatch):
    monkeypatch.setattr(Manifest, "tells_modalities", False)
    assert "is taken to be" in post(client, {"image": photos[DEEP][:1]}).json()["notes"][0]
    assert "under its modality" in post(client, {"image": photos[DEEP]}).json()["detail"]


def test_what_is_wrong_with_a_form_is_said(client, photos, write):
    junk = write("no image", "junk.jpg")
    answer = post(client, {DEEP: photos[DEEP], CLOSE: [junk]}, age="old", weight="70").json()
    assert answer["lacks"] == [CLOSE, "age", "sex"]
    assert [cause in note for cause, note in zip(("weight", "'old'", "junk.jpg"), answer["notes"], strict=True)] == [
        True
    ] * 3
    for images, status, cause in (
        ({DEEP: [junk], CLOSE: [junk]}, 415, "junk.jpg: not an image"),
        ({"dermoscopy": photos[DEEP][:1]}, 400, "under its modality"),
        ({DEEP: photos[DEEP] * 9}, 400, "more than 16 files"),
    ):
        response = post(client, images)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)


@pytest.mark.slow
def test_the_page_takes_several_photographs_and_a_short_form(client, by_lesion, photos, page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(str(client.base_url))
    page.get_by_role("button", name="Add the case").click()
    expect(page.locator("#form-problem")).to_be_visible()
    page.get_by_label("Lesion's id").fill("whole")
    for kind, files in photos.items():
        page.get_by_label(kind).set_input_files(files)
    page.get_by_label("age", exact=True).fill("61")
    page.get_by_role("combobox", name="sex").select_option("male")
    page.get_by_role("button", name="Add the case").click()
    page.get_by_label("Lesion's id").fill("bare")
    page.get_by_label(DEEP).set_input_files(photos[DEEP][0])
    page.get_by_role("button", name="Add the case").click()
    expect(page.get_by_role("status")).to_contain_text("Cases: 2")
    assert page.locator(".typed:visible").all_text_contents() == ["age: 61; sex: male"]
    assert any(-1 < card.bounding_box()["y"] < 350 for card in page.locator(".case").all())
    assert page.locator(".lacks:visible").all_text_contents() == [f"Predicted without: {CLOSE}, age, sex."]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [448] * 10
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    download.value.save_as(tmp_path / "cases.csv")
    cases = [Case("whole", photos, {"age": 61, "sex": "male"}), Case("bare", {DEEP: photos[DEEP][0]})]
    found, expected = read_predictions(tmp_path / "cases.csv"), dermtail.predict(by_lesion.model, cases, coverage=0.9)
    pd.testing.assert_frame_equal(
        *(each.to_frame().set_index("lesion_id").sort_index() for each in (found, expected)), atol=1e-4
    )
