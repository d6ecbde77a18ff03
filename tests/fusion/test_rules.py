import numpy as np
import pytest

from dermtail import DermtailError
from dermtail.fusion import pooling
from dermtail.fusion.costs import Costs, error_costs
from dermtail.fusion.rules import cross_fit, fit_fusion
from dermtail.fusion.trials import try_poolings
from dermtail.progress import silent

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


def test_the_greedy_subset_is_that_of_a_plain_search(simulate):
    members, targets = simulate(400, MIX, [1.5, 8, 1.5, 2, 20])

    def loss(subset):
        pooled = np.maximum(members[:, subset], 1e-6).sum(axis=1)
        pooled *= np.bincount(targets) / pooled.sum(axis=0)
        return -np.log(pooled[np.arange(400), targets] / pooled.sum(axis=1)).mean()

    chosen = [min(range(5), key=lambda member: loss([member]))]
    while len(chosen) < 5:
        larger = min(([*chosen, member] for member in range(5) if member not in chosen), key=loss)
        if loss(larger) >= loss(chosen):
            break
        chosen = larger
    assert 1 < len(chosen) < 5
    assert np.flatnonzero(pooling.greedy_subset(members, targets).weights).tolist() == sorted(chosen)


def test_single_precision_leaves_the_trials_of_many_classes_as_they_are(simulate, monkeypatch):
    mix = 0.85 ** np.arange(40)  # The rarest classes have no row.
    members, targets = simulate(400, mix / mix.sum(), [0.5, 1, 3])
    costs = error_costs([f"class {at}" for at in range(40)], balanced=True)
    single = fit(members, targets, costs)
    monkeypatch.setattr("dermtail.fusion.trials.MANY_CLASSES", 41)
    double = fit(members, targets, costs)
    assert [trial.loss for trial in single.trials] == pytest.approx([trial.loss for trial in double.trials], abs=1e-5)
    assert single.probabilities([members]) == pytest.approx(double.probabilities([members]), abs=1e-4)
    assert pooling.top_probability(members) == pytest.approx(np.sort(members)[:, :, -1])


def test_long_fits_report_each_fold(simulate):
    members, targets = simulate(60, MIX, [1, 1])
    arguments, steps = (members, targets, np.arange(60), BALANCED, "auto"), []
    fit_fusion(*arguments, progress=steps.append)
    cross_fit(list(map(str, range(60))), *arguments, progress=steps.append)
    assert [(step.done, step.total) for step in steps] == 2 * [(done, 5) for done in range(6)]
    assert len({step.task for step in steps}) == 2


@pytest.mark.parametrize(("noise", "folds_tried"), [([3, 3, 3], 1), ([0.05, 0.05, 0.05], 5)])
def test_trials_end_early_only_on_a_clear_lead(simulate, noise, folds_tried):
    members, targets = simulate(5500, np.full(16, 1 / 16), noise, signal=1.5)
    candidates = {"average": pooling.average, "geometric": pooling.geometric}
    arguments, steps = (candidates, members, targets, np.arange(5500)), []
    short = try_poolings(*arguments, steps.append, winner_only=True)
    whole = try_poolings(*arguments, silent, winner_only=False)
    assert len([step for step in steps if step.done < step.total]) == folds_tried
    assert (short[1].gain > short[1].standard_error) == (whole[1].gain > whole[1].standard_error)
    assert (short == whole) == (folds_tried == 5)
