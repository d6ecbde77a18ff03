import numpy as np
import pytest
from PIL import Image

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
