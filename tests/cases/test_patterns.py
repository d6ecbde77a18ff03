import numpy as np
import pytest

from dermtail.data.labels.labels import Labels
from dermtail.fusion.costs import error_costs
from dermtail.fusion.pattern_fits import cross_predict, fit_patterns
from dermtail.fusion.patterns import choose_patterns, fuse_by_pattern
from dermtail.predictions.stack import Stack
from dermtail.progress import silent

MIX, COSTS = np.array([0.7, 0.3]), error_costs("ab", balanced=True)


def stack_of(n, has, seed=0):
    """Each input gives independent evidence, so the true log odds are the sum of those of the inputs that are there."""
    rng = np.random.default_rng(seed)
    targets = rng.choice(2, n, p=MIX)
    ratios = np.array([1.0, 1.5]) * (np.array([1.0, 1.5]) * (targets[:, None] - 0.5) + rng.normal(size=(n, 2)))
    ratios = np.where(has(targets, rng), ratios, np.nan)
    members = np.stack([1 / (1 + np.exp(ratios)), 1 / (1 + np.exp(-ratios))], axis=2)
    labels = Labels(tuple(f"{at:05}" for at in range(n)), ("a", "b"), targets, np.arange(n), "lesion", per="lesion")
    truth = 1 / (1 + MIX[0] / MIX[1] * np.exp(-np.nansum(ratios, axis=1)))
    return Stack(labels, ["near", "deep"], [members], ["near", "deep"]), truth


def either_or_both(targets, rng):
    return np.array([[True, False], [False, True], [True, True]])[rng.integers(3, size=len(targets))]


@pytest.mark.parametrize(
    "has",
    [
        lambda targets, rng: np.ones((len(targets), 2), bool),
        lambda targets, rng: np.c_[rng.random(len(targets)) < 0.3 + 0.6 * targets, np.ones(len(targets), bool)],
    ],
    ids=["never missing in training", "missing more often in one class"],
)
def test_every_pattern_gets_its_true_probabilities(has):
    patterns = [fit.pattern for fit in fit_patterns(stack_of(6000, has)[0], COSTS, "auto", silent)]
    new, truth = stack_of(900, either_or_both, seed=1)
    chosen = choose_patterns(patterns, new.present())
    found = fuse_by_pattern(patterns, chosen, new.folds)[:, 1]
    assert [abs(found - truth)[chosen == at].mean() for at in range(3)] == pytest.approx([0] * 3, abs=0.025)


def test_inputs_that_never_came_together_are_not_fused_and_that_is_said(notes):
    held_out, truth = stack_of(2000, lambda targets, rng: np.eye(2, dtype=bool)[rng.integers(2, size=len(targets))])
    fits = fit_patterns(held_out, COSTS, "auto", silent)
    assert [fit.pattern.inputs for fit in fits] == [("deep",), ("near",)]  # The better one serves a case with both.
    assert "Only 0 validation lesions have near, deep together" in notes.warnings[0]
    crossed = cross_predict(fits, held_out, COSTS)
    assert crossed.ids == held_out.labels.ids
    assert abs(crossed.probabilities[:, 1] - truth).mean() < 0.04
