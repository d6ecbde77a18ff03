import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError
from dermtail.fusion.costs import load_costs


def test_a_table_is_aligned_by_name(write, notes):
    file = write("true,10,Other,2,1\n2,5,9,0,6\n1,3,9,4,0\n10,0,9,1,2\nother,9,0,9,9\n")
    costs = load_costs(file, ["1", "2", "10"])
    assert costs.values == ((0, 4, 3), (6, 0, 5), (2, 1, 0))
    assert not costs.has_actions
    assert "other" in notes.remarks[0]


def test_remarks_and_the_place_of_the_class_column_change_nothing(write):
    costs = load_costs(write("b,remarks,a,true\n0,checked,7,b\n2,,0,a\n"), ["a", "b"])
    assert (costs.choices, costs.values) == (("a", "b"), ((0, 2), (7, 0)))


def test_the_cheapest_decision_need_not_be_the_likeliest_class(write):
    costs = load_costs(write(",MEL,NV\nMEL,0,10\nNV,1,0\n"), ["mel", "nv"])
    assert costs.expected(np.array([[0.2, 0.8], [0.08, 0.92]]), np.array([0.5, 0.5])).argmin(axis=1).tolist() == [0, 1]


def test_balanced_divides_by_prevalence_and_accuracy_does_not():
    probabilities, prevalence = np.array([[0.11, 0.89], [0.09, 0.91]]), np.array([0.1, 0.9])
    assert load_costs("balanced", "ab").expected(probabilities, prevalence).argmin(axis=1).tolist() == [0, 1]
    assert load_costs("accuracy", "ab").expected(probabilities, prevalence).argmin(axis=1).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("true,a,b\na,0,1\n", "no row for b"),
        ("true,a,bb\na,0,1\nb,1,0\n", "none for b"),
        ("true,a,b\na,0,1\nb,1,0\nA,0,2\n", "more than one row"),
        ("true,a,b\na,0,high\nb,1,0\n", "row 2, 'b'"),
    ],
)
def test_a_faulty_table_is_refused(write, text, message):
    with pytest.raises(DermtailError, match=message):
        load_costs(write(text), ["a", "b"])


def test_rewards_given_as_costs_draw_a_warning(write, notes):
    load_costs(write("true,a,b\na,1,-1\nb,-1,1\n"), ["a", "b"])
    assert "is better than the right one" in notes.warnings[0]


def test_severity_by_hand():
    # The raw costs are 4, 9 and 2.25 toward milder classes, and 0.6 of those back; 1.35 becomes 16, and 9 becomes 200.
    assert dermtail.costs("x, y,z").to_numpy().tolist() == [[1, 80, 200], [41, 2, 38], [113, 16, 3]]
    assert dermtail.costs("x,y,z", matrix="b").to_numpy().tolist() == [[3, 41, 113], [80, 2, 16], [200, 38, 1]]


def test_isic_2018_has_its_own_ranks():
    costs = load_costs("csaf-a", ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"])
    assert np.diagonal(costs.values).tolist() == [4, 2, 7, 5, 1, 3, 6]
    with pytest.raises(DermtailError, match="--severity"):
        load_costs("csaf-a", ["mel", "wart"])


@pytest.mark.parametrize("name", ["csaf-a", "csaf-b"])
def test_the_named_tables_are_the_published_ones(real_data, name):
    published = pd.read_csv(real_data / f"costs/{name}.csv", index_col=0)
    assert np.array_equal(load_costs(name, list(published)).values, published)


def test_both_published_reward_tables_load_as_they_are(real_data, notes):
    classes = ["mel", "nv", "akiec", "bcc", "bkl", "df", "vasc"]
    management = load_costs(None, classes, real_data / "costs/barata-management-rewards.csv")
    assert management.best_choices()[:4] == ("excise", "dismiss", "treat-locally", "excise")
    diagnosis = load_costs(None, classes, real_data / "costs/barata-diagnosis-rewards.csv")
    unsure_and_sure = np.array([np.full(7, 1 / 7), np.eye(7)[1]])
    assert [diagnosis.choices[at] for at in diagnosis.expected(unsure_and_sure, np.ones(7)).argmin(1)] == [
        "unknown",
        "nv",
    ]
    assert not notes.warnings
