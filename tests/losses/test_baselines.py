import pytest
import torch
from torch import nn

from dermtail import losses

COUNTS = [81, 16, 1]
MAKERS = [
    lambda **how: losses.CostSensitiveLoss(COUNTS, **how),
    lambda **how: losses.ClassBalancedLoss(COUNTS, **how),
    lambda **how: losses.FocalLoss(0.5, **how),
    lambda **how: losses.LDAMLoss(COUNTS, **how),
    lambda **how: losses.LogitAdjustedLoss(COUNTS, **how),
]


@pytest.mark.parametrize("make", MAKERS)
def test_half_precision_extremes_stay_finite(make):
    logits = torch.tensor([[300, -300, 0]] * 3, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        loss = make()(logits, torch.arange(3))
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("make", MAKERS)
def test_reductions_and_gradients(make):
    logits = torch.randn(5, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    target = torch.tensor([0, 1, 2, 0, 0])
    each, total, mean = (make(reduction=how)(logits, target) for how in ("none", "sum", "mean"))
    assert [total.item(), 5 * mean.item()] == pytest.approx([each.sum().item()] * 2)
    assert torch.autograd.gradcheck(make(), (logits, target))


@pytest.mark.parametrize(
    "loss", [losses.FocalLoss(0), losses.ClassBalancedLoss(COUNTS, 0), losses.LDAMLoss(COUNTS, max_margin=0)]
)
def test_a_neutral_setting_is_cross_entropy(loss):
    logits, target = torch.tensor([[1.0, 2, 3], [0, -4, 1]]), torch.tensor([0, 2])
    assert loss(logits, target).item() == pytest.approx(nn.CrossEntropyLoss()(logits, target).item())


def test_the_influence_is_not_detached():
    logits, features = (
        torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([[1, 0, 2]], [[3, -1]])
    )
    assert torch.autograd.gradcheck(losses.InfluenceBalancedLoss(COUNTS), (logits, torch.tensor([0]), features))


def test_an_empty_class_is_refused():
    with pytest.raises(ValueError, match="one positive number for each class"):
        losses.CostSensitiveLoss([5, 0])
