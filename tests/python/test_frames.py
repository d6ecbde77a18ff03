"""A data frame gives what its file gives, in every argument that takes a table."""

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError
from dermtail.data.tables.table import read_table


def cells(frame):
    return read_table(frame).cells.to_dict("list")


def test_cells_are_as_a_person_sees_them():
    frame = pd.DataFrame(
        {"image": [7, 8, 9], "age": [50, None, 0.5], "dx": pd.Categorical([" mel", None, "nv"]), 3: pd.NA}
    )
    expected = {"image": ["7", "8", "9"], "age": ["50", "", "0.5"], "dx": ["mel", "", "nv"], "3": ["", "", ""]}
    assert cells(frame) == cells(frame.set_index("image")) == cells(frame.set_index("image", drop=False)) == expected
    assert cells(frame.set_index(["image", "age"])) == cells(frame.set_axis([5, 1, 1])) == expected
    assert cells(pd.Series({"a": "mel"}, name="dx")) == {"id": ["a"], "dx": ["mel"]}
    assert cells(pd.DataFrame([[0, 1], [5, 0]])) == {"id": ["0", "1"], "0": ["0", "5"], "1": ["1", "0"]}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"image": [], "dx": []}), "no table in the data frame"),
        (pd.DataFrame([[1, 2]], columns=["dx", "DX"]), "More than one column"),
        (pd.DataFrame({("a", "b"): [1], ("a", "c"): [2]}), "several levels"),
        ({"image": ["a"], "dx": ["mel"]}, "not as a dict"),
        (pd.DataFrame({"image": ["a", None], "dx": "mel"}), "data frame of labels, row 1: 'image' is empty"),
    ],
)
def test_a_frame_that_is_no_table(frame, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.split(labels=frame)


def test_scoring(pool):
    first, second, truth, rewards = (
        pool / name for name in ("test/first.csv", "test/second.csv", "truth.csv", "rewards.csv")
    )
    frame, before = pd.read_csv(truth), pd.read_csv(truth)
    expected = dermtail.evaluate(first, truth, split=truth, rewards=rewards)
    scores = dermtail.evaluate(
        pd.read_csv(first, index_col=0), frame, split=frame, rewards=pd.read_csv(rewards, index_col=0)
    )
    assert scores.total_cost == expected.total_cost
    assert scores.confusion == expected.confusion
    assert frame.equals(before)
    assert dermtail.evaluate(pd.read_csv(first), frame, split=frame, per="lesion").n == 3000
    gain = dermtail.compare([first, second], truth, split=truth).differences["second"].accuracy
    assert (
        dermtail.compare([pd.read_csv(first), pd.read_csv(second)], frame, split=frame).differences["model 2"].accuracy
        == gain
    )


def test_fusing_predicting_and_adapting_from_tables(pool, fused, tmp_path):
    val, test = ({file.stem: pd.read_csv(file) for file in (pool / part).iterdir()} for part in ("val", "test"))
    truth, costs = pd.read_csv(pool / "truth.csv"), dermtail.costs("MEL,DF,NV")
    model = dermtail.fuse(val, truth, out=tmp_path / "model").model
    costs.to_csv(tmp_path / "costs.csv")
    mix = truth.label.value_counts()
    expected = dermtail.predict(fused.model, pool / "test", cost=tmp_path / "costs.csv", prevalence=mix.to_dict())
    found = dermtail.predict(model, test, cost=costs, prevalence=mix)
    assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-6)
    assert found.decisions == expected.decisions
    assert dermtail.adapt(model, test, truth.query("split == 'test'")[:200], out=tmp_path / "local").after.n == 200


def test_training_and_predicting_lesions(train_cases, clinic_cases, by_lesion, tmp_path):
    truth, cases = pd.read_csv(clinic_cases / "truth.csv"), pd.read_csv(clinic_cases / "cases.csv")
    options = {"per": "lesion", "modality": "image_type", "metadata": ["age", "sex"], "recipe": "demo"}
    images, files = clinic_cases / "images", [clinic_cases / "truth.csv", clinic_cases / "cases.csv"]
    ours, theirs = (dermtail.plan(images, labels, **options).dataset for labels in ([truth, cases], files))
    assert ours.labels.ids == theirs.labels.ids
    assert np.array_equal(ours.labels.targets, theirs.labels.targets)
    assert np.array_equal(ours.inputs.metadata, theirs.inputs.metadata, equal_nan=True)
    cases[:9].to_csv(tmp_path / "cases.csv", index=False)
    model = dermtail.load(by_lesion.model)
    found, expected = (model.predict(images, cases=each).to_frame() for each in (cases[:9], tmp_path / "cases.csv"))
    assert found.equals(expected)


def test_a_split_and_confirmed_pairs(lesions):
    labels = pd.read_csv(lesions / "labels.csv")
    plain = dermtail.split(labels=labels).to_frame()
    pair = pd.DataFrame(
        [plain.groupby("split").image.first()[["train", "test"]].tolist()], columns=["image_a", "image_b"]
    )
    tied = dermtail.split(labels=labels, duplicates=pair).to_frame()
    assert tied.set_index("image").split[pair.iloc[0]].nunique() == 1
    assert dermtail.plan(lesions / "images", labels, split=tied, recipe="demo").split.to_frame().equals(tied)
    assert dermtail.audit(labels=labels, split=tied).crossing == []
