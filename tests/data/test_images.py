import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFilter

from dermtail import DermtailError
from dermtail.data.dataset import load_dataset
from dermtail.data.images.decoding import UnreadableError, load_image
from dermtail.data.images.preprocessing import Preprocessing, gray_world
from dermtail.data.labels.options import Reading
from dermtail.progress import silent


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


def test_shades_of_gray_takes_the_light_from_the_bright_pixels():
    # The dark blue pixel hardly counts in a sixth-power mean, so the bright one becomes gray: 140 / √3 = 80.8.
    image = Image.fromarray(np.array([[[120, 60, 40], [0, 0, 15]]] * 2, np.uint8))
    assert Preprocessing(2, "shades-of-gray")(image)[0].tolist() == [[81, 81, 81], [0, 0, 30]]


def test_folders_by_class_skip_litter_and_tell_namesakes_apart(tmp_path, notes):
    for name in ["mel/1.JPG", "nv/1.png", "nv/deep/2.jpeg", "nv/._2.jpg", "__MACOSX/nv/3.jpg", "nv/Thumbs.db"]:
        save(tmp_path / name)
    dataset = load_dataset(tmp_path, (), Reading(), "auto", False, silent)
    assert dataset.labels.ids == ("2", "mel/1", "nv/1")
    assert (dataset.labels.classes, dataset.labels.targets.tolist()) == (("mel", "nv"), [1, 0, 1])
    assert [path.name for path in dataset.images] == ["2.jpeg", "1.JPG", "1.png"]
    assert "3 hidden or non-image" in notes.remarks[0]


def test_ids_find_their_files(tmp_path, write):
    for name in ["part1/007.JPG", "part2/7.png", "v1.2.jpg"]:
        save(tmp_path / "images" / name)
    table = write("image,label\n007,a\nimages\\part2\\7.png,b\nv1.2,b\n")
    dataset = load_dataset(tmp_path / "images", [table], Reading(), "auto", False, silent)
    assert [path.name for path in dataset.images] == ["007.JPG", "7.png", "v1.2.jpg"]


def test_an_id_with_two_files_is_refused(tmp_path, write):
    for name in ["a.jpg", "masks/a.png", "other/b.jpg", "masks/b.png"]:
        save(tmp_path / name, "blue" if "masks" in name else "red")
    with pytest.raises(DermtailError, match=r"'b' could mean masks/b\.png, other/b\.jpg"):
        load_dataset(tmp_path, [write("image,label\na,x\nb,y\n")], Reading(), "auto", False, silent)


@pytest.fixture
def photo():
    noise = np.random.default_rng(0).integers(0, 255, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((128, 96), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(3))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpeg", "CMYK"),
        ("a.Png", "P"),
        ("a.png", "RGBA"),
        ("a.TIFF", "CMYK"),
        ("a.bmp", "RGB"),
        ("a.webp", "RGB"),
        ("a.HEIC", "RGB"),
        ("a.avif", "RGB"),
    ],
)
def test_every_format_gives_nearly_the_same_colours(tmp_path, photo, name, mode):
    (photo.quantize() if mode == "P" else photo.convert(mode)).save(tmp_path / name)
    loaded = load_image(tmp_path / name)
    assert loaded.mode == "RGB"
    assert abs(np.asarray(loaded, float) - np.asarray(photo)).mean() < (8 if mode == "P" else 5)


@pytest.mark.parametrize("name", ["a.jpg", "a.heic", "a.tif", "a.webp"])
def test_a_turned_photograph_matches_its_upright_twin(tmp_path, photo, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif.tobytes())
    assert abs(np.asarray(load_image(tmp_path / name), float) - np.asarray(photo)).mean() < 5


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_16_bit_ramp_stays_a_ramp(tmp_path, name):
    Image.fromarray(np.linspace(0, 65535, 256).astype(np.uint16)[None]).save(tmp_path / name)
    assert np.asarray(load_image(tmp_path / name))[0, :, 1].tolist() == list(range(256))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "a.webp", "a.bmp", "a.tif"])
@pytest.mark.parametrize("side", [None, 16])
def test_a_file_cut_in_half_is_refused_and_left_alone(tmp_path, photo, name, side):
    photo.save(file := tmp_path / name)
    file.write_bytes(half := file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UnreadableError, match=name):
        load_image(file, side)
    assert file.read_bytes() == half


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("width", [10_001, 40_000])
def test_more_than_100_megapixels_are_refused_from_the_header_alone(write, width):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", width, 10_000, 8, 0, 0, 0, 0))
    with pytest.raises(UnreadableError, match="limit of 100 megapixels"):
        load_image(write(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"), "a.png"))


def test_padding_keeps_a_mark_that_the_crop_cuts_off():
    image = Image.new("RGB", (600, 450), (100, 100, 100))
    image.paste((250, 250, 250), (0, 200, 40, 250))
    cropped, padded = (Preprocessing(64, "gray-world", framing)(image) for framing in ("crop", "pad"))
    assert (cropped == 100).all()
    assert padded[[7, 8, 32, 55, 56], 1, 0].tolist() == [0, 100, 250, 100, 0]


def test_ids_match_in_any_case_and_with_a_doubled_extension(tmp_path, write):
    for name in ["IMG_1.jpg.JPG", "b.png", "B.jpg"]:
        save(tmp_path / "images" / name)
    table = write("image,label\nimg_1,x\nb,y\nB,y\n")
    dataset = load_dataset(tmp_path / "images", [table], Reading(), "auto", False, silent)
    assert [path.name for path in dataset.images] == ["B.jpg", "b.png", "IMG_1.jpg.JPG"]
