import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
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
            pd.read_csv(tmp_path / f"{name}.csv").drop(columns="warning"), expected, check_like=True, atol=1e-4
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


def test_a_decision_in_16_bits_is_that_of_float32(frozen, lesions, monkeypatch):
    files, exact = sorted(lesions.glob("images/*"))[:150], dermtail.load(frozen.model, precision="float32")
    expected = exact.predict(files)
    # These costs put the first image on the very edge between the first two classes.
    first, second = expected.probabilities[0, :2]
    costs = pd.DataFrame(0.0, pd.Index(exact.classes, name="true"), ["a", "b"])
    costs.iloc[0, 1], costs.iloc[1, 0] = 1, first / second * 1.0001
    monkeypatch.setattr("dermtail.networks.runtime.fast_precision", lambda _: torch.bfloat16)
    rounded = dermtail.load(frozen.model, precision="auto")
    assert rounded.predict(files).decisions == expected.decisions
    assert abs(rounded.predict(files).probabilities - expected.probabilities).max() > 1e-4
    assert rounded.predict(files, cost=costs).probabilities[0] == pytest.approx(expected.probabilities[0], abs=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(reviewed=0),
        lambda table: table.assign(diagnosis="synthetic-red"),
        lambda table: table.assign(set="train"),
        lambda table: table.assign(seen="by Dr A"),
    ],
)
def test_predict_replaces_its_own_table_until_somebody_adds_to_it(frozen, lesions, tmp_path, change):
    model, image, out = dermtail.load(frozen.model), lesions / "images/synthetic_00000.jpg", tmp_path / "p.csv"
    for coverage in (0.8, None, None):
        dermtail.predict(model, image, out=out, coverage=coverage)
    change(pd.read_csv(out)).to_csv(out, index=False)
    with pytest.raises(DermtailError, match="already exists"):
        dermtail.predict(model, image, out=out)


def test_embed_replaces_only_its_own_file(frozen, lesions, tmp_path):
    image, out = lesions / "images/synthetic_00000.jpg", tmp_path / "e.npz"
    made = [dermtail.embed(frozen.model, image, out=out) for _ in range(2)][1]
    np.savez(out, image=made.ids, embedding=made.values)
    with pytest.raises(DermtailError, match="already exists"):
        dermtail.embed(frozen.model, image, out=out)


def test_a_name_cannot_reverse_the_warning_around_it(frozen, lesions, write, caplog):
    dermtail.predict(frozen.model, [lesions / "images/synthetic_00000.jpg", write("x", "a\u202egpj.jpg")])
    assert "a\\u202egpj" in caplog.text and "\u202e" not in caplog.text
