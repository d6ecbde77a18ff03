import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

import dermtail
from dermtail.fusion.costs import error_costs
from dermtail.fusion.rules import fit_fusion


@pytest.fixture(scope="module")
def joint(sources, lesions, quickly, rendering, tmp_path_factory):
    with rendering():
        out = tmp_path_factory.mktemp("joint") / "model"
        return dermtail.train(sources, recipe=lesions / "tiny.toml", settings=quickly, out=out)


@pytest.mark.parametrize(("source_mix", "low", "high"), [("own", 0.3, 0.7), ("pooled", 0, 0.2)])
def test_a_camera_is_no_clue_to_the_class(source_mix, low, high, lesions, quickly, write, tmp_path):
    """The images show only their camera. Nine tenths of one camera's are "a", and of the other's "b"."""
    rng, text = np.random.default_rng(0), ""
    for name, shade, common, rare in (("dark", 60, "a", "b"), ("light", 190, "b", "a")):
        for at in range(200):
            (folder := tmp_path / name / (common if at % 10 else rare)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.normal(shade, 20, (32, 32, 3)).clip(0, 255).astype(np.uint8)).save(folder / f"{at}.png")
        text += f"[sources.{name}]\nimages = '{name}'\n"
    settings = quickly | {"source_mix": source_mix, "hidden": 0, "epochs": 4}
    model = dermtail.train(
        write(text, "s.toml"), recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "m"
    ).model
    table = pd.read_csv(f"{model}.records/val.csv")
    assert low < table.b[table.image.str.startswith("dark/")].mean() < high
    assert low < table.a[table.image.str.startswith("light/")].mean() < high


def test_the_calibration_finds_the_true_probabilities_under_each_sources_mix():
    """The member is right but for its scale, and the second source never records the third class."""
    rng, mixes = np.random.default_rng(0), np.array([[0.7, 0.1, 0.2], [0.15, 0.85, 0]])
    sources = rng.integers(2, size=6000)
    targets = (rng.random(6000)[:, None] > mixes[sources].cumsum(axis=1)).sum(axis=1)
    evidence = 1.2 * (1.2 * np.eye(3)[targets] + rng.normal(size=(6000, 3)))
    members, costs = softmax(2 * evidence, axis=1)[:, None], error_costs("abc", balanced=True)
    fusion = fit_fusion(members, targets, np.arange(6000), costs, "auto", sources=sources)
    truth = softmax(evidence + np.log(np.bincount(targets)), axis=1)
    assert fusion.calibration.slope == pytest.approx(0.5, abs=0.02)
    assert abs(fusion.probabilities([members]) - truth).max() < 0.03


def test_each_source_is_scored_and_reported(joint, sources):
    table, split = pd.read_csv(joint.records / "val.csv"), dermtail.split(sources).labels
    truth = table.image.map({image: split.classes[at] for image, at in zip(split.ids, split.targets, strict=True)})
    for name, found in joint.to_dict()["sources"]["val"].items():
        rows = table.image.str.startswith(f"{name}/")
        assert found["n"] == rows.sum()
        assert found["accuracy"] == pytest.approx((truth[rows] == table.decision[rows]).mean())
    assert "By source" in joint.report.read_text()
    assert "never recorded" in joint.report.read_text()
    scores = dermtail.evaluate(joint.records / "val.csv", sources, skip_bad=True)
    assert {name: each.n for name, each in scores.subgroups["source"].items()} == {
        name: each.scores.n for name, each in joint.sources["val"].items()
    }


def test_a_fusion_of_such_models_keeps_their_sources(joint, tmp_path):
    fused = dermtail.fuse(joint.model, out=tmp_path / "m")
    assert (
        pd.read_csv(fused.records / "val.csv").decision.tolist()
        == pd.read_csv(joint.records / "val.csv").decision.tolist()
    )
    assert list(fused.sources["val"]) == ["away", "home"]
    with pytest.raises(dermtail.DermtailError, match="keep their classes and their rows"):
        dermtail.fuse(joint.model, out=tmp_path / "n", where="ward=east")


