import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import dermtail
from dermtail import notes
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.explain.overlay import OUTLINE
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.spec import BackboneRequest, LesionProbe
from dermtail.training.recipe import load_recipe

SUMMARIES = ("skin", "lesion", "lesion-spread")


def test_summaries_by_hand():
    backbone = create_backbone(BackboneRequest("test_resnet", "random", 32))
    backbone.spec = replace(
        backbone.spec, summaries=SUMMARIES, layers=(1, 2), lesion_probe=LesionProbe((2,), ((50.0,),), -100, "")
    )
    tokens = torch.tensor([99.0, 1, 4, 8, 0]).view(1, 5, 1)  # The class token, and a grid of 2 × 2.
    lesion = backbone.lesion([-tokens, tokens])
    assert lesion.round().tolist() == [[[0, 1], [1, 0]]]
    assert backbone.summarise(tokens[:, 1:].view(1, 2, 2, 1), None, lesion)[0].tolist() == pytest.approx(
        [0.5, 6, 2], abs=0.02
    )


def test_a_backbone_without_a_probe_pools_by_the_centre_and_says_so():
    with notes.gathering():
        backbone = create_backbone(BackboneRequest("test_resnet", "random", 32, summaries=SUMMARIES))
        assert "pooled over the image's centre" in notes.current().remarks[0]
    assert backbone.spec.summaries == ("mean", "centre", "spread")


@pytest.mark.slow
@pytest.mark.parametrize("hub_folder", ["vit"], indirect=True)
def test_a_model_keeps_its_probe_for_every_command(hub_folder, train_tiny, lesions, tmp_path, monkeypatch):
    weights = np.random.default_rng(0).normal(size=(1, 16)).tolist()
    probes = {str(hub_folder): {"layers": [2], "weights": weights, "bias": 0, "credit": "fitted to nothing"}}
    (tmp_path / "probes.json").write_text(json.dumps(probes))
    monkeypatch.setattr("dermtail.networks.loading.factory.PROBES", tmp_path / "probes.json")
    settings = {"backbone": str(hub_folder), "weights": "pretrained", "size": 48, "layers": [1, 2], "frozen": True}
    result = train_tiny(tmp_path / "model", settings | {"summaries": SUMMARIES, "views": 1})
    (tmp_path / "probes.json").unlink()
    assert "Its lesion probe was fitted to nothing." in (result.model / "README.md").read_text("utf-8")

    scored = pd.read_csv(result.records / "test.csv")[:12]
    images = [lesions / f"images/{image}.jpg" for image in scored.image]
    now = dermtail.predict(result.model, images, explain=tmp_path / "maps")
    assert now.probabilities == pytest.approx(scored[list(now.classes)].to_numpy(), abs=1e-4)
    assert any((np.asarray(Image.open(file)) == OUTLINE).all(axis=2).any() for file in tmp_path.glob("maps/*.png"))
    assert dermtail.embed(result.model, images).values.shape == (12, 2 * 4 * 16)
    dermtail.export(result.model, out=tmp_path / "m.onnx")
    pixels = np.stack([Preprocessing(48, "none")(Image.open(file)) for file in images])
    exported = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"pixels": pixels})[0]
    assert exported == pytest.approx(now.probabilities, abs=1e-4)


@pytest.mark.slow
def test_the_packaged_probe_finds_real_lesions(real_data):
    folder = real_data / "ham10000"
    backbone = create_backbone(next(iter(load_recipe("draft").members.values())).backbone_request())
    ids = pd.read_csv(folder / "split.csv").query("split == 'val'").image[:12]
    pixels = torch.tensor(np.stack([backbone.prepare(Image.open(folder / f"images/{image}.jpg")) for image in ids]))
    masks = [Image.open(folder / f"masks/{image}_segmentation.png").convert("L") for image in ids]
    truth = np.stack([mask.resize((10, 10), Image.Resampling.BOX) for mask in masks]) > 127
    with torch.no_grad():
        found = backbone.lesion(backbone.states(backbone.normalised(pixels.movedim(3, 1)))[0]).numpy() > 0.5
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.8
