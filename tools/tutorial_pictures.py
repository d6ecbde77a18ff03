"""The tutorial's pictures, from a folder in which it has been followed."""

import shutil

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import expect, sync_playwright

WIDTH = 900


def take_pictures(folder, address, out):
    home, clinic = (_by_class(folder / "synthetic" / name) for name in ("home", "clinic"))
    _sheet({name: files[-6:] for name, files in home.items()}, out / "tutorial-lesions.png")
    rows = {"home": home, "new clinic": clinic}
    rows = {name: [file for files in each.values() for file in files[-2:]] for name, each in rows.items()}
    _sheet(rows, out / "tutorial-clinics.png")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto((folder / "audit/report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        _between(page, "Unreadable images", "The nearest of the other pairs", out / "tutorial-audit.png")
        page.goto((folder / "model/report.html").as_uri())
        page.screenshot(path=out / "tutorial-report.png")
        page.goto(address)
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#files", [files[0] for files in _by_class(folder / "synthetic/clinic-new").values()])
        expect(page.get_by_role("status")).to_contain_text("Cases: 4", timeout=120_000)
        page.screenshot(path=out / "tutorial-page.png")
    for file in out.glob("tutorial-*.png"):
        Image.open(file).convert("RGB").quantize(256).save(file, optimize=True)


def _by_class(folder):
    labels = pd.read_csv(folder / "labels.csv").drop_duplicates("lesion_id")
    return {name: [folder / f"images/{image}.jpg" for image in own.image] for name, own in labels.groupby("label")}


def _sheet(rows, file):
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(0.8 * columns + 1.5, 0.8 * len(rows) + 0.3), layout="constrained")
    figure.suptitle("Synthetic lesions", fontsize=10)
    for axes, (name, files) in zip(figure.subplots(len(rows), columns), rows.items(), strict=True):
        axes[0].set_ylabel(name, rotation=0, ha="right", va="center")
        for axis, image in zip(axes, files, strict=True):
            axis.imshow(Image.open(image))
            axis.set(xticks=[], yticks=[])
    figure.savefig(file, dpi=100)


def _between(page, first, following, file):
    top, bottom = (page.locator("h2, h3", has_text=title).first.bounding_box()["y"] for title in (first, following))
    page.screenshot(path=file, full_page=True, clip={"x": 0, "y": top - 10, "width": WIDTH, "height": bottom - top})
