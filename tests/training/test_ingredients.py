import numpy as np
import pytest
import torch

from dermtail import DermtailError
from dermtail.networks.head import Head
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.network import Network
from dermtail.networks.runtime import choose_runtime
from dermtail.networks.spec import BackboneRequest
from dermtail.training.job import Job
from dermtail.training.learner import Learner
from dermtail.training.methods import METHODS
from dermtail.training.optimisation import make_optimizer
from dermtail.training.sampling import Sample
from dermtail.training.settings import MemberSettings


class BlankFeed:
    def batches(self, rows, copies, edit):
        return (torch.zeros(len(batch), 1) for batch in rows)


def biases(linear, epochs, **settings):
    """After each step over 16 rows of one class and 4 of another, which nothing tells apart."""
    member = MemberSettings(backbone="none", schedule="constant", learning_rate=0.05, **settings)
    torch.manual_seed(0)
    network, rows = linear(1, 2), np.arange(20)
    job = Job(member, BlankFeed(), rows // 16, Sample(rows, 0 * rows), rows, choose_runtime("cpu", "float32"))
    learner, found = Learner(network, job, np.random.default_rng(0)), [network.head.output.bias.tolist()]
    learner.begin(METHODS["cross-entropy"].stages[0], has_epochs=True)
    for _ in range(epochs):
        learner.epoch(lambda _: None)
        found.append(network.head.output.bias.tolist())
    return np.array(found)


def test_the_kept_weights_are_the_moving_average_of_an_undisturbed_run(linear):
    plain = biases(linear, 20)
    expected = plain[0]
    for step, weights in enumerate(plain[1:], 1):
        decay = min(0.6, (1 + step) / (10 + step))
        expected = decay * expected + (1 - decay) * weights
    assert biases(linear, 20, ema_decay=0.6)[-1] == pytest.approx(expected, abs=1e-6)
    assert plain[-1] != pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("adjustment", "odds"), [(0, 4), (0.5, 2), (1, 1)])
def test_adjustment_takes_its_share_of_the_prior_out_of_the_logits(linear, adjustment, odds):
    common, rare = biases(linear, 200, adjustment=adjustment)[-1]
    assert np.exp(common - rare) == pytest.approx(odds, rel=0.01)


def test_each_block_further_down_learns_more_slowly():
    backbone = create_backbone(BackboneRequest("test_vit", "random", 32))
    network = Network(backbone, Head(backbone.width, 0, 2))
    member = MemberSettings(backbone="test_vit", learning_rate=1, backbone_rate=0.1, layer_decay=0.5)
    groups = make_optimizer(network, member, 1).optimizer.param_groups
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    vit = backbone.network
    probes = [
        network.head.output.bias,
        vit.norm.bias,
        vit.blocks[5].norm1.bias,
        vit.blocks[0].norm2.bias,
        vit.cls_token,
    ]
    assert [rates[weight] for weight in probes] == pytest.approx([1, 0.1, 0.1, 0.1 / 32, 0.1 / 64])
    assert len(rates) == len(list(network.parameters()))


def test_stochastic_depth_acts_only_in_training(hub_folder):
    pixels = torch.full((16, 3, 32, 32), 100.0)
    backbone = create_backbone(BackboneRequest("test_vit", "random", 32, drop_path=0.5))
    assert backbone(pixels).std(dim=0).max() < 1e-5 < 1e-3 < backbone.train()(pixels).std(dim=0).max()
    with pytest.raises(DermtailError, match="no stochastic depth"):
        create_backbone(BackboneRequest(str(hub_folder), "random", 32, drop_path=0.5))
