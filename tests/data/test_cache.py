from unittest import mock

import numpy as np
import pytest
from PIL import Image

import dermtail
from dermtail import DermtailError
from dermtail.data import cache
from dermtail.data.images.files import content_hash
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.progress import silent


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SHARD_ROWS", 2)
    for shade in range(5):
        Image.new("L", (20, 20), shade).save(tmp_path / f"{shade}.png")
    return sorted(tmp_path.glob("*.png"))


def shades(files, size=16, progress=silent):
    rows = cache.cached_pixels(files, [content_hash(file) for file in files], Preprocessing(size, "none"), progress)
    return rows.take(np.arange(len(files)))[:, 0, 0, 0].tolist()


def test_only_new_content_or_new_settings_are_decoded(files):
    assert shades(files) == [0, 1, 2, 3, 4]
    Image.new("L", (20, 20), 99).save(files[1])
    steps = []
    assert shades(files[::-1], progress=steps.append) == [4, 3, 2, 99, 0]
    assert steps[-1].total == 1
    shades(files, size=18, progress=steps.append)
    assert steps[-1].total == 5
    assert cache.cache_root().stat().st_mode & 0o077 == 0


def test_damaged_shards_are_made_again(files):
    shades(files)
    first, second, _ = cache.cache_root().rglob("*.npy")
    first.unlink()
    second.write_bytes(second.read_bytes()[:200])
    assert shades(files) == [0, 1, 2, 3, 4]


def test_every_unreadable_file_is_named_in_one_pass(files):
    files[0].write_text("not an image")
    files[4].write_bytes(files[4].read_bytes()[:45])
    with pytest.raises(DermtailError, match=r"2 of the images.*0\.png.*4\.png"):
        shades(files)


@pytest.mark.parametrize("dtype", [np.float32, [("a", np.int8, 3), ("b", np.float16)]])
def test_rows_come_back_in_any_order_across_shards(files, dtype):
    values = np.zeros((50, 2), dtype)
    values.view(np.uint8)[:] = np.arange(values.nbytes).reshape(50, -1) % 101
    store, keys = cache.Store("test", {}), [f"key{at}" for at in range(50)]
    for piece in (slice(20), slice(20, 21), slice(21, 50)):
        store.add(keys[piece], np.asfortranarray(values[piece]))
    for rows in (np.arange(50), np.array([7]), np.array([19, 20, 21, 21, 3, 4, 5, 49, 0])):
        assert store.rows(keys).take(rows).tobytes() == values[rows].tobytes()


def test_a_process_checksums_a_shard_once(files, monkeypatch):
    shades(files)
    monkeypatch.setattr(cache, "checksum", counting := mock.Mock(side_effect=cache.checksum))
    shades(files), shades(files)
    assert counting.call_count == 3


def test_a_frozen_run_caches_no_pixels(train_tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("DERMTAIL_CACHE", str(tmp_path / "cache"))
    train_tiny(tmp_path / "model", {"frozen": True, "epochs": 1, "views": 1}, duplicates="none")
    assert set(dermtail.cache().sizes) == {"features", "prints", "statistics"}
