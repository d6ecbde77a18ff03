import copy
import json
import shutil
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import dermtail
from dermtail import DermtailError
from dermtail.model import ensemble, inference
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.loading.registered import Registration
from dermtail.networks.runtime import Runtime
from dermtail.networks.spec import BackboneRequest
from dermtail.training.learner import Learner
from dermtail.training.memory import MemoryNeed, MemoryPlan, memory_need
from dermtail.training.settings import MemberSettings


def own(*layers):
    return Registration(nn.Sequential(*layers), 16, (0, 0, 0), (1, 1, 1)).create(
        BackboneRequest("own", "pretrained", None)
    )


def need_of(backbone):
    return memory_need(backbone, MemberSettings(backbone="none"), 1, torch.float32)


def test_activations_by_hand():
    """A convolution saves its input, and a sigmoid its output."""
    assert need_of(own(nn.Conv2d(3, 5, 1), nn.Sigmoid(), nn.Conv2d(5, 2, 1), nn.Flatten())).plain == 4 * 16 * 16 * (
        3 + 5
    )


@pytest.mark.parametrize("inplace", [False, True])
def test_a_block_that_overwrites_its_input_is_not_checkpointed(inplace):
    block = nn.Sequential(nn.SiLU(inplace), nn.Conv2d(3, 30, 1), nn.Sigmoid())
    need = need_of(own(nn.Conv2d(3, 3, 1), block))
    assert any(plan.checkpointing for plan in need.plans(1, 1)) != inplace


@pytest.mark.parametrize(
    ("name", "hub_folder"),
    [(name, "vit") for name in ("test_resnet", "test_efficientnet", "test_vit", "legacy_seresnet18", "hub")]
    + [("hub", "resnet")],
    indirect=["hub_folder"],
)
def test_checkpointing_saves_memory_and_changes_no_gradient(name, hub_folder):
    """timm has no checkpointing for SENet, nor transformers for ResNet."""
    request = (
        BackboneRequest(str(hub_folder), "random", 64, layers=(1, 2))
        if name == "hub"
        else BackboneRequest(name, "random", 64, drop_path=0.3 if "test" in name else 0)
    )
    backbone, pixels, outcomes = create_backbone(request), 255 * torch.rand(4, 3, 64, 64), []
    (checkpointed := copy.deepcopy(backbone)).enable_checkpointing()
    need = need_of(backbone)
    for network in (backbone.train(), checkpointed.train()):
        kept = {}
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each, kept=kept: kept.setdefault(id(each), each), lambda each: each
        ):
            loss = network(pixels).square().sum()
        loss.backward()
        gradients = [each.grad for each in network.parameters() if each.grad is not None]
        outcomes.append((gradients, sum(each.nbytes for each in kept.values())))
    torch.testing.assert_close(outcomes[0][0], outcomes[1][0], rtol=0, atol=0)
    assert outcomes[1][1] < 0.7 * outcomes[0][1]
    assert need.checkpointed < need.plain


def test_checkpointing_comes_before_pieces():
    need = MemoryNeed(fixed=100, plain=80, checkpointed=8, batch=16)
    assert [need.bytes(each) for each in (MemoryPlan(), MemoryPlan(True), MemoryPlan(True, 2))] == [1700, 260, 180]
    firsts = [need.plans(room, 1)[0] for room in (1700, 1699, 259, 1)]
    assert firsts == [MemoryPlan(), MemoryPlan(True), MemoryPlan(True, 2), MemoryPlan(True, 8)]
    assert need.plans(2000, 4) == [MemoryPlan(False, 4), MemoryPlan(True, 4), MemoryPlan(True, 8)]


def test_a_member_that_does_not_fit_gets_the_same_weights_and_batch_statistics(
    train_tiny, lesions, tmp_path, monkeypatch, caplog, run
):
    def weights(name):
        return load_file(train_tiny(tmp_path / name, {"epochs": 2}).model / "members/lf-lc/fold-1/model.safetensors")

    command = [
        "train",
        lesions / "images",
        "--labels",
        lesions / "labels.csv",
        "--recipe",
        lesions / "tiny.toml",
        "--dry-run",
    ]
    needs, expected = json.loads(run(*command, "--json")[1])["memory"]["lf-lc"]["needs"], weights("roomy")
    caplog.set_level("INFO")
    with mock.patch.object(Runtime, "free_memory", return_value=needs - 1):
        assert "with activation checkpointing" in run(*command)[1]
        foreseen = weights("foreseen")
    assert "so it trains with activation checkpointing" in caplog.text

    backward, calls = Learner._backward, []

    def failing_in_epoch_2(self, *given):
        calls.append(self._job.memory.checkpointing)
        if len(calls) == 20:
            raise torch.OutOfMemoryError
        return backward(self, *given)

    monkeypatch.setattr(Learner, "_backward", failing_in_epoch_2)
    surprised = weights("surprised")
    assert calls[19:21] == [False, True]
    assert all(torch.equal(each[key], expected[key]) for each in (foreseen, surprised) for key in expected)


def test_prediction_by_turns_and_without_the_weightless(tuned, lesions, tmp_path, monkeypatch, caplog):
    images = sorted((lesions / "images").iterdir())[:5]
    model = shutil.copytree(tuned.model, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    del manifest["checksum"]
    loads = mock.Mock(side_effect=ensemble.load_backbone)
    monkeypatch.setattr(ensemble, "load_backbone", loads)
    monkeypatch.setattr("dermtail.model.manifest._EXPLAINERS", 1)

    def predicted(weights):
        manifest["fusion"]["pooling"] = {"kind": "mean", "weights": weights}
        (model / "model.json").write_text(json.dumps(manifest))
        loads.reset_mock()
        return dermtail.predict(model, images).probabilities, loads.call_count

    (together, both), (alone, one), (nearly_alone, _) = predicted([0.6, 0.4]), predicted([1, 0]), predicted([1, 1e-9])
    with mock.patch.object(Runtime, "free_memory", return_value=1000):
        by_turns, turns = predicted([0.6, 0.4])
    assert (both, one, turns) == (2, 1, 2)
    assert (by_turns == together).all()
    assert alone == pytest.approx(nearly_alone, abs=1e-5)
    assert "loaded in turn" in caplog.text


def test_running_out_of_memory_in_prediction_names_a_remedy(tuned, lesions):
    with (
        mock.patch.object(inference.Inference, "_classified", side_effect=torch.OutOfMemoryError),
        pytest.raises(DermtailError, match="--device cpu"),
    ):
        dermtail.predict(tuned.model, lesions / "images/synthetic_00000.jpg")
