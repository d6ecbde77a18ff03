import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_validate

from dermtail import DermtailError
from dermtail.fusion import ActiveFusion, AutoFusion, AverageFusion, CostSensitiveFusion, VoteFusion

CLASSES = np.array(["mel", "nv", "df"])
COST = pd.DataFrame([[1, 60, 90], [20, 2, 15], [35, 12, 3]], CLASSES, CLASSES)
KINDS = [VoteFusion, AverageFusion, ActiveFusion, CostSensitiveFusion, AutoFusion]
MIX = [0.3, 0.5, 0.2]


def make(kind, classes=CLASSES, cost=COST):
    return kind(cost, classes=classes) if kind in (CostSensitiveFusion, AutoFusion) else kind(classes=classes)


@pytest.mark.parametrize("kind", KINDS)
def test_estimators_clone_cross_validate_and_pickle(kind, simulate):
    members, targets = simulate(300, MIX, [1, 1, 1])
    y, estimator = CLASSES[targets], make(kind)
    with pytest.raises(NotFittedError):
        estimator.predict(members)
    scores = cross_validate(
        estimator, members, y, groups=np.arange(300) // 2, cv=GroupKFold(3), scoring=["accuracy", "roc_auc_ovr"]
    )
    assert min(scores["test_accuracy"].mean(), scores["test_roc_auc_ovr"].mean()) > 0.75
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(members, y)))
    assert fitted.predict(members[:1].reshape(1, -1)) == fitted.predict(members)[0]
    ordered = np.argsort(CLASSES)
    probabilities = cross_val_predict(make(kind, CLASSES[ordered]), members[..., ordered], y, method="predict_proba")
    assert (fitted.classes_[probabilities.argmax(axis=1)] == y).mean() > 0.75


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=st.integers(0, 1000), scale=st.floats(1e-3, 1e3), noise=st.lists(st.floats(0.5, 6), min_size=1, max_size=4))
def test_order_and_the_scale_of_the_costs_change_nothing(kind, simulate, seed, scale, noise):
    members, targets = simulate(150, MIX, noise, seed)
    y, groups, rng = CLASSES[targets], np.arange(150) // 2, np.random.default_rng(seed)
    rows, order, columns = (rng.permutation(size) for size in members.shape)
    shuffled = members[:, order][..., columns]
    first = make(kind).fit(members, y, groups)
    second = make(kind, CLASSES[columns], COST * scale).fit(shuffled[rows], y[rows], groups[rows])
    probabilities = first.predict_proba(members)
    assert second.predict_proba(shuffled) == pytest.approx(probabilities, abs=1e-6)
    assert second.weights_ == pytest.approx(first.weights_[order], abs=1e-6)
    untied = np.diff(np.sort(probabilities))[:, -1] > 1e-9
    assert np.array_equal(second.predict(shuffled)[untied], first.predict(members)[untied])


@pytest.mark.parametrize("kind", KINDS[:4])
def test_one_member_alone_keeps_its_own_calls(kind, simulate):
    members, targets = simulate(100, MIX, [1])
    assert np.array_equal(make(kind).fit(members, CLASSES[targets]).predict(members), CLASSES[members[:, 0].argmax(1)])


def test_one_hot_votes_are_calibrated_to_their_record():
    votes = np.eye(2, dtype=int)[np.repeat([0, 1], 500)][:, None]
    y = np.repeat([0, 1, 0, 1], [400, 100, 50, 450])
    assert AutoFusion().fit(votes, y).predict_proba(votes[[0, -1]])[:, 1] == pytest.approx([0.2, 0.9], abs=0.01)


def test_actions_are_predicted_by_name(simulate):
    members, targets = simulate(300, MIX, [1])
    cost = pd.DataFrame({"dismiss": [9, 0, 0], "excise": [0, 2, 2]}, CLASSES)
    fusion = make(AutoFusion, cost=cost).fit(members, CLASSES[targets])
    assert fusion.predict(np.eye(3)[:, None]).tolist() == ["excise", "dismiss", "dismiss"]


@pytest.mark.parametrize("values", [[np.nan, 0.5, 0.5], [2, -1, 0], [0.2, 0.2, 0.2]])
def test_what_is_no_probability_is_located(simulate, values):
    members, targets = simulate(50_000, MIX, [1, 1])
    members[49_000, 1] = values
    with pytest.raises(DermtailError, match="row 49000, member 1"):
        AverageFusion().fit(members, targets)


def test_a_data_frames_columns_are_read_by_name(simulate):
    members, targets = simulate(200, MIX, [0.5, 4])
    y, tables = CLASSES[targets], {name: pd.DataFrame(members[:, at], columns=CLASSES) for at, name in enumerate("xy")}
    expected = make(ActiveFusion).fit(members, y).predict_proba(members)
    keyed, plain = pd.concat(tables, axis=1), pd.concat(tables.values(), axis=1)
    assert ActiveFusion().fit(keyed, y).predict_proba(keyed.iloc[:, ::-1]) == pytest.approx(expected)
    assert ActiveFusion().fit(plain, y).predict_proba(plain) == pytest.approx(expected)
    with pytest.raises(DermtailError, match="y_df"):
        ActiveFusion().fit(keyed.iloc[:, :-1], y)
