"""models-332c816.zip is what write_models.py wrote under that release. It is never written again."""

import json
from pathlib import Path

import pandas as pd
import pytest

import dermtail

MODELS = ["frozen", "fine-tuned", "top-blocks", "fused"]


@pytest.fixture(autouse=True)
def stored(unpack):
    unpack("models-332c816.zip")


def train(name, **options):
    settings = json.loads(Path("settings.json").read_text())[name]
    return dermtail.train("images", "labels.csv", recipe="recipe.toml", settings=settings, device="cpu", **options)


def keys_of(value, place=""):
    if not isinstance(value, dict):
        return {place}
    return {key for name, each in value.items() for key in keys_of(each, f"{place}/{name}")}


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_its_probabilities_decisions_sets_and_marks(model):
    dermtail.predict(model, "new", coverage=0.8, out="now.csv", device="cpu")
    then = pd.read_csv(f"{model}.csv", index_col="image")
    assert (then.warning["no_lesion"], then.seen["synthetic_copy"]) == ("unfamiliar image", "content")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv", index_col="image")[then.columns], then, atol=1e-4)


def test_the_models_fuse_again_and_draw_heat_maps():
    again = dermtail.fuse(["frozen", "top-blocks"], out="again", rule="af")
    predictions = dermtail.predict(again.model, "new", explain="maps", device="cpu")
    then = pd.read_csv("fused.csv")
    assert predictions.probabilities == pytest.approx(then[list(predictions.classes)].to_numpy(), abs=1e-4)
    assert {file.stem for file in Path("maps").glob("*.png")} == set(then.image)


@pytest.mark.parametrize("model", ["frozen", "fine-tuned", "top-blocks"])
def test_a_model_adapts_and_then_tests_batches(model, elsewhere):
    files = sorted(elsewhere.glob("images/*"))[:120]
    pd.read_csv(elsewhere / "labels.csv").head(80).to_csv("local.csv", index=False)
    result, before = dermtail.adapt(model, elsewhere / "images", "local.csv", out="m"), dermtail.predict(model, files)
    stored = pd.read_csv("m.records/before.csv")[list(before.classes)].to_numpy()
    assert stored == pytest.approx(before.probabilities[:80], abs=1e-3)
    assert (before.shifted, dermtail.predict(result.model, files).shifted) == (None, False)
    assert "rests on colour and texture" not in Path("m/README.md").read_text()


def test_a_recipe_trains_the_same_members_and_json_keeps_its_keys():
    now, then = train("frozen", out="now"), json.loads(Path("results.json").read_text())["frozen"]
    assert keys_of(then) <= keys_of(now.to_dict())
    for file in Path("frozen").glob("members/*/held_out.csv"):
        pd.testing.assert_frame_equal(
            pd.read_csv(now.records / file.relative_to("frozen")), pd.read_csv(file), atol=1e-3
        )


def test_a_stopped_run_is_kept_until_the_user_lets_it_go():
    with pytest.raises(dermtail.DermtailError, match=r"unfinished run that differs.*--overwrite"):
        train("stopped", out="stopped")
    assert list(Path("stopped.unfinished").rglob("fit.*"))
