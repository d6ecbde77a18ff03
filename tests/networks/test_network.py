import pytest
import torch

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
def test_two_named_inputs_give_in_prediction_the_mean_over_views_of_what_they_give_in_training(backbones):
    head = Head(sum(each.width for each in backbones), 0, 3)
    network = Network({"close.up": backbones[0], "dermoscopic": backbones[1]}, head).eval()
    upright = PIXELS.permute(0, 1, 4, 2, 3).float()
    expected = []
    for near, deep in (upright, upright.rot90(1, (3, 4))):
        logits = head(torch.cat([backbones[0](near), backbones[1](deep)], dim=1))
        assert torch.equal(network({"dermoscopic": deep, "close.up": near})[0], logits)
        expected.append(logits.softmax(dim=1))
    encoded = network.encode({"dermoscopic": PIXELS[1], "close.up": PIXELS[0]}, 2, PLAIN_CPU)
    torch.testing.assert_close(network.probabilities(encoded, 2), sum(expected) / 2)


@torch.no_grad()
def test_a_shared_encoder_runs_once_for_all_members_and_folds(backbones):
    backbone, passes = backbones[0], []
    first, second, third = (Network({"image": backbone}, Head(backbone.width, 0, 3)) for _ in range(3))
    ensemble = Ensemble({"folded": Member([first, second], views=1), "alone": Member([third], views=3)})
    with backbone.register_forward_hook(lambda _, given, features: passes.append(len(features))):
        found = ensemble.probabilities(ensemble.encode({backbone.prepare: PIXELS[0]}, {}, PLAIN_CPU, {}), {})
    assert (sum(passes), found.shape) == (5 * 3, (2, 5, 2, 3))
    for network, views, own in ((second, 1, found[1, :, 0]), (third, 3, found[1, :, 1])):
        torch.testing.assert_close(
            own, network.probabilities(network.encode({"image": PIXELS[0]}, views, PLAIN_CPU), views)
        )
