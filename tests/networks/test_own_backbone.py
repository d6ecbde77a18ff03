import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dermtail
from dermtail import DermtailError
from dermtail.networks.loading.registered import REGISTERED

OWN = {"backbone": "mine", "weights": "pretrained", "epochs": 2}


@pytest.fixture(autouse=True)
def forgetting():
    yield
    REGISTERED.clear()


def small(*last):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 5, stride=4), nn.ReLU(), *last)


@pytest.mark.report
def test_a_module_trains_and_its_model_needs_it_again(train_tiny, lesions, tmp_path, run):
    module, images = small(), sorted((lesions / "images").iterdir())[:3]
    dermtail.add_backbone("mine", module)
    result = train_tiny(tmp_path / "model", OWN)
    assert torch.equal(module[0].weight, small()[0].weight)
    expected = dermtail.predict(result.model, images, explain=tmp_path / "maps").probabilities
    assert len(list(tmp_path.glob("maps/*.*g"))) == 3
    suffixes = {file.suffix for file in result.model.rglob("*.*") if file.name != "digests.bin"}
    assert suffixes <= {".json", ".csv", ".safetensors", ".html", ".md"}

    REGISTERED.clear()
    status, _, error = run("predict", result.model, images[0], "--out", tmp_path / "p.csv")
    assert status == 2
    assert "add_backbone('mine'" in error
    assert "damaged" not in error
    for other, message in (
        (small(nn.Conv2d(8, 8, 1)), "don't fit"),
        (small(nn.Tanh(), nn.Sigmoid()), "other features"),
    ):
        dermtail.add_backbone("mine", other)
        with pytest.raises(DermtailError, match=message):
            dermtail.predict(result.model, images)
    dermtail.add_backbone("mine", small().apply(lambda each: [weight.data.zero_() for weight in each.parameters()]))
    assert np.array_equal(dermtail.predict(result.model, images).probabilities, expected)


@pytest.mark.report
def test_a_module_that_gives_vectors_has_no_heat_maps(train_tiny, lesions, tmp_path):
    module = small(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    dermtail.add_backbone("mine", module, mean=[0, 0, 0], std=[0.5] * 3)
    model = dermtail.load(train_tiny(tmp_path / "model", OWN | {"frozen": True, "views": 1, "colour": "none"}).model)
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    expected = module(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5).detach()
    assert model.embed(pixels) == pytest.approx(expected.numpy(), abs=1e-5)
    with pytest.raises(DermtailError, match="can't draw heat maps"):
        model.predict(Image.fromarray(pixels[0]), explain=tmp_path / "maps")


def test_a_backbone_whose_two_passes_differ_is_refused(train_tiny, tmp_path):
    class Noisy(nn.Module):
        def forward(self, grid):
            return nn.functional.dropout(grid, 0.1)

    dermtail.add_backbone("mine", small(Noisy()))
    with pytest.raises(DermtailError, match="other features at each pass"):
        train_tiny(tmp_path / "model", OWN)


@pytest.mark.parametrize(("name", "module"), [("resnet18", small()), ("lab/skin", small()), ("mine", small)])
def test_what_cannot_be_registered(name, module):
    with pytest.raises(DermtailError, match=r"can't name|must be a torch"):
        dermtail.add_backbone(name, module)


def stop_after_an_epoch(step):
    if step.epoch:
        raise KeyboardInterrupt


def test_a_resumed_run_notices_other_code_under_the_same_weights(train_tiny, tmp_path):
    dermtail.add_backbone("mine", small())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path / "model", OWN, progress=stop_after_an_epoch)
    dermtail.add_backbone("mine", small(nn.Sigmoid()))
    with pytest.raises(DermtailError, match="mine is not as it was"):
        train_tiny(tmp_path / "model", OWN)
    steps = []
    train_tiny(tmp_path / "model", OWN, overwrite=True, progress=steps.append)
    assert [step.epoch.number for step in steps if step.epoch] == [1, 2]


def test_a_resumed_run_notices_a_new_revision_and_can_keep_the_old_one(train_tiny, tmp_path, monkeypatch, caplog):
    import huggingface_hub
    import timm

    cached, first, second, third = tmp_path / "hub/models--lab--skin", "a" * 40, "b" * 40, "c" * 40
    for commit in (first, second):
        timm.models._hub.save_for_hf(timm.create_model("test_resnet"), cached / "snapshots" / commit, None, None, True)
    shutil.copytree(cached / "snapshots" / first, cached / "snapshots" / third)
    (cached / "refs").mkdir()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def train(main, name="lab/skin", **options):
        (cached / "refs/main").write_text(main)
        return train_tiny(tmp_path / "model", OWN | {"backbone": name, "epochs": 3}, **options)

    with pytest.raises(KeyboardInterrupt):
        train(first, progress=stop_after_an_epoch)
    with pytest.raises(DermtailError, match=f"to {second}.*lab/skin@{first}"):
        train(second)
    with pytest.raises(KeyboardInterrupt):
        train(second, f"lab/skin@{first}", progress=stop_after_an_epoch)
    steps = []
    with caplog.at_level("INFO"):
        model = train(third, progress=steps.append).model
    assert "with the same weights" in caplog.text
    assert [step.epoch.number for step in steps if step.epoch] == [3]
    assert third in (model / "README.md").read_text()
