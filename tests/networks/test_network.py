import numpy as np
import pytest
import torch

from dermtail.extraction import Extractor, Extras, Slot
from dermtail.model.ensemble import Ensemble, Member
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.network import Network
from dermtail.networks.runtime import PLAIN_CPU
from dermtail.networks.spec import BackboneRequest

PIXELS = torch.randint(256, (2, 5, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def backbones():
    torch.manual_seed(0)
    return [create_backbone(BackboneRequest(name, "random", 32)) for name in ("test_resnet", "test_vit")]


@torch.no_grad()
def test_prediction_is_the_mean_over_views_of_what_training_sees(backbones):
    backbone, head = backbones[0], Head(backbones[0].width, 0, 3)
    network, upright = Network(backbone, head).eval(), PIXELS[0].permute(0, 3, 1, 2).float()
    expected = []
    for view in (upright, upright.rot90(1, (2, 3))):
        assert torch.equal(network(view)[0], head(backbone(view)))
        expected.append(head(backbone(view)).softmax(dim=1))
    torch.testing.assert_close(head.probabilities(backbone.encode(PIXELS[0], range(2), PLAIN_CPU)), sum(expected) / 2)


@torch.no_grad()
def test_a_shared_encoder_runs_once_for_all_members_and_folds(backbones):
    backbone, passes = backbones[0], []
    first, second, third = (Head(backbone.width, 0, 3) for _ in range(3))
    members = {
        "folded": Member([first, second], ["shared"] * 2, views=1),
        "alone": Member([third], ["shared"], views=3),
    }
    ensemble = Ensemble(members, {"shared": Slot.of(backbone, range(3))}, {})
    with backbone.register_forward_hook(lambda _, given, features: passes.append(len(features))):
        (batch,) = Extractor(ensemble.slots, PLAIN_CPU).batches(list(PIXELS[0].numpy()), np.arange(5), Extras())
        found = ensemble.probabilities(ensemble.by_case(batch.features, {}, None))
    assert (sum(passes), found.shape) == (5 * 3, (2, 5, 2, 3))
    for head, views, own in ((second, 1, found[1, :, 0]), (third, 3, found[1, :, 1])):
        torch.testing.assert_close(own, head.probabilities(backbone.encode(PIXELS[0], range(views), PLAIN_CPU)))
