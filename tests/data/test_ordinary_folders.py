import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import dermtail
from dermtail import DermtailError
from dermtail.data.class_folders import from_class_folders


@pytest.fixture
def folder(tmp_path):
    def folder(*names):
        for seed, name in enumerate(names):
            (file := tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.default_rng(seed).integers(256, size=(24, 24, 3), dtype=np.uint8)).save(file)
        return tmp_path / "images"

    return folder


SIX = [f"{name}/{name[0]}{at}.jpg" for name in ("mel", "nv") for at in range(3)]
TABLE = "image,label\n" + "".join(f"{name[0]}{at},{name}\n" for name in ("mel", "nv") for at in range(3))


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (("train_dir", "val_dir"), "parts of a split"),
        (("ISIC2018_Training_Input", "ISIC2018_Test_Input"), "parts of a split"),
        (("validSet", "testset"), "parts of a split"),
        (("fold1", "fold2"), "parts of a split"),
        (("HAM10000_images_part_1", "HAM10000_images_part_2"), "pieces of an archive"),
    ],
)
def test_folders_that_are_no_classes(folder, names, kind):
    with pytest.raises(DermtailError, match=kind):
        dermtail.split(folder(*(f"{name}/{file}" for name in names for file in SIX)))


def test_numbered_classes_stay_classes_and_like_insides_get_a_warning(folder, caplog):
    files = [f"grade{at}/{site}/{at}{site}{n}.jpg" for at in (1, 2) for site in ("arm", "leg") for n in range(3)]
    assert dermtail.split(folder(*files)).labels.classes == ("grade1", "grade2")
    assert "each holds the folders arm, leg" in caplog.text


def test_clinics_that_each_hold_the_diagnoses_are_no_classes(folder):
    images = folder(*(f"{clinic}/{file}" for clinic in ("north", "south") for file in SIX))
    with pytest.raises(DermtailError, match="each hold the diagnoses mel, nv"):
        dermtail.split(images)
    assert dermtail.split(images / "north").labels.classes == ("mel", "nv")


def test_a_table_beside_the_folders_must_agree_with_them(folder, write):
    images = folder(*SIX)
    write(TABLE.replace("mel", "melanoma"), "images/labels.csv")
    assert dermtail.split(images).labels.classes == ("mel", "nv")
    (images / "mel").rename(images / "monday")
    (images / "nv/n0.jpg").rename(images / "monday/n0.jpg")
    with pytest.raises(DermtailError, match=r"Add --labels .*labels\.csv"):
        dermtail.split(images)


@pytest.mark.parametrize("name", ["{}_segmentation.png", "{}-lesion.jpg", "{}.png", "masks/{}.jpg", "mask_of_{}.bmp"])
def test_masks_are_no_samples(folder, write, caplog, name):
    images = folder(*SIX, "mel/m0_second.jpg")
    for photograph in SIX:
        mask, file = Image.new("L", (300, 300)), images / photograph
        ImageDraw.Draw(mask).ellipse((40, 60, 220, 250), 255)
        (place := file.parent / name.format(file.stem)).parent.mkdir(exist_ok=True)
        mask.save(place)
    assert len(dermtail.split(images).labels) == 7
    assert len(dermtail.split(images, write(TABLE)).labels) == 6
    assert "6 images are taken for segmentation masks" in caplog.text


def test_namesakes_with_equal_bytes_are_one_image(folder, write):
    images = folder(*SIX)
    shutil.copytree(images / "mel", images / "MEL again")
    write(b"its other form", "images/dicom/n0.dcm")
    assert len(dermtail.split(images, write(TABLE)).labels) == 6
    assert dermtail.audit(images, write(TABLE), backbone="none").unlabelled == []
    shutil.copy(images / "nv/n1.jpg", images / "MEL again/m1.jpg")
    with pytest.raises(DermtailError, match="'m1' could mean"):
        dermtail.split(images, write(TABLE))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{}00{}.jpg", "'m0' is not 'm000.jpg'.*Leading zeros"),
        ("IMG_{}{} (copy).jpg", "compare 'm0' with 'IMG_m0 .copy..jpg'"),
    ],
)
def test_an_unmatched_id_is_shown_beside_an_unmatched_file(folder, write, pattern, message):
    with pytest.raises(DermtailError, match=message):
        dermtail.split(folder(*(pattern.format(letter, at) for letter in "mn" for at in range(3))), write(TABLE))


@pytest.mark.parametrize("name", ["{}_jpg.rf.{}f.jpg", "patient {}/{}.jpg", "visit-{}/{}.jpg"])
def test_groups_that_files_and_folders_show(tmp_path, name):
    files = [tmp_path / ("mel", "nv")[at // 6] / name.format(10 + at // 2, at) for at in range(12)]
    labels = from_class_folders(files, tmp_path)
    groups = dict(zip(labels.ids, labels.groups.tolist(), strict=True))
    assert pd.factorize(pd.Series([groups[file.stem] for file in files]))[0].tolist() == [at // 2 for at in range(12)]


def test_a_split_inside_each_class_folder_is_kept(tmp_path):
    files = [tmp_path / name for name in ("mel/train/b.jpg", "mel/test/a.jpg", "nv/train/d.jpg", "nv/val/c.jpg")]
    assert from_class_folders(files, tmp_path).parts.tolist() == [2, 0, 1, 0]
