"""Copies, confirmed pairs, and images that a model has seen."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError


@pytest.fixture
def folder(tmp_path, texture):
    for at in range(24):
        (tmp_path / "images" / "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        texture(at, 96).save(tmp_path / "images" / "ab"[at % 2] / f"{at}.png")
    return tmp_path / "images"


@pytest.mark.parametrize("by", ["auto", "image"])
def test_ten_copies_of_three_rare_images_stay_with_their_originals(folder, texture, by, caplog):
    (folder / "rare").mkdir()
    for at in range(30):
        texture(100 + at % 3, 96).save(folder / "rare" / f"r{at % 3}-{at}.png")
    with caplog.at_level("INFO"):
        parts = dermtail.split(folder, by=by).table()
    assert sorted(part for _, part in {(image[:2], part) for image, part in parts if "-" in image}) == [
        "test",
        "train",
        "val",
    ]
    assert "27 images are copies" in caplog.text


@pytest.mark.report
def test_a_supplied_split_with_a_resized_copy_is_refused_or_reported(folder, texture, lesions, write, tmp_path):
    texture(0, 96).resize((64, 64)).save(folder / "a/small.jpg", quality=85)
    rows = [f"{at},{'train' if at < 16 else 'val'}" for at in range(24)]
    request = {"split": write("\n".join(["image,split", *rows, "small,test"])), "recipe": lesions / "tiny.toml"}
    with pytest.raises(DermtailError, match=r"1 picture has a copy.* 0, small.*--allow-leak"):
        dermtail.train(folder, out=tmp_path / "m", **request)
    result = dermtail.train(folder, out=tmp_path / "m", allow_leak=True, settings={"epochs": 1}, **request)
    assert "The split leaks" in result.report.read_text(encoding="utf-8")


def test_blank_frames_and_drawings_that_differ_only_in_noise_are_not_copies(tmp_path):
    disc = np.hypot(*np.ogrid[-32:32, -32:32])[..., None] < 20
    for name, pictures in {
        "blank": [np.full((64, 64, 3), 100 + at) for at in range(4)],
        "disc": [170 - 60 * disc + np.random.default_rng(at).normal(0, 12, (64, 64, 3)) for at in range(4)],
    }.items():
        (tmp_path / name).mkdir()
        for at, pixels in enumerate(pictures):
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / name / f"{name}{at}.png")
    assert len(set(dermtail.split(tmp_path).labels.groups)) == 8


def test_confirmed_pairs_are_groups_even_through_an_unlabelled_image(folder, write):
    pairs = write("image_a,image_b,confirmed\n0,2,yes\n2,gone,YES\ngone,4,yes\n6,8,no\n")
    labels = dermtail.split(folder, duplicates=pairs).labels
    groups = dict(zip(labels.ids, labels.groups, strict=True))
    assert groups["0"] == groups["2"] == groups["4"]
    assert len(set(groups.values())) == 22
    with pytest.raises(DermtailError, match="row 2: 'maybe'"):
        dermtail.split(folder, duplicates=write("image_a,image_b,confirmed\n0,2,maybe\n"))


def test_seen_images_are_marked_by_content_and_left_out(tuned, lesions, texture, run, tmp_path):
    parts = pd.read_csv(tuned.records / "split.csv").groupby("split").image.agg(list)
    truth = pd.read_csv(lesions / "labels.csv", index_col="image").label
    (new := tmp_path / "new").mkdir()
    shutil.copy(lesions / f"images/{parts.train[0]}.jpg", new / "renamed.jpg")
    Image.open(lesions / f"images/{parts.val[0]}.jpg").resize((100, 100)).save(new / "resized.png")
    texture(0).save(new / f"{parts.train[1]}_downsampled.jpg")
    for image in parts.test[:9]:
        shutil.copy(lesions / f"images/{image}.jpg", new)
    assert "and another picture" in run("predict", tuned.model, new, "--out", tmp_path / "p.csv")[2]
    table = pd.read_csv(tmp_path / "p.csv", index_col="image")
    marks = {"renamed": "content", "resized": "content"}
    assert table.seen.dropna().to_dict() == marks
    truth.reindex(table.index, fill_value=truth.iloc[0]).to_csv(tmp_path / "t.csv")
    command = ("evaluate", tmp_path / "p.csv", "--truth", tmp_path / "t.csv", "--json")
    scores = json.loads(run(*command)[1])
    assert (scores["n"], scores["seen"]) == (10, 2)
    new = table.index[table.seen.isna()]
    assert scores["accuracy"] == pytest.approx(
        (table.decision[new] == truth.reindex(new, fill_value=truth.iloc[0])).mean()
    )
    assert json.loads(run(*command, "--keep-seen")[1])["n"] == 12


def test_other_photographs_of_training_lesions_are_marked_and_left_out(lesions, texture, tmp_path, monkeypatch, caplog):
    for name, seeds in (("old", range(40)), ("new", range(100, 120))):
        for seed in seeds:
            (tmp_path / name / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
            texture(seed, 128).save(tmp_path / name / "ab"[seed % 2] / f"{name}-{seed}.png")
    old, new, settings = tmp_path / "old", tmp_path / "new", {"frozen": True, "epochs": 1, "folds": 2}
    trained = dermtail.train(old, recipe=lesions / "tiny.toml", settings=settings, out=tmp_path / "model")
    parts = pd.read_csv(trained.records / "split.csv").groupby("split").image.first()
    for part in ("train", "test"):
        Image.open(next(old.rglob(f"{Path(parts[part]).name}.png"))).rotate(35).save(new / f"a/{part}-turned.png")

    def marks(**options):
        table = dermtail.predict(trained.model, new, out=tmp_path / "p.csv", **options)
        return {Path(image).name: mark for image, mark in zip(table.ids, table.seen, strict=True) if mark}

    assert marks(report=tmp_path / "review.html") == {"train-turned": "photograph"}
    assert (tmp_path / "review.html").read_text().count("The model was made with an image of this case") == 1
    assert dermtail.evaluate(tmp_path / "p.csv", new).n == 21
    assert dermtail.adapt(trained.model, new, out=tmp_path / "adapted").before.n == 21
    caplog.set_level("INFO", "dermtail")
    assert not dermtail.predict(trained.model, new / "a/train-turned.png").seen[0]
    assert "were not searched for. That takes 20 new images at once." in caplog.text
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "empty-cache"))
    old.rename(tmp_path / "moved")
    assert marks() == {} and "so other photographs of those pass as new" in caplog.text
    (tmp_path / "moved").rename(old)
    assert marks() == {"train-turned": "photograph"}
    cached = "".join(file.read_text() for file in (tmp_path / "empty-cache").rglob("*.keys"))
    assert cached and sha256((new / "a/new-100.png").read_bytes()).hexdigest() not in cached
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "p.csv/no-folder"))
    assert marks() == {} and "were not searched for. Cannot make the cache" in caplog.text


def test_scoring_only_seen_images_needs_consent(write, caplog):
    predictions, truth = write("image,a,b,seen\nx,1,0,id\ny,0,1,content\n", "p.csv"), write("image,dx\nx,a\ny,b\n")
    with pytest.raises(DermtailError, match="--keep-seen"):
        dermtail.evaluate(predictions, truth)
    assert dermtail.evaluate(predictions, truth, split=write("image,split\nx,val\ny,val\n", "s.csv"), part="val").n == 2
    assert "optimistically biased" in caplog.text
