"""How often a model warns: of sample photographs, documents and blank frames, and of real lesions.

Of HAM10000, the images in the model's test set are taken.
"""

from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

import dermtail
from benchmarks.runner import records, row

QUICK = {"most": 1}
SCENES = ("astronaut", "camera", "chelsea", "coffee", "rocket", "coins", "clock", "horse", "logo", "colorwheel")
TEXTURES = ("brick", "grass", "gravel", "moon", "hubble_deep_field", "checkerboard")
MEDICAL = ("retina", "immunohistochemistry", "cell", "microaneurysms", "shepp_logan_phantom")


def sample(name):
    return Image.fromarray(skimage.util.img_as_ubyte(getattr(skimage.data, name)())).convert("RGB")


def with_quarters(images):
    for image in images:
        width, height = image.width // 2, image.height // 2
        yield image
        yield from (image.crop((x, y, x + width, y + height)) for x in (0, width) for y in (0, height))


def typed_page(size):
    page = Image.new("RGB", (900, 1200), "white")
    ImageDraw.Draw(page).multiline_text((60, 60), Path(__file__).read_text(encoding="utf-8"), "black", font_size=size)
    return page


def blanks():
    """Synthetic: flat colours, skin's among them, each also with a sensor's noise."""
    rng = np.random.default_rng(0)
    for colour in [(0, 0, 0), (255, 255, 255), (128, 128, 128), (224, 178, 160), *rng.integers(0, 256, (8, 3))]:
        for noise in (0, 3):
            yield Image.fromarray(np.clip(rng.normal(colour, noise, (450, 600, 3)), 0, 255).astype(np.uint8))


def kinds():
    return {
        "Scenes and objects": with_quarters(
            chain(map(sample, SCENES), map(Image.fromarray, load_sample_images().images))
        ),
        "Textures": with_quarters(map(sample, TEXTURES)),
        "Documents": with_quarters([sample("page"), sample("text"), *map(typed_page, (14, 20, 32))]),
        "Blank frames": blanks(),
        "Other medical images": with_quarters(map(sample, MEDICAL)),
    }


def main(run, model="ham", most=10_000):
    model = dermtail.load(run.model(model))
    tested = [run.ham / f"images/{image}.jpg" for image in pd.read_csv(records(model.path) / "test.csv").image]
    row("Kind", "Images", "Marked")
    for kind, images in (kinds() | {"The test set": tested}).items():
        predictions = model.predict(list(islice(images, most)))
        row(kind, f"{len(predictions):,}", len(predictions.unfamiliar()))
