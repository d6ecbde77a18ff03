import numpy as np
import pytest

from dermtail import DermtailError
from dermtail.data.labels.labels import Labels
from dermtail.fusion.conformal import CalibrationSet, fit_floors, net_costs, set_thresholds
from dermtail.fusion.costs import error_costs

COSTS = error_costs("abc", balanced=False)


def held_out(probabilities, targets, groups=None):
    groups = np.arange(len(targets)) if groups is None else groups
    return CalibrationSet(Labels(("",) * len(targets), tuple("abc"), targets, groups, "lesion"), probabilities)


@pytest.mark.parametrize(("lesions", "expected"), [(18, 0), (19, 1), (38, 1), (39, 2), (100, 5)])
def test_the_threshold_is_the_conformal_order_statistic(notes, lesions, expected):
    scores = np.arange(1, lesions + 1)[:, None].repeat(3, axis=1) / 1000
    assert set_thresholds(held_out(scores, np.zeros(lesions, int)), 0.95)[0] == expected / 1000
    assert any("of a to guarantee 95% coverage: there are 18, and it takes 19" in w for w in notes.warnings) == (
        not expected
    )


def test_many_photographs_do_not_make_up_for_few_lesions():
    many = held_out(np.full((100, 3), 0.3), np.zeros(100, int), groups=np.arange(100) // 10)
    assert set_thresholds(many, 0.95)[0] == 0


def test_coverage_and_sensitivity_hold_on_average_and_barely(simulate):
    members, targets = simulate(60_000, [0.8, 0.1, 0.1], [0], signal=1.0)
    probabilities, expected = members[:, 0], -members[:, 0] * [0.8, 0.1, 0.1]
    coverage, sensitivity = [], []
    for rows in np.arange(60_000).reshape(60, -1):
        known = held_out(probabilities[rows], targets[rows])
        covered = probabilities >= set_thresholds(known, 0.9)
        coverage.append([covered[targets == at, at].mean() for at in range(3)])
        floors = fit_floors(known, expected[rows], COSTS, {"B": 0.7, "c": 0.55})
        decided = net_costs(floors, probabilities, expected).argmin(axis=1)
        sensitivity.append([(decided[targets == at] == at).mean() for at in (1, 2)])
    assert np.mean(coverage, axis=0) == pytest.approx([0.905] * 3, abs=0.012)
    assert np.mean(sensitivity, axis=0) == pytest.approx([0.705, 0.555], abs=0.02)


def test_a_floor_that_is_already_met_changes_nothing(simulate):
    members, targets = simulate(1000, [0.4, 0.3, 0.3], [0])
    floors = fit_floors(held_out(members[:, 0], targets), 1 - members[:, 0], COSTS, {"a": 0.5})
    assert np.array_equal(
        net_costs(floors, members[:, 0], 1 - members[:, 0]).argmin(axis=1), members[:, 0].argmax(axis=1)
    )


@pytest.mark.parametrize(
    ("levels", "message"), [({"a": 0.99, "b": 0.99}, "a, b at once"), ({"a": 95}, "below 1"), ({"x": 0.9}, "no class")]
)
def test_an_impossible_floor_is_refused(simulate, levels, message):
    members, targets = simulate(1000, [0.4, 0.3, 0.3], [0], signal=0.5)
    with pytest.raises(DermtailError, match=message):
        fit_floors(held_out(members[:, 0], targets), 1 - members[:, 0], COSTS, levels)
