import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError


@pytest.mark.slow
def test_a_moved_model_predicts_the_same_with_no_network_caches_or_data(tuned, frozen, run_apart, lesions, tmp_path):
    models = {"tuned": tuned.model, "frozen": frozen.model}
    for name, model in models.items():
        shutil.copytree(model, tmp_path / name)
        (tmp_path / f"new-{name}").mkdir()
        for image in pd.read_csv(f"{model}.records/test.csv").image:
            shutil.copy(lesions / f"images/{image}.jpg", tmp_path / f"new-{name}")
    commands = (["predict", name, f"new-{name}", "--out", f"{name}.csv", "--device", "cpu"] for name in models)
    nowhere = str(tmp_path / "none")
    assert run_apart(*commands, HF_HUB_OFFLINE="1", HF_HOME=nowhere, DERMTAIL_CACHE=nowhere)[0] == [0, 0]
    assert not (tmp_path / "none").exists()
    for name, model in models.items():
        expected = pd.read_csv(f"{model}.records/test.csv").assign(seen=np.nan)
        pd.testing.assert_frame_equal(
            pd.read_csv(tmp_path / f"{name}.csv").drop(columns="warning"), expected, atol=1e-4
        )
        files = [file for file in (tmp_path / name).rglob("*") if file.is_file()]
        assert {file.suffix for file in files} == {".json", ".csv", ".html", ".md", ".safetensors", ".bin"}
        assert not any(str(lesions).encode() in file.read_bytes() for file in files)


def test_a_path_and_a_pil_image_score_alike(tuned, lesions):
    file = lesions / "images/synthetic_00000.jpg"
    with Image.open(file) as image:
        predictions = dermtail.load(tuned.model).predict([file, image])
    assert predictions.ids == ("synthetic_00000", "(image 1)")
    assert predictions.probabilities[0] == pytest.approx(predictions.probabilities[1], abs=1e-5)


def test_the_largest_isic_column_is_the_balanced_decision(frozen, lesions):
    model = dermtail.load(frozen.model)
    plain, submission = model.predict(lesions / "images"), model.predict(lesions / "images", isic=True)
    assert list(submission.to_frame()) == ["image", *model.classes]
    assert np.array_equal(submission.probabilities.argmax(axis=1), plain.calls())
    assert not np.array_equal(plain.probabilities.argmax(axis=1), plain.calls())


def test_unreadable_images_are_named_and_nothing_is_written(tuned, write, tmp_path):
    with pytest.raises(DermtailError, match=r"a\.jpg.*b\.png"):
        dermtail.predict(tuned.model, [write("x", "a.jpg"), write("", "b.png")], out=tmp_path / "p.csv")
    assert not (tmp_path / "p.csv").exists()


def test_a_damaged_or_newer_folder_is_named(tuned, lesions, tmp_path):
    model = shutil.copytree(tuned.model, tmp_path / "model")
    next(model.rglob("head.safetensors")).write_bytes(b"cut")
    with pytest.raises(DermtailError, match="damaged or incomplete"):
        dermtail.load(model).predict(lesions / "images")
    (model / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(DermtailError, match="newer dermtail"):
        dermtail.load(model)
