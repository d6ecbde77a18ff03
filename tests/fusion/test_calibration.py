import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from dermtail.fusion.calibration import change_prevalence, fit_calibration, fit_softmax


def test_the_true_slope_and_offsets_are_recovered(simulate):
    members, targets = simulate(40_000, [0.7, 0.25, 0.05], [0], signal=1.0)
    overconfident = members[:, 0] ** 2 / (members[:, 0] ** 2).sum(axis=1, keepdims=True)
    calibration = fit_calibration(overconfident, targets)
    assert calibration.slope == pytest.approx(0.5, abs=0.02)
    assert np.diff(calibration.offsets) == pytest.approx(np.diff(np.log([0.7, 0.25, 0.05])), abs=0.06)


def test_calibration_holds_at_one_positive_in_a_thousand(simulate):
    calibration = fit_calibration(*(lambda m, t: (m[:, 0], t))(*simulate(60_000, [0.999, 0.001], [0.5])))
    members, targets = simulate(600_000, [0.999, 0.001], [0.5], seed=1)
    risk = calibration(members[:, 0])[:, 1]
    for rows in (risk > 0, risk > 0.01, risk > 0.1):
        assert risk[rows].sum() == pytest.approx(targets[rows].sum(), rel=0.25)


def test_separable_rows_and_an_absent_class_stay_finite():
    pooled = np.array([[1.0, 0, 0], [0.8, 0.1, 0.1], [0, 1, 0], [0.1, 0.8, 0.1]])
    calibration = fit_calibration(pooled, np.array([0, 0, 1, 1]))
    assert 0 < calibration.slope < 3
    assert calibration(np.eye(3)).argmax(axis=1).tolist() == [0, 1, 2]
    assert calibration(pooled).mean(axis=0) == pytest.approx(calibration.prevalence, abs=1e-4)


def test_a_change_of_prevalence_by_hand():
    moved = change_prevalence(np.array([[0.2, 0.8]]), np.array([0.1, 0.9]), np.array([0.5, 0.5]))
    assert moved[0] == pytest.approx([9 / 13, 4 / 13])


@pytest.mark.parametrize(("n_classes", "dtype"), [(4, np.float64), (20, np.float64), (20, np.float32)])
def test_the_fit_in_blocks_finds_scipys_optimum(simulate, monkeypatch, n_classes, dtype):
    monkeypatch.setattr("dermtail.fusion.calibration._BLOCK_VALUES", 1)
    mix = 1 / np.arange(1, n_classes + 1)
    members, targets = simulate(700, mix / mix.sum(), [0.5, 2])
    logs = np.log(members)

    def objective(theta):
        w, b = theta[:2], theta[2:]
        likelihood = log_softmax(w @ logs + b, axis=1)[np.arange(700), targets].sum()
        return (w.sum() - 1) ** 2 / 2 + (((w - w.mean()) * 4) ** 2).sum() / 2 - likelihood

    best = minimize(objective, np.r_[0.5, 0.5, np.zeros(n_classes)]).x
    weights, offsets, _ = fit_softmax(logs.astype(dtype), targets)
    assert weights == pytest.approx(best[:2], abs=1e-3)
    assert offsets == pytest.approx(best[2:] - best[2:].mean(), abs=1e-3)
