from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import dermtail
from dermtail import DermtailError
from dermtail.networks.compiling import compiled, repeated_blocks
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.spec import BackboneRequest
from dermtail.networks.tuning import merge_lora, save_lora, tunable
from dermtail.training.checkpoints import ChangingPart
from dermtail.training.recipe import load_recipe

PIXELS = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(1)) * 255


def create(name, layers=()):
    return create_backbone(BackboneRequest(str(name), "random", 32, layers=layers))


def stepped(backbone):
    backbone.train()
    backbone(PIXELS).square().mean().backward()
    torch.optim.Adam(backbone.parameters(), 0.01).step()
    return backbone.eval()


def predicts_as_scored(result, lesions):
    scored = pd.read_csv(result.records / "test.csv")
    now = dermtail.load(result.model).predict([lesions / f"images/{image}.jpg" for image in scored.image])
    return now.probabilities == pytest.approx(scored[list(now.classes)].to_numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "top", "changed"),
    [("test_resnet", 0.5, {"layer3", "layer4"}), ("test_vit", 2, {"blocks.4", "blocks.5", "norm"})],
)
def test_only_the_top_blocks_change_their_weights_and_statistics(name, top, changed):
    backbone = create(name)
    before, after = backbone.network.state_dict(), stepped(tunable(backbone, top, 0)).network.state_dict()
    moved = [key.split(".") for key in before if not torch.equal(before[key], after[key])]
    assert {".".join(parts[: 1 + (parts[0] == "blocks")]) for parts in moved} == changed


@pytest.mark.parametrize("hub_folder", ["vit"], indirect=True)
def test_lora_starts_as_no_change_and_its_file_gives_the_trained_backbone(hub_folder, tmp_path):
    backbone = create(hub_folder, (1, 2))
    before, trained = backbone(PIXELS), tunable(backbone, 1, 2)
    assert torch.allclose(trained(PIXELS), before, atol=1e-6)
    save_lora(stepped(trained), tmp_path / "lora")
    changes = load_file(tmp_path / "lora")
    assert sum(each.numel() for each in changes.values()) == 6 * 2 * (16 + 16)  # One block has six 16 × 16 matrices.
    merge_lora(backbone, changes)
    assert not torch.allclose(backbone(PIXELS), before, atol=1e-3)
    assert torch.allclose(backbone(PIXELS), trained(PIXELS), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "layers", "part", "message"),
    [
        ("test_vit", (), (6, 0), "has 6 blocks"),
        ("test_vit", (2,), (1, 0), "must name"),
        ("test_resnet", (), (0, 4), "no linear layers"),
    ],
)
def test_a_part_that_cannot_train_is_refused(name, layers, part, message):
    with pytest.raises(DermtailError, match=message):
        tunable(create(name, layers), *part)


def test_top_blocks_outrank_frozen_and_predict_as_they_were_scored(train_tiny, lesions, tmp_path):
    settings = {"frozen": True, "top_blocks": 1, "layers": [3, 5], "folds": 2, "epochs": 2, "keep": "last"}
    result = train_tiny(tmp_path / "model", settings | {"ema_decay": 0.5, "layer_decay": 0.5, "cameras": True})
    one, other = map(load_file, sorted(result.model.glob("members/*/fold-*/model.safetensors")))
    assert {name.split(".")[0] for name in one if not torch.equal(one[name], other[name])} == {"layer4"}
    assert predicts_as_scored(result, lesions)


def test_a_lora_model_holds_its_backbone_once(train_tiny, lesions, tmp_path):
    settings = {"backbone": "test_vit", "top_blocks": 2, "lora_rank": 2, "folds": 2, "epochs": 1, "views": 1}
    result = train_tiny(tmp_path / "model", settings)
    assert [file.parts[-3] for file in result.model.rglob("model.safetensors")] == ["backbones"]
    assert len(list(result.model.glob("members/*/fold-*/lora.safetensors"))) == 2
    assert predicts_as_scored(result, lesions)


def test_tuning_starts_from_the_head_that_frozen_features_give(train_tiny, tmp_path):
    shared = {"method": "cross-entropy", "hidden": 16, "keep": "last", "views": 1}
    barely = shared | {"top_blocks": 1, "layers": [2, 5], "epochs": 1, "learning_rate": 1e-9}
    cold, warm = (train_tiny(tmp_path / str(n), barely | {"head_epochs": n}) for n in (0, 60))
    losses = [pd.read_csv(next(each.model.rglob("history.csv"))).loss[0] for each in (cold, warm)]
    assert losses[0] == pytest.approx(np.log(len(cold.val.per_class)), abs=0.3)
    assert losses[1] < losses[0] - 0.2


def test_standard_from_random_weights_trains_the_whole_backbone():
    (member,) = load_recipe("standard", {"weights": "random", "top_blocks": "0"}).members.values()
    (untouched,) = load_recipe("standard", {"weights": "random"}).members.values()
    assert (untouched.top_blocks, untouched.head_epochs) == (0, 0)
    assert member == untouched


def test_a_checkpoint_holds_what_trains_and_restores_it():
    backbone = create("test_resnet")
    trained, fresh = stepped(tunable(backbone, 0.5, 0)), tunable(backbone, 0.5, 0).eval()
    state = ChangingPart(trained).state_dict()
    assert "network.layer4.0.conv1.weight" in state and "network.layer1.0.conv1.weight" not in state
    assert not torch.equal(fresh(PIXELS), trained(PIXELS))
    ChangingPart(fresh).load_state_dict(state)
    assert torch.equal(fresh(PIXELS), trained(PIXELS))


@pytest.mark.slow
def test_a_transformers_blocks_share_their_compiled_code(monkeypatch):
    graphs, backbone = [], stepped(tunable(create("test_vit"), 0, 2))
    backend = partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    monkeypatch.setattr(torch, "compile", backend)
    with torch.no_grad():
        with compiled(blocks := repeated_blocks(backbone)):
            inside = backbone(PIXELS)
        assert torch.equal(inside, backbone(PIXELS))
        backbone(PIXELS[:3])
    assert (len(blocks), len(graphs)) == (6, 1)
    assert not repeated_blocks(create("test_resnet"))
