"""A model folder holds nothing of a patient. Marked ids, names and pictures are planted, and looked for."""

import shutil
from base64 import b64decode

import numpy as np
import pandas as pd
import pytest
import timm
from safetensors.numpy import load_file

import dermtail
from dermtail import DermtailError
from dermtail.data.synthetic import write_synthetic
from dermtail.networks.weights import save_weights

MARK = "Zq7x"


def plant(folder, seed):
    """Every file, id and name has the mark. So that warnings name them, one file is damaged and one a copy."""
    folder = folder / f"{MARK}-{seed}"
    write_synthetic(folder, lesions=90, seed=seed, size=32, prefix=f"{MARK}_{seed}_")
    table = pd.read_csv(folder / "labels.csv").replace("synthetic-red", "other name")
    files, number = sorted(folder.glob("images/*")), pd.factorize(table.lesion_id)[0]
    files[0].write_text("damaged")
    shutil.copy(files[1], files[-1])
    table = table.assign(
        lesion_id=MARK + table.lesion_id + str(seed), patient_id=[f"{MARK}P{seed}{n // 2}" for n in number]
    )
    table = table.assign(who=[f"Ann {MARK}{n}" for n in number], site=np.where(number % 2, "arm", "leg"))
    table.loc[number == 5, "site"] = f"tattoo of {MARK}"
    table.to_csv(folder / "labels.csv", index=False)
    return folder / "images", folder / "labels.csv"


@pytest.fixture(scope="module")
def made(lesions, rendering, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharing")
    home, away = plant(folder, 1), plant(folder, 2)
    options = {"recipe": lesions / "tiny.toml", "settings": {"frozen": True, "folds": 2}, "metadata": ["site"]}
    options |= {"class_map": {"other name": "synthetic-red"}, "malignant": ["synthetic-ragged"], "skip_bad": True}
    with rendering():
        dermtail.train(*home, out=folder / "trained", **options)
        dermtail.fuse(folder / "trained", out=folder / "fused")
        dermtail.adapt(folder / "fused", *away, out=folder / "adapted", skip_bad=True)
    dermtail.export(folder / "adapted", out=folder / "exported/model.onnx")
    return folder, home


def content_of(folder):
    return b"".join(
        str(file).encode()[len(str(folder)) :] + file.read_bytes() for file in folder.rglob("*") if file.is_file()
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trained", "fused", "adapted", "exported"])
def test_no_byte_of_a_model_is_a_patients(made, name):
    folder, _ = made
    content, prints = content_of(folder / name), pd.read_csv(folder / "adapted.records/seen.csv")["print"]
    assert MARK.lower().encode() not in content.lower()
    assert b"data:image/jpeg" not in content and b"data:image/png" not in content and b"\xff\xd8\xff\xe0" not in content
    assert not any(each[:32].encode() in content or b64decode(each)[:24] in content for each in prints)


def test_the_records_have_what_the_model_lacks(made):
    page = (made[0] / "trained.records/report.html").read_text("utf-8")
    assert MARK in page and "data:image/jpeg" in page and "Share it only" in page
    assert "1 image is skipped" in (made[0] / "trained/report.html").read_text("utf-8")


def test_the_card_shows_the_map_the_cancers_and_the_parent(made):
    card = (made[0] / "adapted/README.md").read_text("utf-8")
    assert "other name to synthetic-red" in card and "malignant: synthetic-ragged" in card
    assert "It was adapted from fused (" in card
    assert "other name" not in dermtail.load(made[0] / "adapted").classes  # The stored map applied to the local labels.


def test_without_its_records_a_model_predicts_the_same_and_says_what_it_cannot_check(made, tmp_path, caplog):
    folder, (images, labels) = made
    alone = shutil.copytree(folder / "trained", tmp_path / "alone")
    options = {"cases": labels, "coverage": 0.8, "min_sensitivity": {"synthetic-ragged": 0.8}}
    with caplog.at_level("INFO", "dermtail"):
        there = dermtail.predict(alone, images, **options)
    assert there.to_frame().equals(dermtail.predict(folder / "trained", images, **options).to_frame())
    assert "content" in there.seen and "no lesions or resized copies" in caplog.text
    with pytest.raises(DermtailError, match=r"Fusing takes the records.*alone\.records"):
        dermtail.fuse(alone, out=tmp_path / "fused")


def test_a_column_of_names_never_enters_a_model(made, lesions):
    with pytest.raises(DermtailError, match="may identify people"):
        dermtail.plan(*made[1], recipe=lesions / "tiny.toml", metadata=["who"], skip_bad=True, allow_leak=True)


def test_no_command_writes_over_records(made, elsewhere):
    folder, local = made[0], (elsewhere / "images", elsewhere / "labels.csv")
    with pytest.raises(DermtailError, match="never changed"):
        dermtail.adapt(folder / "trained", *local, out=folder / "trained.records", overwrite=True)
    shutil.copytree(folder / "trained.records", folder / "moved.records")
    with pytest.raises(DermtailError, match=r"moved\.records holds an earlier result"):
        dermtail.fuse(folder / "trained", out=folder / "moved")


def test_a_model_keeps_no_path_and_no_mean_of_a_few_lesions(lesions, tmp_path):
    (weights := tmp_path / MARK / "start.safetensors").parent.mkdir()
    save_weights(timm.create_model("test_resnet", num_classes=0), weights)
    labels = pd.read_csv(lesions / "labels.csv")
    labels.loc[labels.lesion_id.isin(labels.lesion_id.unique()[:4]), "label"] = "rare"
    settings = {"frozen": True, "epochs": 1, "folds": 2, "weights": str(weights), "split_shares": [1, 0, 0]}
    model = dermtail.train(
        lesions / "images", labels, recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "model"
    ).model
    assert MARK.encode() not in content_of(model)
    assert '"start.safetensors"' in (model / "model.json").read_text()
    (means,) = model.rglob("class_means.safetensors")
    is_hidden = np.isnan(load_file(means)["means"]).all(axis=1)
    assert list(np.array(dermtail.load(model).classes)[is_hidden]) == ["rare"]
