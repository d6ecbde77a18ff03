"""Whether heat maps find synthetic lesions, which lie anywhere in their images."""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

import dermtail
from benchmarks.runner import records, row
from dermtail.data.synthetic import write_synthetic
from dermtail.explain.overlay import HeatMap

QUICK = {"models": ("frozen-resnet18",), "lesions": 24, "size": 32}
TUNED = {"size": 112, "epochs": 4, "views": 1, "batch_size": 32}
MODELS = {
    "frozen-dinov2": ("quick", {"size": 112, "folds": 1, "batch_size": 32}),
    "frozen-resnet18": ("quick", {"size": 112, "folds": 1, "batch_size": 32, "backbone": "resnet18.a1_in1k"}),
    "tuned-resnet18": ("standard", TUNED | {"backbone": "resnet18.a1_in1k", "backbone_rate": 1}),
    "tuned-dinov2": ("standard", TUNED),
}


def evidence_alone(heat, _=""):
    return Image.fromarray(np.rint(65535 * np.nan_to_num(heat.evidence)).astype(np.uint16))


def line(run, data, name, places):
    recipe, settings = MODELS[name]
    settings = settings | {"split_shares": [0.6, 0.15, 0.25], "malignant": ["synthetic-ragged"]}
    model = run.train(run.out / name, recipe, settings, images=data / "images", labels=data / "labels.csv")
    tested, rows = pd.read_csv(records(model) / "test.csv").image, []
    with mock.patch.object(HeatMap, "drawn", evidence_alone):
        dermtail.predict(model, [data / f"images/{image}.jpg" for image in tested], explain=data / name)
    for image in tested:
        evidence = np.asarray(Image.open(data / name / f"{image}.png"), float)
        place, (y, x) = places[image], (np.indices(evidence.shape) + 0.5) / len(evidence)
        near = np.hypot(x - place.x, y - place.y) < 1.5 * place.radius
        total = evidence.sum()  # A blank map counts as a miss.
        hit, share = (near.flat[evidence.argmax()], evidence[near].sum() / total) if total else (0, 0)
        rows.append((hit, share, near.mean(), not total))
    return name, len(rows), *(f"{each:.2f}" for each in np.mean(rows, axis=0))


def main(run, models=tuple(MODELS), lesions=400, size=112):
    with tempfile.TemporaryDirectory() as data:
        places = write_synthetic(Path(data), lesions, size=size, field=2)
        row("Model", "Images", "Peak on the lesion", "Heat on the lesion", "Its area", "Blank maps")
        for name in models:
            row(*line(run, Path(data), name, places))
