"""Whether heat maps find synthetic lesions, which lie anywhere in their images.

python benchmarks/heat_maps.py OUT_FOLDER [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import dermtail
from dermtail.data.cases.inputs import CaseImage, GatheredCase
from dermtail.data.synthetic import write_synthetic
from dermtail.model.inference import heat_maps
from dermtail.model.manifest import read_manifest

TUNED = {"size": 112, "epochs": 4, "views": 1, "batch_size": 32}
MODELS = {
    "frozen-dinov2": ("quick", {"size": 112, "folds": 1, "batch_size": 32}),
    "frozen-resnet18": ("quick", {"size": 112, "folds": 1, "batch_size": 32, "backbone": "resnet18.a1_in1k"}),
    "tuned-resnet18": ("standard", TUNED | {"backbone": "resnet18.a1_in1k", "backbone_rate": 1}),
    "tuned-dinov2": ("standard", TUNED),
}


def line(out, data, name, places):
    recipe, settings = MODELS[name]
    if not (model := out / name).exists():
        settings = settings | {"split_shares": [0.6, 0.15, 0.25], "malignant": ["synthetic-ragged"]}
        dermtail.train(data / "images", data / "labels.csv", recipe=recipe, settings=settings, out=model)
    manifest, table = read_manifest(model), pd.read_csv(model / "test.csv", index_col="image")
    cases = {
        image: GatheredCase(image, [CaseImage(image, "image", data / f"images/{image}.jpg")]) for image in table.index
    }
    rows = []
    for image, heat in heat_maps(model, manifest, cases.get, dict(table.decision.map(manifest.classes.index))).items():
        place, (y, x) = places[image], (np.indices(heat.evidence.shape) + 0.5) / len(heat.evidence)
        near = np.hypot(x - place.x, y - place.y) < 1.5 * place.radius
        total = heat.evidence.sum()  # A blank map counts as a miss.
        hit, share = (near.flat[heat.evidence.argmax()], heat.evidence[near].sum() / total) if total else (0, 0)
        rows.append((hit, share, near.mean(), not total))
    return f"| {name} | {len(rows)} | " + " | ".join(f"{each:.2f}" for each in np.mean(rows, axis=0)) + " |"


if __name__ == "__main__":
    folder, data = Path(sys.argv[1]), tempfile.TemporaryDirectory()
    known = write_synthetic(Path(data.name), lesions=400, size=112, field=2)
    print("| Model | Images | Peak on the lesion | Heat on the lesion | Its area | Blank maps |")
    for chosen in sys.argv[2:] or MODELS:
        print(line(folder, Path(data.name), chosen, known), flush=True)
