import shutil

import pytest

import dermtail
from dermtail import DermtailError
from dermtail.data.labels.options import Reading
from dermtail.data.labels.reading import read_labels


@pytest.fixture
def read(real_data, tmp_path):
    def read(pattern, **options):
        files = sorted((real_data / "label-tables").glob(pattern))
        renamed = [shutil.copyfile(file, tmp_path / f"{at}.csv") for at, file in enumerate(files)]
        labels = read_labels(renamed, Reading(**options), "auto")
        return labels, dict(zip(labels.classes, labels.counts(), strict=True))

    return read


def test_isic_2017(read):
    assert read("isic2017/*")[1] == {"melanoma": 374, "seborrheic_keratosis": 254, "nevus": 1372}


def test_isic_2019(read, notes):
    labels, counts = read("isic2019/*")
    assert (len(labels), len(counts)) == (25_331, 8)
    assert sum(image.endswith("_downsampled") for image in labels.ids) == 2074
    assert notes.warnings == ["2,084 images have no lesion id. Each counts as a lesion of its own."]


@pytest.mark.parametrize("pattern", ["isic2020/*Truth.csv", "isic2020/*v2.csv"])
def test_isic_2020(read, notes, pattern):
    labels, counts = read(pattern)
    assert (counts, labels.unit, len(set(labels.groups))) == ({"benign": 32_542, "malignant": 584}, "patient", 2056)
    assert "the column 'benign_malignant'" in notes.remarks[0]


def test_pad_ufes_20(read):
    labels, counts = read("pad-ufes-20/*")
    assert (len(labels), len(counts), labels.unit, len(set(labels.groups))) == (2298, 6, "patient", 1373)


def test_milk10k(read):
    labels, counts = read("milk10k/*")
    assert (len(labels), len(counts), labels.unit, len(set(labels.groups))) == (10_480, 11, "lesion", 5240)
    assert set(labels.traits["skin tone"]) == set("012345")


def test_an_archive_export_asks_for_its_level(read, notes):
    with pytest.raises(DermtailError, match=r"diagnosis_1, diagnosis_2, diagnosis_3, diagnosis_4.*--label-column"):
        read("isic-archive/*")
    read("isic-archive/*", label_column="diagnosis_3")
    assert any(text.startswith("158 images have no label") for text in notes.warnings)


@pytest.mark.parametrize("name", ["milk10k", "pad-ufes-20"])
def test_a_published_table_splits_with_no_leak(real_data, name):
    made = dermtail.split(labels=sorted((real_data / "label-tables" / name).iterdir()))
    assert made.leak() is None
    assert made.counts("test").all()
