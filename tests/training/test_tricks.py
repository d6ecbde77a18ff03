import numpy as np
import pytest
import torch
from torch import nn

from dermtail.explain.cam import class_maps
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.runtime import choose_runtime
from dermtail.networks.spec import BackboneRequest
from dermtail.training.feeds import Feed
from dermtail.training.job import Job
from dermtail.training.sampling import Sample
from dermtail.training.settings import MemberSettings
from dermtail.training.tricks import cam_images, mixup, move_foreground

CPU = choose_runtime("cpu", "float32")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_mixup_blends_inputs_and_losses_by_one_share():
    batch, target = mixup([torch.tensor([[0.0], [1.0]])], torch.tensor([0, 2]), 3)
    inputs = batch[0]
    share, logits = inputs[0].item(), torch.randn(2, 3)
    assert 0 < share < 1
    assert inputs[1].item() == pytest.approx(1 - share)
    own, other = (nn.CrossEntropyLoss()(logits, torch.tensor(each)) for each in ([0, 2], [2, 0]))
    assert nn.CrossEntropyLoss()(logits, target).item() == pytest.approx(((1 - share) * own + share * other).item())


def test_a_map_is_the_last_feature_maps_weighed_by_the_class():
    backbone = create_backbone(BackboneRequest("test_resnet", "random", 128))
    head, pixels, classes = Head(backbone.width, 0, 3).eval(), 255 * torch.rand(2, 3, 128, 128), torch.tensor([2, 0])
    with torch.no_grad():
        grids = backbone.network.forward_features(backbone.normalised(pixels))
        cams = torch.einsum("bchw,bc->bhw", grids, head.output.weight[classes]).numpy()
    expected = np.stack([(cam - cam.min()) / np.ptp(cam) for cam in cams])
    assert class_maps(backbone, head, pixels, classes, CPU).numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "layers", "side"), [("test_vit", (), 4), ("test_vit", (2, 4), 4), ("test_resnet", (4, 5), 4)]
)
def test_other_backbones_have_maps(name, layers, side):
    backbone = create_backbone(BackboneRequest(name, "random", 64, layers=layers))
    maps = class_maps(
        backbone, Head(backbone.width, 8, 3).eval(), 255 * torch.rand(1, 3, 64, 64), torch.tensor([1]), CPU
    )
    assert (maps.shape, maps.min(), maps.max()) == ((1, side, side), 0, 1)


def test_only_the_foreground_moves():
    images, maps = torch.arange(16.0).view(1, 1, 4, 4), torch.zeros(1, 4, 4)
    maps[0, 1, 0] = 1
    expected = images.clone()
    expected[0, 0, 1] = torch.tensor([7, 5, 6, 4])
    assert torch.equal(move_foreground(images, maps, torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]])), expected)


def test_rare_classes_get_more_made_images():
    # Classes of 90 and 10 get 10 and 90 made images, and so 10% and 90% of their draws.
    feed, targets = object.__new__(Feed), np.repeat([0, 1], [90, 10])
    feed.class_maps = lambda network, rows, classes: torch.ones(len(rows), 2, 2)
    feed.training_images = lambda rows: (rows, rows)
    job = Job(MemberSettings(backbone="none"), feed, targets, Sample(np.arange(100), 0 * targets), targets[:0], CPU)
    images = torch.rand(4000, 1, 8, 8)
    changed = (cam_images(None, job)(images, np.repeat([0, 99], 2000)) != images).flatten(1).any(dim=1)
    assert changed.view(2, -1).float().mean(dim=1).tolist() == pytest.approx([0.1, 0.9], abs=0.02)
