from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dermtail import DermtailError
from dermtail.data.apportion import apportion
from dermtail.data.labels.labels import make_labels
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels
from dermtail.data.split import DEFAULT_SHARES, load_split, make_split, review


def two_photos_each(*classes):
    lesions = [(name, f"{name}{at}") for name, count in classes for at in range(count)]
    rows = [(f"{lesion}-{photo}", name, lesion) for name, lesion in lesions for photo in "ab"]
    return make_labels(*zip(*rows, strict=True), unit="lesion")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1, max_size=20), st.integers(0, 99))
def test_groups_stay_whole_and_cover_as_much_as_any_assignment_could(rows, seed):
    targets, groups = np.array(rows).T
    parts = apportion(targets, groups, DEFAULT_SHARES, seed)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert set(targets[parts == 0]) == set(targets)
    covers = ({(target, choice[group]) for target, group in rows} for choice in product(range(3), repeat=6))
    best = max(len(cover) for cover in covers if all((target, 0) in cover for target in targets))
    assert len(set(zip(targets, parts, strict=True))) == best


def test_a_class_of_three_lesions_reaches_every_part(notes):
    split = make_split(two_photos_each(("common", 100), ("rare", 3)), False, 0, DEFAULT_SHARES)
    assert [split.counts(part).tolist() for part in ("train", "val", "test")] == [[160, 2], [20, 2], [20, 2]]
    review(split)
    assert len(notes.warnings) == 1
    assert "at most one lesion of rare (6 images in all)" in notes.warnings[0]


def test_the_seed_sets_the_split():
    labels = two_photos_each(("a", 30), ("b", 30))
    first, again, other = (make_split(labels, False, seed, DEFAULT_SHARES).table() for seed in (1, 1, 2))
    assert first == again != other


def test_a_split_by_image_counts_its_leak(notes):
    split = make_split(two_photos_each(("a", 50), ("b", 50)), True, 0, DEFAULT_SHARES)
    trained = {image[:-2] for image, part in split.table() if part == "train"}
    leaked = sum(image[:-2] in trained for image, part in split.table() if part == "test")
    review(split)
    assert leaked > 0
    assert f"{leaked} of 20 test images" in notes.warnings[0]


def test_a_supplied_split_that_leaks_needs_consent(write, notes):
    labels = two_photos_each(("a", 1), ("b", 1))
    file = write("image,split\na0-a,Train\na0-b,test\nb0-a,train\nb0-b,train\n")
    with pytest.raises(DermtailError, match=r"1 of 1 test images.*--allow-leak"):
        load_split(file, labels, False)
    assert load_split(file, labels, True).parts.tolist() == [0, 2, 0, 0]
    review(load_split(file, labels, True))
    assert "leaks" in notes.warnings[0]


def test_folds_hold_out_each_lesion_once_and_never_the_test_part():
    labels = two_photos_each(("a", 40), ("b", 10))
    split = make_split(labels, False, 0, DEFAULT_SHARES)
    folds = split.folds(3, False, 0)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == split.rows("train", "val").tolist()
    for fold in folds:
        assert not set(labels.groups[fold.train]) & set(labels.groups[np.r_[fold.held_out, split.rows("test")]])
        assert labels.take(fold.held_out).counts().tolist() == [24, 6]


def test_ham10000_is_split_in_proportion_and_fairly(real_data):
    labels = read_labels([real_data / "ham10000/HAM10000_metadata.csv"], Reading(), "auto")
    split = make_split(labels, False, 0, DEFAULT_SHARES)
    assert split.leak() is None
    assert abs(split.counts("test") - labels.counts() / 10).max() <= 3
    photographed_once = np.bincount(labels.groups)[labels.groups] == 1
    assert photographed_once[split.rows("test")].mean() == pytest.approx(photographed_once.mean(), abs=0.05)
