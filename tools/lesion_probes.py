"""Fits the lesion probes that the package holds, to the masks of HAM10000's training set.

    python tools/lesion_probes.py HAM10000 [BACKBONE ...]

The folder has images/, masks/, HAM10000_metadata.csv and split.csv. Each probe's Dice on the validation set is printed.
"""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from dermtail.data.images.preprocessing import Preprocessing
from dermtail.networks.augmentation import black_frames, corrected
from dermtail.networks.loading.factory import PROBES, create_backbone
from dermtail.networks.spec import BackboneRequest

PROBED = {  # The blocks that each probe reads, and the sizes that it is fitted at.
    "facebook/dinov2-small": ((6, 9, 12), (140, 224)),
    "google/siglip-base-patch16-224": ((3, 6, 9), (224,)),
}
CREDIT = "fitted to HAM10000's masks (Tschandl and others, Nature Medicine, 2020), under the licence CC BY-NC 4.0"


@torch.no_grad()
def patches(folder, ids, name, size, framed):
    """``[image, patch, channel]`` tokens, and whether each patch is lesion."""
    backbone, square, tokens, truth = (
        create_backbone(BackboneRequest(name, "pretrained", size, "gray-world", PROBED[name][0])),
        Preprocessing(size, "none"),
        [],
        [],
    )
    for image in ids:
        files = folder / f"images/{image}.jpg", folder / f"masks/{image}_segmentation.png"
        shown = black_frames(size, torch.rand(4, 1)).movedim(1, 3) if framed else torch.ones(1, 1, 1, 1)
        pixels, mask = (shown * torch.tensor(square(Image.open(file).convert("RGB"))) for file in files)
        states, _ = backbone.states(backbone.normalised(corrected(pixels, "gray-world").movedim(3, 1)))
        side = math.isqrt(states[0].shape[1])
        tokens.append(torch.cat(states, dim=2)[0, -(side**2) :])
        truth.append(functional.adaptive_avg_pool2d(mask[..., 0], side).flatten() > 127)
    return torch.stack(tokens).numpy(), torch.stack(truth).numpy()


def fit(folder, name):
    table = pd.read_csv(folder / "HAM10000_metadata.csv").merge(
        pd.read_csv(folder / "split.csv"), left_on="image_id", right_on="image"
    )
    table, (layers, sizes) = table.sample(frac=1, random_state=0), PROBED[name]
    train, val = (
        table[table.split == part].groupby("dx").head(most).image for part, most in (("train", 46), ("val", 10))
    )
    torch.manual_seed(0)
    found = [patches(folder, train.iloc[at :: len(sizes)], name, size, framed=True) for at, size in enumerate(sizes)]
    tokens = np.concatenate([each.reshape(-1, each.shape[2]) for each, _ in found])
    mean, deviation = tokens.mean(0), tokens.std(0)
    model = LogisticRegression(C=0.003, tol=1e-3).fit(
        (tokens - mean) / deviation, np.concatenate([each.ravel() for _, each in found])
    )
    weights = model.coef_[0] / deviation
    bias = float(model.intercept_[0] - weights @ mean)
    for size in sizes:
        tokens, truth = patches(folder, val, name, size, framed=False)
        lesion = tokens @ weights + bias > 0
        dice = 2 * (lesion & truth).sum(1) / (lesion.sum(1) + truth.sum(1))
        print(f"{name} at {size} pixels: Dice {dice.mean():.3f} on {len(val)} images")
    rows = [[float(f"{weight:.4g}") for weight in row] for row in weights.reshape(len(layers), -1)]
    return {"layers": layers, "credit": CREDIT, "bias": round(bias, 4), "weights": rows}


if __name__ == "__main__":
    for name in sys.argv[2:] or PROBED:
        PROBES.write_text(json.dumps(json.loads(PROBES.read_text()) | {name: fit(Path(sys.argv[1]), name)}) + "\n")
