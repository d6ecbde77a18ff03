import json
import shutil

import numpy as np
import pandas as pd
import pytest

import dermtail
from dermtail import DermtailError


@pytest.fixture
def edited(pool, tmp_path):
    """The validation tables, with the second member changed."""

    def edited(change):
        folder = shutil.copytree(pool / "val", tmp_path / "val")
        change(pd.read_csv(folder / "second.csv", index_col=0)).to_csv(folder / "second.csv")
        return folder

    return edited


def test_a_saved_fusion_applies_to_new_tables_in_any_order_down_to_one_row(fused, pool, tmp_path):
    whole = dermtail.predict(fused.model, pool / "test")
    for file in (pool / "test").iterdir():
        pd.read_csv(file).iloc[[7], ::-1].to_csv(tmp_path / file.name.upper(), index=False)
    one = dermtail.load(fused.model).predict(sorted(tmp_path.iterdir(), reverse=True))
    assert (one.ids, one.decisions) == (("test0007",), whole.decisions[7:8])
    assert one.probabilities == pytest.approx(whole.probabilities[7:8])
    (tmp_path / "THIRD.CSV").unlink()
    with pytest.raises(DermtailError, match="no table for the member third"):
        dermtail.predict(fused.model, tmp_path)


def test_order_rounding_and_a_column_of_zeros_are_fine(fused, pool, edited, tmp_path):
    folder = edited(lambda table: table.iloc[::-1, ::-1].round(2).assign(UNK=0).rename(columns=str.lower))
    again = dermtail.fuse(folder, pool / "truth.csv", out=tmp_path / "model")
    assert list(again.val.per_class) == ["DF", "MEL", "NV"]
    assert again.val.brier.value == pytest.approx(fused.val.brier.value, abs=0.003)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (np.log, r"second\.csv, row 2, 'MEL'.*logits"),
        (lambda table: table.assign(NV=table.NV.where(table.index != "val0003")), r"second\.csv, row 5, 'NV'"),
        (lambda table: table.drop("val0003"), r"second\.csv has no row for 1 of 1,500 images: val0003"),
        (lambda table: table.drop(columns="DF"), r"second\.csv.*missing class"),
        (lambda table: table.rename(columns={"DF": "BCC"}), r"first\.csv has no column for the class BCC"),
    ],
)
def test_a_faulty_member_is_named_with_the_place(pool, edited, tmp_path, change, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.fuse(edited(change), pool / "truth.csv", out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_split_keeps_trained_lesions_out_of_the_fit(pool, tmp_path):
    truth = pd.read_csv(pool / "truth.csv").head(300)
    truth["split"] = np.repeat(["train", "val", "test"], 100)
    truth.loc[[100, 101, 200], "lesion_id"] = truth.lesion_id[[0, 1, 150]].to_numpy()
    truth.to_csv(file := tmp_path / "truth.csv", index=False)
    result = dermtail.fuse(pool / "val", file, split=file, out=tmp_path / "model")
    assert pd.read_csv(result.records / "val.csv").image.tolist() == truth.image[102:200].tolist()
    assert result.test.n == 99


def test_other_costs_and_prevalence_need_no_refitting(fused, pool):
    model, rare = dermtail.load(fused.model), {"mel": 1, "nv": 990, "df": 9}
    plain, moved = model.predict(pool / "test"), model.predict(pool / "test", prevalence=rare)
    pure = [model.predict(pool / "test", prevalence=each, cost="balanced").decisions for each in (None, rare)]
    assert pure[0] == pure[1]
    odds = [each.probabilities[:, 1] / each.probabilities[:, 2] for each in (plain, moved)]
    assert odds[1] == pytest.approx(odds[0] * (1 / 990) / (model.prevalence["MEL"] / model.prevalence["NV"]))
    likeliest = model.predict(pool / "test", prevalence=rare, cost="accuracy")
    assert np.array_equal(likeliest.calls(), moved.probabilities.argmax(axis=1))
    acted = model.predict(pool / "test", rewards=pool / "rewards.csv")
    rewards = pd.read_csv(pool / "rewards.csv", index_col=0).loc[list(model.classes)]
    assert acted.decisions == tuple((pd.DataFrame(plain.probabilities, columns=model.classes) @ rewards).idxmax(axis=1))
    assert acted.diagnoses == plain.decisions


def test_promises_from_the_command_line(run, fused, pool, tmp_path):
    options = ["--coverage", "0.95", "--min-sensitivity", "mel=0.95", "--out", tmp_path / "p.csv"]
    status, _, err = run("predict", fused.model, pool / "test", *options)
    assert status == 0
    assert "Too few validation lesions of DF" in err
    assert set(pd.read_csv(tmp_path / "p.csv").min_sensitivity) == {"MEL=0.95"}
    truth = ["--truth", pool / "truth.csv", "--split", pool / "truth.csv"]
    scores = json.loads(run("evaluate", tmp_path / "p.csv", *truth, "--json", "--report", tmp_path / "r.html")[1])
    assert [each["coverage"] for each in scores["per_class"].values()] == pytest.approx([1, 0.95, 0.95], abs=0.03)
    assert scores["per_class"]["MEL"]["sensitivity"] == pytest.approx(0.95, abs=0.03)
    assert scores["set_size"] == pytest.approx(pd.read_csv(tmp_path / "p.csv").set.str.count(r"\|").mean() + 1)


def test_a_papers_rule_says_why_it_cannot_take_other_costs(run, pool, tmp_path):
    options = ["--truth", pool / "truth.csv", "--out", tmp_path / "model", "--rule", "cs-af"]
    assert "square table of positive costs" in run("fuse", pool / "val", *options)[2]
    status, out, _ = run("fuse", pool / "val", *options, "--cost", "csaf-a", "--verbose")
    assert status == 0
    assert "'cs-af' was asked for" in out
    assert "second" in out
    with pytest.raises(DermtailError, match="--rule auto"):
        dermtail.predict(tmp_path / "model", pool / "test", cost="accuracy")


def test_no_output_replaces_an_input_or_a_part_of_the_model(run, fused, pool):
    for out, isic in (
        (pool / "test/first.csv", True),
        (pool / "val/first.csv", False),
        (fused.records / "val.csv", False),
    ):
        with pytest.raises(DermtailError, match="Choose another"):
            dermtail.predict(fused.model, pool / "test", out=out, isic=isic)
    assert "is part of the result" in run("evaluate", "p.csv", "--truth", "t.csv", "--report", fused.report)[2]
    assert "not a demo" in run("demo", "--out", fused.model)[2]


def test_fusing_a_model_folder_again_repeats_its_scores(frozen, tmp_path):
    again = dermtail.fuse(frozen.model, out=tmp_path / "model")
    assert again.weights == pytest.approx(frozen.weights)
    assert again.test.brier.value == pytest.approx(frozen.test.brier.value)
    assert again.val.confusion == frozen.val.confusion


@pytest.mark.slow
def test_models_with_other_splits_folds_and_class_orders_fuse_without_a_leak(frozen, lesions, tmp_path):
    labels = pd.read_csv(lesions / "labels.csv")
    labels[["image", "lesion_id"]].join(pd.get_dummies(labels.label).iloc[:, ::-1]).to_csv(
        tmp_path / "l.csv", index=False
    )
    settings = {"split_by": "image", "split_shares": [0.4, 0.3, 0.3], "refit_epochs": 1}
    settings["method"] = ["lf-lc", "ldam-drw", "lws", "nearest-class-mean"]
    leaky = dermtail.train(
        lesions / "images", tmp_path / "l.csv", recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "leaky"
    )
    result = dermtail.fuse([frozen.model, leaky.model], out=tmp_path / "both", rule="average")
    ours, theirs = (labels.merge(pd.read_csv(each.records / "split.csv")) for each in (frozen, leaky))
    clean = ~labels.lesion_id.isin(theirs.lesion_id[theirs.split == "train"])
    expected = labels.image[clean & (theirs.split == "val") & (ours.split != "test")]
    assert pd.read_csv(result.records / "val.csv").image.tolist() == expected.tolist()
    assert len(expected) < ((theirs.split == "val") & (ours.split != "test")).sum()
    shutil.rmtree(leaky.model)
    stored = pd.read_csv(result.records / "test.csv")
    predicted = dermtail.predict(result.model, [lesions / f"images/{image}.jpg" for image in stored.image])
    pd.testing.assert_frame_equal(predicted.to_frame()[stored.columns], stored, atol=1e-4)
