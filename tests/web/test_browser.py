import shutil

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import dermtail
from dermtail.predictions.reading import read_predictions

ODD_CLASS, ODD_FILE = "=<b>red</b>", "=1+1 <img src=x>, é.jpg"
_DROP = """bytes => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "dropped.jpg"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: data, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def model(train_tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("odd") / "model"
    return train_tiny(out, {"malignant": [ODD_CLASS]}, class_map={"synthetic-red": ODD_CLASS}).model


@pytest.fixture
def files(lesions, tmp_path):
    copies = [shutil.copy(file, tmp_path) for file in sorted(lesions.glob("images/*"))[:16:2]]
    Image.new("RGB", (60, 40), "white").save(tmp_path / ODD_FILE)
    return [*copies, str(tmp_path / ODD_FILE)]


def downloaded(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").press("Enter")
    download.value.save_as(path)
    return read_predictions(path)


@pytest.mark.slow
def test_cases_are_sorted_recosted_and_downloaded_as_predict_has_them(serving, model, page, files, write, tmp_path):
    with serving(model) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_text("For research only")).to_be_visible()
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#files", [*files, write("no image", "letter.txt")])
        expect(page.get_by_role("status")).to_have_text("Cases: 9, unfamiliar: 1, refused: 1")
    expect(page.locator("#refusals")).to_contain_text("letter.txt: not an image")
    expected = dermtail.predict(model, files, coverage=0.9).to_frame().sort_values(ODD_CLASS, ascending=False)
    expected = expected.assign(image=expected.image + ".jpg").reset_index(drop=True)
    assert page.locator(".name").all_text_contents() == expected.image.tolist()
    assert (
        page.locator(".case:has(.refer) .name").all_text_contents() == expected.query("refer == 'yes'").image.tolist()
    )
    assert page.locator(".decision").all_text_contents() == expected.decision.tolist()
    assert page.locator(".case:has(.unfamiliar:visible) .name").all_text_contents() == [ODD_FILE]
    pictures = 2 * 9 + (expected.decision != ODD_CLASS).sum()  # Those also get a map for the cancer.
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [448] * pictures
    pd.testing.assert_frame_equal(downloaded(page, tmp_path / "a.csv").to_frame(), expected, atol=1e-4)
    assert f'"\'{ODD_FILE}"' in (tmp_path / "a.csv").read_text("utf-8")

    # The server has stopped, so the page decides by itself.
    page.get_by_text("Costs: cancer-first").click()
    cell = page.get_by_label(f"Cost of deciding {ODD_CLASS} for synthetic-common")
    cell.fill("-1,000")
    cell.press("Enter")
    expect(page.locator("#cost-problem")).to_be_visible()
    cell.fill("-1e9")
    cell.press("Enter")
    assert set(page.locator(".decision").all_text_contents()) == {ODD_CLASS} != set(expected.decision)
    assert set(downloaded(page, tmp_path / "b.csv").decisions) == {ODD_CLASS}
    page.get_by_role("button", name="Restore").click()
    assert page.locator(".decision").all_text_contents() == expected.decision.tolist()


@pytest.mark.slow
def test_a_phone_and_a_keyboard_reach_a_server_with_a_token_and_actions(serving, model, page, files, lesions, write):
    rows = "".join(f"{name},{9 * (name == ODD_CLASS)},1\n" for name in dermtail.load(model).classes)
    page.set_viewport_size({"width": 360, "height": 700})
    # Playwright intercepts the dialog only a moment after the first listener is added, and a key can be faster.
    page.on("filechooser", lambda _: None)
    with serving(model, token="a-long-secret", cost=write(f"true,dismiss,excise\n{rows}")) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert").first).to_have_text("That is not the token.")
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type("a-long-secret\n")
        expect(page.locator("#files")).to_be_focused()
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Space")
        chooser.value.set_files(files[-1])
        page.evaluate(_DROP, list((lesions / "images/synthetic_00001.jpg").read_bytes()))
        expect(page.get_by_role("status")).to_have_text("Cases: 2, unfamiliar: 1")
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("1e9\n")
    assert page.locator(".decision").all_text_contents() == ["excise"] * 2
    expect(page.locator(".diagnosis").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
