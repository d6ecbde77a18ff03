"""The pages on paper and on a phone, with synthetic predictions for 25 classes that have long, similar names."""

import base64
import re
import shutil
import subprocess
from collections import Counter
from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import dermtail
from dermtail.report import curves
from dermtail.report.grid import sheets

CLASSES = [f"Synthetic melanocytic proliferation of uncertain significance, type {kind}" for kind in range(10, 34)]
CLASSES.append("Superficial spreading melanoma")
_CELLS = """() => [...document.querySelectorAll('.scroll:not(.paper) :is(th, td)')]
    .flatMap(cell => [...cell.childNodes].map(node => node.textContent))"""
_TEXTS = """() => [...document.querySelectorAll('text')].map(text => {
    const box = text.getBoundingClientRect(), middle = (box.top + box.bottom) / 2;
    return [text.textContent, box.left, box.right, box.top / 2 + middle / 2, box.bottom / 2 + middle / 2];
})"""


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("There is no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture(scope="module")
def pages(simulate, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    members, targets = simulate(500, np.full(25, 1 / 25), [1, 2, 2], signal=1.5)
    ids = pd.Index([f"image{at}" for at in range(500)], name="image")
    truth = pd.DataFrame({"label": np.array(CLASSES)[targets], "lesion_id": ids, "sex": ["F", "M"] * 250}, ids)
    truth.to_csv(folder / "truth.csv")
    files = [folder / f"a-network-with-a-long-name-{at}.csv" for at in range(3)]
    for at, file in enumerate(files):
        pd.DataFrame(members[:, at], ids, CLASSES).to_csv(file)
    pd.DataFrame(1234.0 * (1 - np.eye(25)), pd.Index(CLASSES, name="true"), CLASSES).to_csv(folder / "costs.csv")
    truth = {"truth": folder / "truth.csv", "malignant": CLASSES[-1]}
    dermtail.evaluate(files[0], **truth, cost=folder / "costs.csv", report=folder / "evaluate.html")
    with mock.patch.object(curves, "sheets", lambda panels, *more, **how: sheets(panels[:4], *more, **how)):
        dermtail.compare(files, **truth, report=folder / "compare.html")
    dermtail.audit(labels=folder / "truth.csv", out=folder / "audit")
    return folder


def pieces(text):
    """Words and numbers. A line may break at a hyphen."""
    return Counter(re.findall(r"[^\s-]+", text))


def overlap(a, b):
    return max(a[1], b[1]) < min(a[2], b[2]) and max(a[3], b[3]) < min(a[4], b[4])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evaluate", "compare", "audit/report", "train"])
def test_every_cell_is_printed_on_a4(browser, pages, tuned, tmp_path, name):
    if not shutil.which("pdftotext"):
        pytest.skip("There is no pdftotext on the PATH")
    page = browser.new_page(viewport={"width": 703, "height": 1000})  # A4, less its margins.
    page.goto((tuned.records / "report.html" if name == "train" else pages / f"{name}.html").as_uri())
    cells = pieces(" ".join(page.evaluate(_CELLS)))
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 703
    page.add_style_tag(content=".plot, p, li, .gallery { display: none !important }")  # So that only tables count.
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    text = subprocess.run(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], capture_output=True, check=True).stdout
    assert cells.total() > 300
    assert cells - pieces(text.decode()) == Counter()


@pytest.mark.slow
def test_every_class_has_its_plots_under_its_whole_name_and_no_text_overlaps(browser, pages, tmp_path):
    page, texts = browser.new_page(), []
    for at, svg in enumerate(re.findall(r"svg\+xml;base64,([^\"]+)", (pages / "evaluate.html").read_text("utf-8"))):
        (tmp_path / f"{at}.svg").write_bytes(base64.b64decode(svg))
        page.goto((tmp_path / f"{at}.svg").as_uri())
        boxes, width = page.evaluate(_TEXTS), page.evaluate("document.documentElement.getBoundingClientRect().width")
        assert all(0 <= left < right <= width for _, left, right, _, _ in boxes)
        assert [pair for pair in combinations(boxes, 2) if overlap(*pair)] == []
        texts += [box[0] for box in boxes]
    assert {" ".join(texts).count(name) for name in CLASSES} == {3}


@pytest.mark.slow
def test_on_a_phone_the_rows_names_stay_in_view(browser, pages):
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.goto((pages / "evaluate.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    figure = page.locator(".answer img").bounding_box()
    assert 0 < figure["x"] < figure["x"] + figure["width"] <= 375
    assert not page.locator(".matrix").first.is_visible()
    page.get_by_role("link", name="Confusion matrix").click()
    matrix = page.locator(".screen:has(.matrix)").first
    assert matrix.evaluate("box => { box.scrollLeft = 9999; return box.scrollLeft }") > 375
    name, last = (matrix.locator(f"tbody {part}").last.bounding_box() for part in ("th", "td"))
    assert 0 <= name["x"] < name["x"] + name["width"] < last["x"] < 375