def test_one_source_is_picked_and_a_column_may_be_in_only_one(joint, sources, lesions, tmp_path):
    table, options = joint.records / "val.csv", {"split": joint.records / "split.csv", "skip_bad": True}
    assert (
        dermtail.evaluate(table, sources, where="source=away", skip_bad=True).n == joint.sources["val"]["away"].scores.n
    )
    wards = dermtail.evaluate(table, sources, by="ward", part="val", **options).subgroups["ward"]
    assert list(wards) == ["east", "unknown"]
    with pytest.raises(dermtail.DermtailError, match="could mean both"):
        dermtail.fuse(joint.model, lesions / "labels.csv", out=tmp_path / "m")


def test_predict_says_whose_mix_it_assumes_and_takes_a_sources_own(joint, elsewhere, run, tmp_path):
    image, out = elsewhere / "images/synthetic_00001.jpg", ("--out", tmp_path / "p.csv")
    assert "for away and home together" in run("predict", joint.model, image, *out)[2]
    assert "That is the prevalence of away." in run("predict", joint.model, image, *out, "--prevalence", "AWAY")[2]
    assert "neither a file nor a source: away, home" in run("predict", joint.model, image, *out, "--prevalence", "x")[2]
    seen = pd.read_csv(joint.records / "seen.csv").query("split != 'test' and image.str.startswith('home/')")
    by_name = dermtail.predict(joint.model, image, prevalence="home").probabilities
    assert by_name == pytest.approx(
        dermtail.predict(joint.model, image, prevalence=seen.label.value_counts().to_dict()).probabilities
    )


def test_a_held_out_source_is_the_test_part_and_is_counted_by_lesion(sources, lesions, elsewhere, run, tmp_path):
    options = ["--recipe", lesions / "tiny.toml", "--set", "frozen=true", "--per", "lesion", "--json"]
    status, printed, _ = run("train", sources, "--hold-out", "away", "--out", tmp_path / "m", *options)
    away, result = (
        pd.read_csv(elsewhere / "labels.csv").query("ward == 'east' and label != 'synthetic-red'"),
        json.loads(printed),
    )
    assert (status, result["test"]["n"], result["test"]["unit"]) == (0, away.lesion_id.nunique(), "lesion")
    assert [list(each) for each in result["sources"].values()] == [["home"], ["away"]]
    scores = dermtail.evaluate(
        tmp_path / "m.records/test.csv", sources, split=tmp_path / "m.records/split.csv", skip_bad=True
    )
    assert scores.balanced_accuracy.value == pytest.approx(result["test"]["balanced_accuracy"])


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_the_study_scores_every_model_on_every_source_and_goes_on_where_it_stopped(
    sources, lesions, quickly, joint, run, tmp_path
):
    study = dermtail.study_sources(sources, recipe=lesions / "tiny.toml", settings=quickly, out=tmp_path / "study")
    table = study.table.query("part == 'val'").set_index(["trained_on", "tested_on"]).balanced_accuracy
    assert len(table) == 4 * 2
    for name, each in joint.sources["val"].items():
        assert table["All, each by its own prevalence", name] == pytest.approx(each.scores.balanced_accuracy.value)
    labels, calls = dermtail.split(sources).labels, pd.read_csv(tmp_path / "study/predictions/only-home-val.csv")
    calls = calls[calls.image.str.startswith("away/")]
    truth = calls.image.map({image: labels.classes[at] for image, at in zip(labels.ids, labels.targets, strict=True)})
    assert table["home", "away"] == pytest.approx(balanced_accuracy_score(truth, calls.decision))
    next((tmp_path / "study/runs/all").iterdir()).unlink()
    settings = [word for key, value in quickly.items() for word in ("--set", f"{key}={value}")]
    status, printed, said = run(
        "study",
        "sources",
        sources,
        "--recipe",
        lesions / "tiny.toml",
        "--out",
        tmp_path / "study",
        "--verbose",
        *settings,
    )
    assert (status, "7 of the 8 networks had been finished" in said) == (0, True)
    assert f"{table['home', 'away']:.3f}" in printed
