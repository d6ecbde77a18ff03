"""Models that come with the package. A tiny one stands in, but for the tests of the real ones."""

import json
import shutil

import pandas as pd
import pytest
from huggingface_hub import ModelCard, constants
from ready_made.build import package

import dermtail
from dermtail import DermtailError
from dermtail.model import folder, places
from dermtail.model.manifest import read_manifest, write_manifest

COMMIT = "0123456789" * 4


@pytest.fixture
def backbone(frozen, tmp_path, monkeypatch):
    """The name ``tiny`` is ready-made, and the network is off. Gives its backbone's file in the Hub's cache."""
    package(frozen.model, own := tmp_path / "ready_made/tiny")
    (file,) = (manifest := read_manifest(own)).on_hub
    write_manifest(own, manifest.model_copy(update={"on_hub": {file: f"lab/backbone@{COMMIT}"}}))
    (snapshot := tmp_path / f"hub/models--lab--backbone/snapshots/{COMMIT}").mkdir(parents=True)
    for module in (places, folder):
        monkeypatch.setattr(module, "READY_MADE", own.parent)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    return shutil.copy(frozen.model / file, snapshot / "model.safetensors")


def test_a_name_is_the_model_even_beside_a_folder_of_images(backbone, frozen, lesions, tmp_path, run):
    (tmp_path / "tiny").mkdir()
    image = shutil.copy(lesions / "images/synthetic_00000.jpg", tmp_path / "tiny")
    status, _, said = run("predict", "tiny", "tiny", "--out", "p.csv")
    assert (status, "CC BY-NC 4.0" in said, "records" in said) == (0, True, False)
    whole = dermtail.predict(frozen.model, image)
    assert pd.read_csv("p.csv")[list(whole.classes)].to_numpy() == pytest.approx(whole.probabilities, abs=1e-3)
    with pytest.raises(DermtailError, match="comes with none"):
        dermtail.predict("tiny", image, report="r.html", similar=2)


def test_a_models_folder_outranks_the_name(backbone, fused, tmp_path):
    shutil.copytree(fused.model, tmp_path / "tiny")
    assert dermtail.load("tiny").classes == ("DF", "MEL", "NV")


def test_an_adapted_copy_holds_its_backbone(backbone, elsewhere):
    labels = pd.read_csv(elsewhere / "labels.csv").head(90)
    adapted = dermtail.adapt("tiny", elsewhere / "images", labels, out="ours", duplicates="none")
    backbone.unlink()
    assert len(dermtail.predict(adapted.model, elsewhere / "images/synthetic_00399.jpg")) == 1


def test_a_backbone_that_is_wrong_or_out_of_reach_is_refused_with_the_remedy(backbone):
    backbone.write_bytes(backbone.read_bytes()[:-1] + b"x")
    with pytest.raises(DermtailError, match=r"not the file that the model was made with.*--force-download"):
        dermtail.load("tiny")
    backbone.unlink()
    with pytest.raises(
        DermtailError, match=rf"hf download lab/backbone model.safetensors --revision {COMMIT}.*HF_HUB_CACHE"
    ):
        dermtail.load("tiny")


def test_the_real_ones_are_listed_small_and_documented(run):
    listed = json.loads(run("models", "--json")[1])
    assert {name: len(each["classes"]) for name, each in listed.items()} == {"dermoscopy": 7, "lesion": 11}
    for each in listed.values():
        card = ModelCard.load(each["card"])
        assert (each["size"] <= 20e6, card.data.license) == (True, "cc-by-nc-4.0")
        assert all(text in card.text for text in (*each["scores"], "| sex: ", "| age: ", "| skin tone"))


@pytest.mark.slow
def test_the_real_ones_know_their_images_and_the_two_modalities(real_data, tmp_path):
    """Other sizes of a public image are known by its id. These are training images, so no accuracy is tested."""
    table = pd.read_csv(real_data / "milk10k/MILK10k_Training_Metadata.csv").head(6)
    files = [real_data / f"milk10k/images/{image}.jpg" for image in table.isic_id]
    told = dermtail.predict("lesion", files).to_frame()
    assert [kind not in lacks for kind, lacks in zip(table.image_type, told.lacks, strict=True)] == [True] * 6
    other_bytes = tmp_path / "ISIC_0024306.jpg"
    other_bytes.write_bytes((real_data / "ham10000/images/ISIC_0024306.jpg").read_bytes() + b"\0")
    nevus = dermtail.predict("dermoscopy", other_bytes)
    assert (nevus.seen, nevus.decisions) == (("id",), ("nv",))
