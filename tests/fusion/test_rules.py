import numpy as np
import pytest

from dermtail import DermtailError
from dermtail.fusion import pooling
from dermtail.fusion.costs import Costs, error_costs
from dermtail.fusion.rules import cross_fit, fit_fusion

BALANCED = error_costs("abc", balanced=True)
MIX = [0.8, 0.15, 0.05]


def fit(members, targets, costs=BALANCED, rule="auto"):
    return fit_fusion(members, targets, np.arange(len(targets)), costs, rule)


def test_cs_af_by_hand():
    # Member 0 misses half of class a, at a cost of 9; member 1 misses half of class b, at 3.
    held_out = np.eye(2)[[[0, 0], [1, 0], [1, 0], [1, 1]]]
    costs = Costs("", ("a", "b"), ("a", "b"), ((1, 9), (3, 1)))
    fusion = fit(held_out, np.array([0, 0, 1, 1]), costs, "cs-af")
    assert fusion.pooling.weights == pytest.approx([(1.5 / 6) / (1.5 / 3), 1])
    # The weights are (0.5 + 1) / 2 and (1 + 0) / 2; where both are equally sure, (0.5 + 1) / 2 and (1 + 1) / 2.
    fused = fusion.probabilities([np.array([[[0.9, 0.1], [0.4, 0.6]], [[0.7, 0.3], [0.3, 0.7]]])])
    assert fused[:, 0] == pytest.approx([(0.75 * 0.9 + 0.5 * 0.4) / 1.25, (0.75 * 0.7 + 0.3) / 1.75])
    assert fit(held_out, np.array([0, 0, 1, 1]), costs, "af").pooling.weights == (1, 1)


def test_a_tied_vote_goes_to_the_first_class():
    members = np.array([[[0, 0.1, 0.9], [0, 0.6, 0.4]]])
    assert fit(members, np.array([0]), rule="vote").predict(["x"], [members], BALANCED).decisions == ("b",)


def test_cs_af_refuses_costs_that_are_not_all_positive(simulate):
    with pytest.raises(DermtailError, match="square table of positive costs"):
        fit(*simulate(50, MIX, [1, 1]), rule="cs-af")


def test_auto_keeps_the_average_of_identical_members(simulate):
    assert fit(*simulate(500, MIX, [0, 0, 0])).winner == "average"


def test_auto_sidelines_useless_members(simulate):
    fusion = fit(*simulate(2000, MIX, [0.3, 20, 20]))
    assert fusion.pooling.shares[0] > 0.9
    assert fusion.winner in fusion.reason()


def test_the_correction_undoes_a_members_class_mix(simulate):
    members, targets = simulate(3000, MIX, [0, 0])
    members[:, 1] *= [1, 5, 20]
    first, second = np.array(pooling.corrected_average(members, targets).corrections)
    assert first / second / (first / second)[0] == pytest.approx([1, 5, 20], rel=0.02)


def test_folds_are_calibrated_one_by_one_and_then_averaged(simulate):
    members, targets = simulate(300, MIX, [1, 1])
    fusion, folds = fit(members, targets), [members[:5], members[5:10]]
    assert fusion.probabilities(folds) == pytest.approx(sum(fusion.probabilities([fold]) for fold in folds) / 2)


def test_least_expected_cost_beats_cs_af_on_new_rows(simulate):
    costs = Costs("", tuple("abc"), tuple("abc"), ((1, 3, 3), (20, 1, 5), (100, 50, 1)))
    members, targets = simulate(20_000, MIX, [1, 1, 1], signal=1.0)
    totals = {}
    for rule in ("auto", "cs-af"):
        fusion = fit(members[:2000], targets[:2000], costs, rule)
        decisions = fusion.decision_rule(costs).choose(fusion.probabilities([members[2000:]]))
        totals[rule] = np.array(costs.values)[targets[2000:], decisions].sum()
    assert totals["auto"] < 0.9 * totals["cs-af"]


def test_cross_fitting_never_lets_a_lesion_see_its_own_label():
    # Class c is one lesion. A fusion that has seen it gives it its third of the rows; one that hasn't, next to nothing.
    targets, groups = np.repeat([0, 1, 2], 30), np.r_[np.arange(60), np.full(30, 60)]
    predictions = cross_fit(list(map(str, range(90))), np.full((90, 2, 3), 1 / 3), targets, groups, BALANCED, "auto")
    assert predictions.ids == tuple(map(str, range(90)))
    assert predictions.probabilities[60:, 2].max() < 0.02 < 0.3 < predictions.probabilities[:60, 2].max()


def test_a_large_memory_mapped_pool_is_fused_whole(simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(pooling, "_VALUES_THAT_REPAY_THREADS", 0)
    monkeypatch.setattr(pooling, "_CHUNK_VALUES", 100)
    members, targets = simulate(503, [0.3, 0.5, 0.2], [1, 1, 2])
    np.save(tmp_path / "pool.npy", members.swapaxes(0, 1).copy())
    mapped = np.load(tmp_path / "pool.npy", mmap_mode="r").swapaxes(0, 1)
    assert pooling.average(members, targets)(mapped) == pytest.approx(members.mean(axis=1))
