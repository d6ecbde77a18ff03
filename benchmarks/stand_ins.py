"""Tiny synthetic data for quick mode, in the folders and tables of the real data sets."""

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
_POOL_CLASSES = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC")


def write_stand_ins(folder):
    if not folder.exists():
        rng = np.random.default_rng(0)
        _write_ham(folder / "ham10000", rng)
        _write_milk(folder / "milk10k", rng)
        _write_older(folder / "isic-older")
        _write_pool(folder / "csaf-pool", rng)
        _write_images(folder / "isic2018-test", [f"synthetic_new_{at}" for at in range(4)], range(4), rng)
    return folder


def _write_images(folder, ids, shades, rng):
    (folder / "images").mkdir(parents=True)
    for image, shade in zip(ids, shades, strict=True):
        blotches = rng.integers(60, 160, (6, 6, 3)) + np.array([12, 0, -6]) * shade
        Image.fromarray(blotches.astype(np.uint8)).resize((24, 24)).save(folder / f"images/{image}.jpg")


def _patients(lesions):
    return {
        "lesion_id": [f"synthetic_lesion_{at}" for at in lesions],
        "age": 30 + 5 * (lesions % 9),
        "sex": np.array(["female", "male"])[lesions % 2],
        "site": np.array(["trunk", "face", "hand"])[lesions % 3],
    }


def _write_ham(folder, rng):
    """Each class has ten lesions, of which four are photographed twice."""
    lesions = np.r_[np.arange(70), np.arange(28)]
    ids = pd.Index([f"synthetic_{at}" for at in range(len(lesions))], name="image_id")
    _write_images(folder, ids, lesions % 7, rng)
    table = pd.DataFrame(_patients(lesions) | {"dx": np.array(CLASSES)[lesions % 7]}, ids)
    table.to_csv(folder / "HAM10000_metadata.csv")
    (folder / "masks").mkdir()
    for image in ids:
        Image.fromarray(np.pad(np.full((12, 12), 255, np.uint8), 6)).save(folder / f"masks/{image}_segmentation.png")
    parts = np.array(["train"] * 6 + ["val", "val", "test", "test"])[lesions // 7]
    pd.DataFrame({"image": ids, "split": parts}).to_csv(folder / "split.csv", index=False)


def _write_milk(folder, rng):
    lesions = np.repeat(np.arange(70, 112), 2)
    ids = pd.Index([f"synthetic_milk_{at}" for at in range(len(lesions))], name="isic_id")
    _write_images(folder, ids, lesions % 7, rng)
    table = pd.DataFrame(_patients(lesions) | {"image_type": ["clinical: close-up", "dermoscopic"] * 42}, ids)
    table["MONET_pigmented"] = lesions / 112
    table.rename(columns={"age": "age_approx"}).to_csv(folder / "MILK10k_Training_Metadata.csv")
    truth = pd.DataFrame(np.eye(7)[lesions[::2] % 7], table.lesion_id[::2], [name.upper() for name in CLASSES])
    truth.to_csv(folder / "MILK10k_Training_GroundTruth.csv")


def _write_older(folder):
    ids = [f"synthetic_older_{at}" for at in range(12)]
    _write_images(folder, ids, [4, 5] * 6, np.random.default_rng(1))
    pd.DataFrame({"image": ids, "label": ["mel", "nv"] * 6}).to_csv(folder / "labels.csv", index=False)


def _write_pool(folder, rng):
    for part in ("val", "test"):
        (folder / part).mkdir(parents=True)
        ids, truth = pd.Index([f"synthetic_{part}_{at}" for at in range(48)], name="image"), np.tile(np.eye(8), (6, 1))
        pd.DataFrame(truth, ids, _POOL_CLASSES).to_csv(folder / f"{part}_truth.csv")
        for member in range(3):
            scores = np.exp(2 * truth + rng.standard_normal(truth.shape))
            table = pd.DataFrame(scores / scores.sum(axis=1, keepdims=True), ids, _POOL_CLASSES)
            table.to_csv(folder / part / f"member-{member}.csv")
