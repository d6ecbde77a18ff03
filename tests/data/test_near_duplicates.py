import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

import dermtail
from dermtail.data.duplicates import search, votes
from dermtail.data.duplicates.search import near_duplicates
from dermtail.data.nearest import Nearest
from dermtail.data.scan import scan_images
from dermtail.progress import silent

TWINS = {"rotated": "00", "mirrored": "01", "quarter-turned": "02"}


@pytest.fixture(scope="module")
def images(texture):
    return {f"{at:02}": texture(at) for at in range(27)} | {
        "rotated": ImageEnhance.Brightness(texture(0).rotate(70).crop((30, 25, 180, 175))).enhance(0.8),
        "mirrored": ImageOps.mirror(texture(1)).rotate(20),
        "quarter-turned": texture(2).rotate(90),
    }


@pytest.fixture
def table(images):
    return pd.DataFrame({"image": list(images), "label": ["mel", "nv", "nv"] * 10})


def found(images):
    return sorted(map(tuple, near_duplicates(images, scan_images(images, silent)[0], silent).tolist()))


def parts_of(split):
    return dict(split.table())


def test_a_fingerprint_knows_all_eight_positions(texture, monkeypatch):
    monkeypatch.setattr("dermtail.data.images.fingerprints._PIECE", 4)
    images = [texture(1), texture(0), *(texture(0).transpose(way) for way in Image.Transpose)]
    assert set(scan_images(images, silent)[0].copies().ravel()) == set(range(1, 9))


def test_twins_are_found_and_nothing_else(images):
    assert found(list(images.values())) == [(0, 27), (1, 28), (2, 29)]


@pytest.mark.parametrize(
    "mark",
    [
        lambda draw: draw.text((5, 175), "(c) Skin Clinic 2021", "white", font_size=18),
        lambda draw: draw.text((25, 70), "Our own\nwatermark", "white", font_size=28),
        lambda draw: draw.ellipse((-45, -45, 245, 245), outline="black", width=50),
    ],
)
def test_a_mark_on_every_image_ties_none_and_hides_no_twin(texture, mark):
    images = [*map(texture, range(12)), texture(0).rotate(30, Image.Resampling.BICUBIC)]
    for image in images:
        mark(ImageDraw.Draw(image))
    assert found(images) == [(0, 12)]


def test_blank_tiny_and_narrow_images_are_no_fault(texture):
    sizes = [(1, 1), (2, 300), (300, 5)]
    assert found([Image.new("RGB", (50, 50), "black"), Image.new("RGB", (50, 50), "white")]) == []
    assert found([texture(at).resize(size) for at, size in enumerate(sizes)]) == []


def test_every_split_keeps_twins_together(images, table):
    for seed in range(8):
        parts = parts_of(dermtail.split(images, table, seed=seed, shares=(0.4, 0.3, 0.3)))
        assert [parts[twin] for twin in TWINS] == [parts[first] for first in TWINS.values()]


def test_a_user_can_overrule_a_pair_or_the_search(images, table):
    verdict = pd.DataFrame({"image_a": ["rotated"], "image_b": ["00"], "confirmed": ["no"]})
    groups = [
        len(set(dermtail.split(images, table, duplicates=each).labels.groups)) for each in (None, verdict, "none")
    ]
    assert groups == [27, 28, 29]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_users_split_keeps_its_test_set_and_loses_the_twins_of_it(images, table, lesions, as_file, caplog):
    given = table.assign(split=["train"] * 15 + ["val"] * 6 + ["test"] * 8 + ["train"])
    options = {"labels": table, "split": given} if as_file else {"labels": given}
    whole = dict(zip(given.image, given.split, strict=True))
    parts = parts_of(dermtail.plan(images, recipe=lesions / "tiny.toml", **options).split)
    assert parts == {image: part for image, part in whole.items() if image not in ("00", "01")}
    assert "2 images are left out" in caplog.text
    assert parts_of(dermtail.plan(images, recipe=lesions / "tiny.toml", allow_leak=True, **options).split) == whole
    assert parts_of(dermtail.split(images, given)) == whole


def test_a_stated_leak_is_refused_beside_a_found_one(images, table, lesions):
    given = table.assign(split=["train"] * 15 + ["val"] * 6 + ["test"] * 9)
    with pytest.raises(dermtail.DermtailError, match=r"own split. The split leaks. 1 picture has a copy"):
        dermtail.plan(images, given, recipe=lesions / "tiny.toml")


def patients(split):
    n = len(split)
    columns = {"image": [f"i{at:03}" for at in range(n)], "patient_id": [f"P{at // 2}" for at in range(n)]}
    return pd.DataFrame(columns | {"label": np.resize(["mel", "mel", "nv", "nv"], n), "split": split})


def test_a_tables_own_split_is_kept():
    table = patients(["test"] * 12 + ["train"] * 20 + ["val"] * 8)
    assert dermtail.split(labels=table).to_frame().split.tolist() == table.split.tolist()
    with pytest.raises(dermtail.DermtailError, match="1 patient lies in more than one set"):
        dermtail.split(labels=table.assign(split=["train", *table.split[1:]]))


def test_what_a_tables_own_split_lacks_is_drawn():
    made = dermtail.split(labels=patients(["test"] * 11 + [""] + ["train"] * 72 + [""] * 40))
    assert np.bincount(made.parts[:12]).tolist() == [0, 0, 12]
    assert np.bincount(made.parts[12:84]).tolist() == [64, 8]
    assert np.bincount(made.parts[84:]).tolist() == [32, 4, 4]
    assert made.leak() is None


def test_a_column_with_one_value_is_no_split():
    assert np.bincount(dermtail.split(labels=patients(["test"] * 40)).parts).tolist() == [32, 4, 4]


def test_the_search_of_a_large_set_finds_the_same_twins_and_leaves_no_keypoints(images, monkeypatch, tmp_path):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path))
    monkeypatch.setattr(search, "_MOST_KEPT", 10)
    monkeypatch.setattr(votes, "_PILE", 1000)
    monkeypatch.setattr(votes, "_MOST_EXACT", 0)
    assert found(list(images.values())) == [(0, 27), (1, 28), (2, 29)]
    assert set(dermtail.cache().sizes) == {"prints", "matches"}


@pytest.mark.parametrize("most_exact", [0, 1000])
def test_the_nearest_vectors_are_found_with_and_without_the_graph(most_exact):
    vectors = normalize(np.random.default_rng(0).normal(size=(600, 24))).astype(np.float16)
    expected = NearestNeighbors(n_neighbors=3).fit(vectors).kneighbors(vectors)[1]
    rows, again = (Nearest(vectors, most_exact, 64).search(vectors, 3)[0] for _ in range(2))
    assert (rows == again).all() and (rows[:, 0] == expected[:, 0]).all()
    assert (rows[:, 1:2] == expected[:, 1:]).any(axis=1).mean() > 0.97
    assert Nearest(vectors, most_exact, 64).search(vectors[5:6], 1)[0].tolist() == [[5]]
