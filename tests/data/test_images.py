import numpy as np
import pytest
from PIL import Image

from dermtail import DermtailError
from dermtail.data.dataset import load_dataset
from dermtail.data.images import load_image
from dermtail.data.label_tables import Columns
from dermtail.data.preprocessing import Preprocessing, gray_world


def save(path, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(path, "PNG")


def test_the_orientation_tag_is_applied(tmp_path):
    upright = np.random.default_rng(0).integers(0, 255, (6, 4, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png"), upright)


@pytest.mark.parametrize(
    ("mode", "value", "expected"),
    [("L", 9, (9, 9, 9)), ("RGBA", (9, 9, 9, 0), (255, 255, 255)), ("I;16", 32896, (128, 128, 128))],
)
def test_every_mode_becomes_rgb(tmp_path, mode, value, expected):
    Image.new(mode, (4, 4), value).save(tmp_path / "a.png")
    assert load_image(tmp_path / "a.png").getpixel((0, 0)) == expected


def test_the_centre_square_is_kept():
    pixels = np.zeros((30, 50, 3), np.uint8)
    pixels[:, 10:40] = (200, 100, 50)
    result = Preprocessing(16, "none")(Image.fromarray(pixels))
    assert result.shape == (16, 16, 3)
    assert (result == (200, 100, 50)).all()


def test_gray_world_by_hand():
    # The mean colour (120, 60, 40) has length 140, and 140 / √3 = 80.8.
    pixels = np.array([[[180, 90, 60], [60, 30, 20]]], np.uint8)
    assert gray_world(pixels).tolist() == [[[121] * 3, [40] * 3]]
    assert not gray_world(np.zeros((2, 2, 3), np.uint8)).any()


def test_folders_by_class_skip_litter_and_tell_namesakes_apart(tmp_path, notes):
    for name in ["mel/1.JPG", "nv/1.png", "nv/deep/2.jpeg", "nv/._2.jpg", "__MACOSX/nv/3.jpg", "nv/Thumbs.db"]:
        save(tmp_path / name)
    dataset = load_dataset(tmp_path, (), Columns(), "auto", notes)
    assert dataset.labels.ids == ("2", "mel/1", "nv/1")
    assert (dataset.labels.classes, dataset.labels.targets.tolist()) == (("mel", "nv"), [1, 0, 1])
    assert [path.name for path in dataset.paths] == ["2.jpeg", "1.JPG", "1.png"]
    assert "3 hidden or non-image" in notes.remarks[0]


def test_ids_find_their_files(tmp_path, write, notes):
    for name in ["part1/007.JPG", "part2/7.png", "v1.2.jpg"]:
        save(tmp_path / "images" / name)
    table = write("image,label\n007,a\nimages\\part2\\7.png,b\nv1.2,b\n")
    dataset = load_dataset(tmp_path / "images", [table], Columns(), "auto", notes)
    assert [path.name for path in dataset.paths] == ["007.JPG", "7.png", "v1.2.jpg"]


def test_an_id_with_two_files_is_refused(tmp_path, write, notes):
    for name in ["a.jpg", "masks/a.png", "other/b.jpg", "masks/b.png"]:
        save(tmp_path / name)
    with pytest.raises(DermtailError, match=r"'b' could mean masks/b\.png, other/b\.jpg"):
        load_dataset(tmp_path, [write("image,label\na,x\nb,y\n")], Columns(), "auto", notes)
