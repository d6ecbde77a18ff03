import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError


@pytest.mark.parametrize("kind", ["tuned", "frozen"])
def test_a_moved_model_predicts_the_same_with_no_network_caches_or_data(kind, request, lesions, tmp_path):
    shutil.copytree(request.getfixturevalue(kind).model, tmp_path / "moved")
    expected = pd.read_csv(tmp_path / "moved/test.csv")
    (tmp_path / "new").mkdir()
    for image in expected.image:
        shutil.copy(lesions / f"images/{image}.jpg", tmp_path / "new")
    bare = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "none"), "DERMTAIL_CACHE": str(tmp_path / "none")}
    command = [sys.executable, "-m", "dermtail", "predict", "moved", "new", "--out", "p.csv", "--device", "cpu"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | bare, check=True)
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "p.csv").drop(columns="warning"), expected.assign(seen=np.nan), atol=1e-4
    )
    assert not (tmp_path / "none").exists()
    files = [file for file in (tmp_path / "moved").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".csv", ".html", ".md", ".safetensors"}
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
