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
    "stopped": {"ema_decay": 0.5},
}


def stop(step):
    if step.task == "Training" and step.done > 3:
        raise KeyboardInterrupt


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


def write_models():
    models = ["frozen", "fine-tuned", "top-blocks"]
    results = {name: train(name, out=name).to_dict() for name in models}
    results["fused"] = dermtail.fuse(["frozen", "top-blocks"], out="fused", rule="af").to_dict()
    Path("results.json").write_text(json.dumps(results))
    for name in results:
        dermtail.predict(name, "new", coverage=0.8, out=f"{name}.csv")
    train("stopped", out="unstopped")
    with contextlib.suppress(KeyboardInterrupt):
        train("stopped", out="stopped", progress=stop)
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
