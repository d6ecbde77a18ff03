import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError
from dermtail.predictions.summary import summary_of
from dermtail.predictions.table import Predictions


def cards(page):
    return page.read_text("utf-8").split('<article class="case"')[1:]


def test_the_summary_counts_a_case_with_two_reasons_once():
    table = Predictions(
        tuple("abcd"),
        ("mel", "nv"),
        np.full((4, 2), 0.5),
        ("nv", "mel", "nv", "nv"),
        warnings=("", "unfamiliar image", "unfamiliar image", ""),
        refer=np.array([True, True, False, False]),
    )
    assert summary_of(table) == ["Decisions: nv 3, mel 1.", "To look at: 3 of 4 images (2 referred, 2 unfamiliar)."]


def test_the_cases_at_most_risk_are_shown_in_order_each_with_its_own_picture(
    frozen, lesions, run, tmp_path, monkeypatch
):
    monkeypatch.setattr("dermtail.pipeline.review.MOST_CARDS", 5)
    (folder := tmp_path / "new").mkdir()
    for at in range(7):
        shutil.copy(lesions / f"images/synthetic_0000{at}.jpg", folder / f"a&b {at}.jpg")
    status, printed, said = run(
        "predict", frozen.model, folder, "--out", tmp_path / "p.csv", "--report", tmp_path / "r.html"
    )
    table = pd.read_csv(tmp_path / "p.csv").sort_values("risk", ascending=False, kind="stable")[:5]
    assert (status, "the first 5 of 7 images" in said, "To look at:" in printed) == (0, True, True)
    for card, row in zip(cards(tmp_path / "r.html"), table.itertuples(), strict=True):
        assert f'"name">{row.image.replace("&", "&amp;")}<' in card
        assert set(re.findall(r"Evidence for ([\w-]+)", card)) == {row.decision, "synthetic-ragged"}
        shown = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', card)[1])))
        own = (
            Image.open(folder / row.image) if (folder / row.image).exists() else Image.open(folder / f"{row.image}.jpg")
        )
        assert abs(np.asarray(shown.resize(own.size), float) - np.asarray(own)).mean() < 3


def test_similar_images_are_of_other_lesions_and_carry_their_own_labels(frozen, lesions, tmp_path):
    truth = pd.read_csv(lesions / "labels.csv", index_col="image")
    asked = truth[truth.lesion_id.duplicated()].index[:12]
    images = {f"copy-{at}": Image.open(lesions / f"images/{image}.jpg") for at, image in enumerate(asked)}
    dermtail.predict(frozen.model, images, report=tmp_path / "r.html", similar=3)
    agreeing = []
    for card in cards(tmp_path / "r.html"):
        own = truth.loc[asked[int(re.search(r"copy-(\d+)", card)[1])]]
        labels, ids = zip(*re.findall(r"<b>([\w-]+)</b><br>(\w+)", card), strict=True)
        assert list(labels) == truth.label[list(ids)].tolist()
        assert len({own.lesion_id, *truth.lesion_id[list(ids)]}) == 4
        agreeing += [label == own.label for label in labels]
    assert np.mean(agreeing) > (truth.label.value_counts(normalize=True) ** 2).sum()


def test_what_a_report_cannot_do_is_refused_before_anything_is_written(frozen, lesions, write, tmp_path):
    image, moved = lesions / "images/synthetic_00000.jpg", shutil.copytree(frozen.model, tmp_path / "moved")
    mine = write("<p>My notes</p>", "notes.html")
    for model, options, cause in [
        (frozen.model, {"similar": 2}, "Give --report"),
        (frozen.model, {"report": mine}, "is not a dermtail report"),
        (moved, {"report": tmp_path / "r.html", "similar": 2}, "--similar takes the records"),
    ]:
        with pytest.raises(DermtailError, match=cause):
            dermtail.predict(model, image, out=tmp_path / "p.csv", **options)
    assert (mine.read_text(), (tmp_path / "p.csv").exists()) == ("<p>My notes</p>", False)
