import pytest
import torch

from dermtail import DermtailError
from dermtail.networks.loading.factory import create_backbone
from dermtail.networks.spec import BackboneRequest
from dermtail.networks.top_blocks import Prefix, TopBlocks, reading_blocks

PIXELS = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(1)) * 255


def cut(name, top, layers=()):
    request = BackboneRequest(str(name), "random", 32, layers=layers, summaries=("mean", "spread"))
    return Prefix(reading_blocks(create_backbone(request)), top)


def check(prefix):
    """Changed top blocks give, from the cached rows, what the whole backbone with those blocks gives from pixels."""
    top, before = TopBlocks(prefix), prefix.backbone(PIXELS)
    with torch.no_grad():
        for weight in top.parameters():
            weight += 0.1 * torch.randn_like(weight)
        after = top(prefix(PIXELS))
    assert not torch.allclose(after, before, atol=1e-2)
    assert torch.allclose(after, top.whole()(PIXELS), rtol=1e-3, atol=1e-3)
    assert torch.equal(prefix.backbone(PIXELS), before)


@pytest.mark.parametrize(("name", "top", "layers"), [("test_resnet", 2, (5, 2)), ("test_vit", 2, ())])
def test_timms_blocks_train_alone(name, top, layers):
    check(cut(name, top, layers))


def test_a_hub_models_blocks_train_alone(hub_folder):
    check(cut(hub_folder, 1, (1, 2)))


@pytest.mark.parametrize(
    ("name", "top", "layers", "message"),
    [
        ("test_vit", 6, (), "has 6 blocks"),
        ("test_vit", 1, (2,), "must name"),
        ("efficientnet_b0", 2, (), "plain chain"),
    ],
)
def test_a_cut_that_would_compute_something_else_is_refused(name, top, layers, message):
    with pytest.raises(DermtailError, match=message):
        cut(name, top, layers)
