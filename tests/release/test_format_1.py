"""format-1.zip holds what the first release wrote for a few synthetic lesions. It is never written again."""

from pathlib import Path

import pandas as pd
import pytest

import dermtail


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack("format-1.zip")


@pytest.mark.parametrize(
    ("model", "inputs", "earlier"),
    [("model", "images", "predictions.csv"), ("fused", "tables", "fused-predictions.csv")],
)
def test_a_model_predicts_as_it_did(model, inputs, earlier):
    dermtail.predict(model, inputs, out="now.csv", device="cpu")
    then = pd.read_csv(earlier)
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, atol=1e-3)


def test_a_study_goes_on_from_its_recipe_split_and_runs():
    then, steps = pd.read_csv("study/runs.csv"), []
    options = {"split": "split.csv", "recipe": "recipe.toml", "seeds": 1, "methods": ["lf-lc"]}
    dermtail.study_long_tail("images", "labels.csv", out="study", progress=steps.append, **options)
    assert "Training" not in {step.task for step in steps}
    pd.testing.assert_frame_equal(pd.read_csv("study/runs.csv")[then.columns], then)


def test_a_model_gets_heat_maps_and_a_fusion_and_says_that_it_cannot_warn(caplog):
    predictions = dermtail.predict("model", "images", explain="maps")
    assert {file.stem for file in Path("maps").glob("*.png")} == set(predictions.ids)
    assert predictions.warnings is None
    assert "no check for out-of-distribution images" in caplog.text
    card = (dermtail.fuse("model", out="again").model / "README.md").read_text("utf-8")
    assert "the licence was not recorded" in card
