"""The samples of each source, and the plain and augmented views of their images."""

import math
import os
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.model_selection import StratifiedGroupKFold
from torch.nn import functional
from torchvision.transforms.v2 import functional as transforms

CLASSES = ("akiec", "bcc", "bkl", "df", "mel", "nv", "vasc")
SIDE = 224


@cache
def samples():
    """A table of ``file`` and ``label`` for each sample, ordered by class. HAM10000's test set is in none."""
    data = Path(os.environ["DERMTAIL_DATA"])
    ham = pd.read_csv(data / "ham10000/HAM10000_metadata.csv").rename(columns={"image_id": "image", "dx": "label"})
    ham = ham.merge(pd.read_csv(data / "ham10000/split.csv")).query("split != 'test'")
    train, val = next(StratifiedGroupKFold(4, shuffle=True, random_state=0).split(ham, ham.label, ham.lesion_id))
    truth = pd.read_csv(data / "milk10k/MILK10k_Training_GroundTruth.csv", index_col="lesion_id").idxmax(axis=1)
    milk = pd.read_csv(data / "milk10k/MILK10k_Training_Metadata.csv").query("image_type == 'dermoscopic'")
    milk = milk.assign(image=milk.isic_id, label=milk.lesion_id.map(truth).str.lower())

    def sample(table, folder, most):
        table = table[table.label.isin(CLASSES)].sample(frac=1, random_state=0).groupby("label").head(most)
        table = table.assign(file=[data / folder / f"images/{image}.jpg" for image in table.image])
        return table.sort_values("label", kind="stable")[["file", "label"]].reset_index(drop=True)

    return {
        "ham": sample(ham.iloc[train], "ham10000", 400),
        "ham-val": sample(ham.iloc[val], "ham10000", 150),
        "milk": sample(milk, "milk10k", 200),
        "older": sample(pd.read_csv(data / "isic-older/labels.csv"), "isic-older", 400),
    }


def read(file, mode="RGB"):
    """``[channel, SIDE, SIDE]`` from 0 to 1: the centre square."""
    image = Image.open(file).convert(mode)
    image = transforms.center_crop(image, min(image.size)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    return transforms.pil_to_tensor(image) / 255


def read_mask(file):
    return read(file.parents[1] / f"masks/{file.stem}_segmentation.png", "L")


def generator(file, view):
    return np.random.default_rng([zlib.crc32(file.stem.encode()), view])


def warp(image, random):
    """Any rotation and flip, and a shifted crop of 0.65 to 1.15 of the side. The image is mirrored at its edges."""
    angle, side, flip = random.uniform(0, 2 * math.pi), random.uniform(0.65, 1.15), random.choice([-1, 1])
    x, y = random.uniform(-0.1, 0.1, 2)
    cos, sin = side * math.cos(angle), side * math.sin(angle)
    return resample(image, [[flip * cos, -sin, x], [flip * sin, cos, y]])


def resample(image, matrix):
    grid = functional.affine_grid(torch.tensor([matrix]).float(), [1, *image.shape], align_corners=False)
    return functional.grid_sample(image[None], grid, "bicubic", "reflection", align_corners=False)[0].clamp(0, 1)


def frame(random):
    """1 where the image shows. A quarter of the views get a black vignette or, less often, two black bars."""
    draw, radius, bar, axis = random.random(), random.uniform(0.9, 1.3), random.uniform(0.75, 0.95), random.integers(2)
    places = torch.stack(torch.meshgrid(2 * [torch.linspace(-1, 1, SIDE)], indexing="ij"))
    if draw < 0.17:
        return ((radius - places.square().sum(0).sqrt()) / random.uniform(0.02, 0.2)).clamp(0, 1)
    return (places[axis].abs() < (bar if draw < 0.25 else 2)).float()


def recolour(image, random):
    """Sharpness, contrast, saturation, brightness and gamma, then each channel's gain and gamma."""

    def factor(low, high, count=1):
        return torch.tensor(np.exp(random.uniform(math.log(low), math.log(high), (count, 1, 1)))).float()

    image = image + random.uniform(-1, 1.8) * (image - transforms.gaussian_blur(image, 9, random.uniform(0.8, 2)))
    image = torch.lerp(image.mean((1, 2), keepdim=True), image, factor(0.74, 1.9))
    image = torch.lerp(transforms.rgb_to_grayscale(image), image, factor(0.64, 1.65))
    image = image * factor(0.78, 1.16) * factor(0.94, 1.06, 3)
    return image.clamp(1e-4, 1) ** (factor(0.74, 1.35) * factor(0.94, 1.06, 3))


def augment(image, random, is_mask=False):
    """A mask that is given the same generator follows its image."""
    image, shown = warp(image, random), frame(random)
    return shown * (image if is_mask else recolour(image, random))


def correct(image, colour):
    """Colour constancy. ``frameless`` is gray-world that leaves the nearly black pixels out of the light's colour."""
    if colour == "none":
        return image
    weights = {"gray-world": 1, "frameless": image.amax(0) > 0.15}[colour]
    light = (image * weights).mean((1, 2), keepdim=True).clamp(min=1e-6)
    return (image * light.norm() / (math.sqrt(3) * light)).clamp(max=1)


def view_of(image, file, view):
    """View 0 is plain, view -1 is its quarter turn, and views from 1 on are augmented."""
    return augment(image, generator(file, view), len(image) == 1) if view > 0 else image.rot90(-view, (1, 2))
