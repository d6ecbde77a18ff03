import numpy as np
import pytest
from scipy import stats

from dermtail.data.labels.labels import make_labels
from dermtail.evaluation.repeats import paired_differences, unpaired_difference

EVERY = [np.arange(2)]


def labelled(n, images_a_lesion=1):
    return make_labels(
        [f"{at:05}" for at in range(n)],
        ["a"] * (n // 2) + ["b"] * (n // 2),
        [str(at // images_a_lesion) for at in range(n)],
    )


def calls(labels, right):
    return np.where(right, labels.targets, 1 - labels.targets)


def test_seeds_alone_give_students_interval():
    # Under the mean of the four seeds every row gains the same, so the lesions add next to nothing.
    labels, right = labelled(8000), np.array([[1, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]])
    (found,) = paired_differences(
        labels, calls(labels, np.tile(right, 2000)), calls(labels, np.zeros((4, 8000))), EVERY
    )
    expected = stats.ttest_1samp(right.mean(axis=1), 0).confidence_interval()
    assert (found.value, found.low, found.high) == pytest.approx((0.25, *expected))


def test_a_small_class_is_never_certain():
    labels = labelled(16)
    (found,) = paired_differences(labels, labels.targets[None], labels.targets[None], [np.array([1])])
    # No discordant pair in eight leaves room for about as many as the exact binomial interval does.
    reach = stats.binomtest(0, 8).proportion_ci().high
    assert (found.low, found.high) == pytest.approx((-reach, reach), abs=0.02)


def test_four_photographs_of_a_lesion_count_as_one():
    labels = labelled(1600, 4)
    right = (np.arange(1600) // 4 % 2)[None]
    (found,) = paired_differences(labels, calls(labels, right), calls(labels, 0 * right), EVERY)
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * 0.5 / 400**0.5, rel=0.1)


def test_the_interval_covers_a_true_gain_of_zero():
    labels, rng, covered = labelled(200, 2), np.random.default_rng(0), []
    for _ in range(100):
        chance = 0.6 + rng.uniform(-0.3, 0.3, (2, 1, 100)).repeat(2, axis=2) + rng.uniform(-0.1, 0.1, (2, 5, 1))
        (found,) = paired_differences(labels, *calls(labels, rng.random((2, 5, 200)) < chance), EVERY)
        covered.append(found.low <= 0 <= found.high)
    assert np.mean(covered) >= 0.93


def test_welchs_interval_agrees_with_scipy():
    ours, theirs = np.array([0.8, 0.85, 0.9, 0.7]), np.array([0.7, 0.71, 0.75])
    found, expected = unpaired_difference(ours, theirs), stats.ttest_ind(ours, theirs, equal_var=False)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert np.isnan(unpaired_difference(ours[:1], theirs[:1]).low)
