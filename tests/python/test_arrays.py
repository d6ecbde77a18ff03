import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import dermtail
from dermtail import DermtailError


@pytest.fixture(scope="module")
def table(lesions):
    return pd.read_csv(lesions / "labels.csv")


@pytest.fixture(scope="module")
def pixels(lesions, table):
    return np.stack([Image.open(lesions / f"images/{image}.jpg") for image in table.image])


def test_every_form_of_an_image_gives_its_files_answer(frozen, lesions, table, pixels):
    model, two = dermtail.load(frozen.model), pixels[:2]
    expected = model.predict([lesions / f"images/{image}.jpg" for image in table.image[:2]]).probabilities
    tensors = torch.from_numpy(two).permute(0, 3, 1, 2) / 255
    cases = [dermtail.Case(f"case {at}", each) for at, each in enumerate(two)]
    for given in (two, list(two), two / 255, two.astype(float), two.astype(np.uint16) * 257, tensors, cases):
        assert model.predict(given).probabilities == pytest.approx(expected, abs=1e-6)
    assert model.predict(two[0]).probabilities == pytest.approx(expected[:1], abs=1e-6)
    assert model.predict({"left": two[0], 7: tensors[1]}).ids == ("left", "7")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.linspace(-2, 2, 300).reshape(10, 10, 3), "not standardised"),
        (np.linspace(0, 1.1, 300).reshape(10, 10, 3), "values from 0 to 1.1"),
        (np.full((10, 10, 3), np.nan), "values from nan"),
        (np.zeros((10, 10, 7), np.uint8), r"shape \(10, 10, 7\)"),
    ],
)
def test_an_array_that_is_no_picture_is_named(frozen, array, cause):
    with pytest.raises(DermtailError, match=f"odd .*{cause}"):
        dermtail.predict(frozen.model, {"odd": array})


@pytest.mark.report
def test_training_on_arrays_is_training_on_their_files(train_tiny, lesions, table, pixels, tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))  # Features from other batches differ by rounding.
    settings, order = {"frozen": True, "epochs": 2}, np.random.default_rng(0).permutation(len(table))
    expected = (train_tiny(tmp_path / "files", settings).records / "val.csv").read_text()
    forms = {
        "in-order": (pixels[order], table.iloc[order]),
        "named": (dict(zip(table.image, pixels, strict=True)), table[::-1]),
    }
    for name, given in forms.items():
        result = dermtail.train(
            *given, recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / name, device="cpu"
        )
        assert (result.records / "val.csv").read_text() == expected
    assert "What the networks see" in (result.records / "report.html").read_text()


def test_unnamed_images_need_one_label_each(table, pixels):
    planned = dermtail.plan(pixels, table.label.to_numpy(), recipe="demo")
    at = planned.dataset.labels.ids.index("(row 12)")
    assert np.array_equal(planned.dataset.images[at], pixels[12])
    assert planned.dataset.labels.classes[planned.dataset.labels.targets[at]] == table.label[12]
    with pytest.raises(DermtailError, match="as many rows"):
        dermtail.plan(pixels[1:], table, recipe="demo")
    with pytest.raises(DermtailError, match="its own row and id"):
        dermtail.plan(pixels, table.assign(image="same"), recipe="demo")
