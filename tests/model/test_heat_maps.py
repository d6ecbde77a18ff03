import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError
from dermtail.data.synthetic import write_synthetic
from dermtail.explain.overlay import lay_over


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scattered")
    return folder, write_synthetic(folder, lesions=250, size=64, field=2)


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": [3]},
        {"backbone": "test_vit3", "learning_rate": 1e-3},
        {"frozen": True, "layers": [2, 3], "hidden": 32, "summaries": ["mean", "spread"], "seed": [0, 1]},
    ],
    ids=["convolutional", "transformer", "frozen"],
)
@pytest.mark.slow
def test_the_brightest_colour_lies_on_a_synthetic_lesion(settings, scattered, lesions, run, tmp_path):
    folder, places = scattered
    settings = {"size": 64, "views": 1, "epochs": 6, "method": "logit-adjustment", "keep": "last"} | settings
    result = dermtail.train(
        folder / "images", folder / "labels.csv", recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "m"
    )
    # The skin is paler than any lesion, so a lesion may rightly count against the pale classes.
    unseen = pd.concat(pd.read_csv(result.records / part) for part in ("val.csv", "test.csv"))
    ids = unseen.image[~unseen.decision.isin(["synthetic-pale", "synthetic-ring"])]
    files = [folder / f"images/{image}.jpg" for image in ids]
    assert run("predict", result.model, *files, "--out", tmp_path / "p.csv", "--explain", tmp_path / "maps")[0] == 0
    hits = []
    for image in ids:
        red, _, blue = np.asarray(Image.open(tmp_path / f"maps/{image}.png"), dtype=int).transpose(2, 0, 1)
        y, x = np.argwhere(red - blue >= np.quantile(red - blue, 0.99)).mean(axis=0) / len(red)
        hits.append(np.hypot(x - places[image].x, y - places[image].y) < 1.5 * places[image].radius)
    assert len(hits) >= 10
    assert np.mean(hits) > 0.7  # Such a disc covers about an eighth of an image.


@pytest.mark.parametrize(("framing", "x", "y", "unseen"), [("crop", 125, 75, 0.5), ("pad", 150, 99, 0)])
def test_a_map_lies_where_its_framing_looked(framing, x, y, unseen):
    grid = np.zeros((10, 10))
    grid[7, 7] = 1
    evidence = lay_over(Image.new("RGB", (200, 100)), [(framing, grid)]).evidence
    assert np.unravel_index(np.nanargmax(evidence), evidence.shape) == pytest.approx((y, x), abs=1)
    assert np.isnan(evidence).mean() == unseen


def test_evidence_against_is_not_drawn_and_dims_the_rest():
    grid = np.zeros((10, 10))
    grid[2, 2], grid[7, 7] = 1, -4
    evidence = lay_over(Image.new("RGB", (90, 90)), [("crop", grid)]).evidence
    assert (evidence[22, 22], evidence[45:].max()) == pytest.approx((0.25, 0))


def test_explaining_changes_no_prediction_and_names_maps_like_the_rows(frozen, lesions, tmp_path):
    for name in ("a/x.jpg", "b/x.jpg", "b/y.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(lesions / "images/synthetic_00001.jpg").resize((90, 60)).save(tmp_path / "in" / name)
    model, merged = dermtail.load(frozen.model), {"synthetic-red": "other", "synthetic-ring": "other"}
    for class_map in (None, merged):
        explained = model.predict(tmp_path / "in", explain=tmp_path / "maps", class_map=class_map)
        pd.testing.assert_frame_equal(
            explained.to_frame(), model.predict(tmp_path / "in", class_map=class_map).to_frame()
        )
    assert explained.ids == ("a/x", "b/x", "y")
    assert {Image.open(tmp_path / f"maps/{image}.png").size for image in explained.ids} == {(448, 299)}


def test_heat_maps_replace_no_file_of_the_users(tuned, fused, pool, lesions, write, tmp_path):
    model, image = dermtail.load(tuned.model), lesions / "images/synthetic_00001.jpg"
    own = write("mine", "maps/synthetic_00001.png")
    with pytest.raises(DermtailError, match="which dermtail did not write"):
        model.predict(image, explain=own.parent)
    assert own.read_text() == "mine"
    with pytest.raises(DermtailError, match="is a file"):
        model.predict(image, explain=own)
    with pytest.raises(DermtailError, match="among the inputs"):
        model.predict(image.parent, explain=image.parent / "maps")
    with pytest.raises(DermtailError, match="has no networks"):
        dermtail.predict(fused.model, pool / "test", explain=tmp_path / "new")


def test_the_report_has_a_map_for_each_costly_mistake(frozen):
    page = (frozen.records / "report.html").read_text(encoding="utf-8")
    assert page.count('alt="Heat map of') == page.count("Extra cost") > 0
