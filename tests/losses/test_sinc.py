import math

import mpmath
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dermtail.losses import LcLoss, LfLoss


def measured(delta, p, dtype):
    """The loss and its derivative by ln p, through the logits of two classes."""
    logits = torch.tensor([[math.log(p), math.log1p(-p)]], dtype=dtype, requires_grad=True)
    value = (LcLoss(delta) if delta else LfLoss())(logits, torch.tensor([0]))
    value.backward()
    return value.item(), -logits.grad[0, 1].item() / (1 - p)


@mpmath.workdps(60)
def exact(delta, p):
    def loss(log_p):
        p = mpmath.exp(log_p)
        return -(mpmath.sincpi(p) - (mpmath.sincpi(delta * p) * mpmath.exp(-delta * p) if delta else 0)) * log_p

    return float(loss(mpmath.log(p))), float(mpmath.diff(loss, mpmath.log(p)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-4)])
@pytest.mark.parametrize("delta", [None, 10, 1e3, 1e7])
def test_value_and_gradient_match_sixty_digits(delta, dtype, tolerance):
    for p in [1e-25, 1e-11, 3e-8, 1.7e-7, 2e-5, 0.004, 0.06, 0.07, 0.3, 0.6, 0.61, 0.95]:
        assert measured(delta, p, dtype) == pytest.approx(exact(delta, p), rel=tolerance, abs=0)


def test_the_reference_table(real_data):
    if not (file := real_data.parent / "reference/losses.csv").exists():
        pytest.skip("no reference table beside the data")
    rows = pd.read_csv(file).fillna(0)
    assert len(rows) == 72
    for row in rows.itertuples():
        expected = pytest.approx((row.value, row.d_value_d_log_p), rel=1e-8, abs=0)
        assert measured(row.delta, row.p, torch.float64) == expected


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=3, max_size=3),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
)
def test_finite_logits_give_finite_losses_and_gradients(values, dtype):
    limit = torch.finfo(dtype).max
    rows = [values, values, values, [limit, -limit, 0], [30, -30, 0]]
    for loss in (LfLoss(), LcLoss(weight=[1.0, 12.0, 3.0]), LcLoss(10), LcLoss(1e300)):
        logits = torch.tensor(rows, dtype=torch.float64).clamp(-limit, limit).to(dtype).requires_grad_()
        value = loss(logits, torch.tensor([0, 1, 2, 1, 1]))
        value.backward()
        assert value.isfinite()
        assert logits.grad.isfinite().all()


def test_weights_scale_each_row_and_the_mean_divides_by_the_batch():
    each = 2 / math.pi * math.log(2)
    with torch.autocast("cpu", torch.bfloat16):
        value = LcLoss(weight=torch.tensor([1.0, 5.0]))(torch.zeros(2, 2, dtype=torch.bfloat16), torch.tensor([0, 1]))
    assert value.item() == pytest.approx(3 * each)
    assert LfLoss(reduction="none")(torch.zeros(2, 2), torch.tensor([0, 1])).tolist() == pytest.approx([each, each])


def test_misuse_is_named():
    with pytest.raises(ValueError, match="delta"):
        LcLoss(delta=0)
    with pytest.raises(ValueError, match="one weight for each of 3"):
        LcLoss(weight=[1.0, 2.0])(torch.zeros(1, 3), torch.tensor([0]))
