"""Write an archive of small models, and of what the installed dermtail makes of them, from synthetic lesions.

It is run once for a release, with that release installed: python tests/release/write_models.py models-COMMIT
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

import dermtail
from dermtail.data.synthetic import write_synthetic

RECIPE = """
backbone = "hub"
size = 32
views = 2
epochs = 4
batch_size = 16
learning_rate = 5e-3
precision = "float32"
split_shares = [0.6, 0.2, 0.2]
"""
SETTINGS = {
    "frozen": {"frozen": True, "folds": 2, "hidden": 8, "layers": [1, 2], "method": ["lf-lc", "ldam"]},
    "fine-tuned": {"backbone": "test_resnet", "weights": "random", "method": "lws", "refit_epochs": 1},
    "top-blocks": {"top_blocks": 1, "framing": "pad"},
}


def train(name, **options):
    return dermtail.train("images", "labels.csv", recipe="recipe.toml", settings=SETTINGS[name], **options)


def write_inputs():
    write_synthetic(Path(), lesions=70, size=32)
    write_synthetic(Path("new"), lesions=1, seed=1, size=40)
    Path("new/labels.csv").unlink()
    for file in Path("new/images").iterdir():
        file.rename(f"new/{file.name.replace('synthetic', 'synthetic_new')}")
    Path("new/images").rmdir()
    shutil.copy("images/synthetic_00001.jpg", "new/synthetic_copy.jpg")
    Image.effect_mandelbrot((60, 40), (-2, -1, 1, 1), 50).save("new/no_lesion.png")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTModel(transformers.ViTConfig(**sizes, image_size=32, patch_size=8)).save_pretrained("hub")
    processor = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    Path("hub/preprocessor_config.json").write_text(json.dumps(processor))
    Path("recipe.toml").write_text(RECIPE)
    Path("settings.json").write_text(json.dumps(SETTINGS))


def write_other_inputs():
    """A second camera, for a second source and for adapting; modalities and metadata; and embeddings."""
    write_synthetic(Path("clinic"), lesions=50, seed=2, size=32, prefix="clinic_")
    table = pd.read_csv("labels.csv")
    number = table.lesion_id.str[-5:].astype(int)
    table = table.assign(age=30 + number % 40, sex=np.where(number % 2, "female", "male"))
    table.assign(kind=np.where((table.index + number) % 2, "near", "deep")).to_csv("cases.csv", index=False)
    blocks = {"home": "", "away": "clinic/"}
    text = "[[sources]]\nname = '{}'\nimages = '{}images'\nlabels = '{}labels.csv'\n"
    Path("sources.toml").write_text("".join(text.format(name, place, place) for name, place in blocks.items()))
    for images, out in (("images", "embeddings.npz"), ("new", "new.npz")):
        dermtail.embed("frozen", images, out=out)


def write_models():
    results = {name: train(name, out=name) for name in ("frozen", "fine-tuned", "top-blocks")}
    results["fused"] = dermtail.fuse(["frozen", "top-blocks"], out="fused", rule="af")
    write_other_inputs()
    small = {"recipe": "recipe.toml", "settings": SETTINGS["frozen"] | {"method": "lf-lc"}}
    cases = {"per": "lesion", "modality": "kind", "metadata": ["age", "sex"]}
    results["lesions"] = dermtail.train("images", "cases.csv", out="lesions", **small, **cases)
    results["sources"] = dermtail.train("sources.toml", out="sources", **small)
    results["embedded"] = dermtail.train("embeddings.npz", "labels.csv", out="embedded", settings={"folds": 2})
    results["adapted"] = dermtail.adapt("frozen", "clinic/images", "clinic/labels.csv", out="adapted")
    Path("tables").mkdir()
    for file in Path("frozen").glob("members/*/held_out.csv"):
        shutil.copy(file, f"tables/{file.parent.name}.csv")
    results["of-tables"] = dermtail.fuse("tables", "labels.csv", out="of-tables")
    Path("results.json").write_text(json.dumps({name: each.to_dict() for name, each in results.items()}))
    inputs = {"lesions": "images", "embedded": "new.npz", "of-tables": "tables"}
    for name in results:
        table = "cases.csv" if name == "lesions" else ()
        dermtail.predict(name, inputs.get(name, "new"), cases=table, coverage=0.8, out=f"{name}.csv")
    for report in Path().glob("*/report.html"):
        report.write_text("")  # Nothing reads a report, and they would be most of the archive.


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(sys.argv[1])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        os.environ["DERMTAIL_CACHE"] = cache
        write_inputs()
        write_models()
        shutil.make_archive(str(archive), "zip")
