import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import dermtail
from dermtail.checksums import checksum
from dermtail.model.manifest import read_manifest
from dermtail.networks.runtime import Runtime


def weights(model):
    return {file.relative_to(model): file.read_bytes() for file in model.rglob("*.safetensors")}


def test_fine_tuning_learns_through_both_stages(tuned):
    history = pd.read_csv(tuned.model / "members/lf-lc-seed1/fold-1/history.csv")
    assert history.stage.tolist() == ["Lf"] * 4 + ["weighted Lc"] * 4
    assert tuned.test.balanced_accuracy.value > 0.55


def test_folds_predict_every_training_and_validation_image_and_share_one_backbone(frozen):
    split = pd.read_csv(frozen.records / "split.csv")
    held_out = pd.read_csv(frozen.records / "members/cross-entropy-dist3/held_out.csv")
    assert held_out.image.tolist() == split.image[split.split != "test"].tolist()
    assert frozen.val.auroc.value > 0.75
    stored = Counter(file.stem for file in weights(frozen.model))
    assert stored == {"head": 12, "familiarity": 4, "class_means": 4, "model": 1, "calibration": 1}


def test_the_same_seed_gives_the_same_weights_whether_streamed_or_not(train_tiny, tmp_path, monkeypatch):
    state = torch.get_rng_state()
    first = train_tiny(tmp_path / "a", {"epochs": 2, "precision": "auto"})
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(123)
    monkeypatch.setattr(Runtime, "has_room_for", lambda *_: False)
    again = train_tiny(tmp_path / "b", {"epochs": 2, "precision": "auto"})
    other = train_tiny(tmp_path / "c", {"epochs": 2, "precision": "auto", "seed": 1})
    assert weights(first.model) == weights(again.model) != weights(other.model)
    assert first.to_dict()["test"] == again.to_dict()["test"]


@pytest.mark.slow
def test_the_test_part_chooses_nothing(tuned, lesions, tmp_path):
    labels = pd.read_csv(lesions / "labels.csv").merge(pd.read_csv(tuned.records / "split.csv"))
    tested = labels.split == "test"
    labels.loc[tested, "label"] = labels.label[tested].to_numpy()[::-1]
    labels.to_csv(tmp_path / "labels.csv", index=False)
    scrambled = dermtail.train(
        lesions / "images",
        tmp_path / "labels.csv",
        split=tuned.records / "split.csv",
        recipe=lesions / "tiny.toml",
        settings={"seed": [0, 1], "epochs": 8},
        out=tmp_path / "model",
        device="cpu",
    )
    assert scrambled.test.accuracy.value < tuned.test.accuracy.value
    assert (scrambled.records / "test.csv").read_bytes() == (tuned.records / "test.csv").read_bytes()
    ours, theirs = (read_manifest(each.model).model_dump() for each in (scrambled, tuned))
    assert ours.pop("records").items() ^ theirs.pop("records").items() == {
        ("seen.csv", checksum(each.records / "seen.csv")) for each in (scrambled, tuned)
    }
    assert ours == theirs


def test_a_second_run_with_other_heads_and_costs_reuses_the_features(frozen, train_tiny, write, tmp_path):
    classes = list(frozen.val.per_class)
    pd.DataFrame(5 - 4 * np.eye(5), classes, classes).to_csv(tmp_path / "costs.csv")
    steps = []
    settings = {"frozen": True, "layers": [2, 4], "method": ["lf", "logit-adjustment"], "rule": "cs-af"}
    result = train_tiny(tmp_path / "model", settings, cost=tmp_path / "costs.csv", progress=steps.append)
    assert {step.task for step in steps} == {"Checking images", "Training", "Fusing and reporting"}
    assert result.test.total_cost.value == pytest.approx(result.test.n * (5 - 4 * result.test.accuracy.value))
    assert json.loads((result.model / "model.json").read_text())["fusion"]["calibration"] is None


@pytest.mark.report
def test_folders_by_class_with_no_test_part(lesions, tmp_path):
    for row in pd.read_csv(lesions / "labels.csv").head(150).itertuples():
        (folder := tmp_path / "images" / ("common" if "common" in row.label else "other")).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(lesions / f"images/{row.image}.jpg", folder)
    settings = {"split_shares": [0.8, 0.2, 0], "epochs": 1}
    result = dermtail.train(tmp_path / "images", recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "m")
    assert (result.val.n, result.test, list(result.val.per_class)) == (30, None, ["common", "other"])
    assert "No lesion or patient ids" in result.report.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_default_recipe_learns_from_a_few_hundred_real_images(real_data, tmp_path):
    table = pd.read_csv(real_data / "ham10000/HAM10000_metadata.csv")
    table.sample(frac=1, random_state=0).groupby("dx").head(60).to_csv(tmp_path / "labels.csv", index=False)
    images = real_data / "ham10000/images"
    smaller = {"augmented_views": 1, "size": 84, "folds": 3}
    result = dermtail.train(images, tmp_path / "labels.csv", settings=smaller, out=tmp_path / "m", device="cpu")
    assert result.val.balanced_accuracy.low > 0.45  # Chance is 0.14.
    assert result.test.auroc.value > 0.8
    tested = pd.read_csv(result.records / "test.csv")
    predictions = dermtail.load(result.model).predict([images / f"{image}.jpg" for image in tested.image])
    assert predictions.probabilities == pytest.approx(tested[list(predictions.classes)].to_numpy(), abs=0.02)
