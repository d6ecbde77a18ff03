"""How often a model warns: of sample photographs, documents and blank frames, and of folders of real lesions.

    python benchmarks/unfamiliar.py MODEL [HAM10000_FOLDER [OTHER_FOLDER ...]]

Of HAM10000, the images in the model's test part are taken.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

import dermtail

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
        "Scenes and objects": with_quarters([*map(sample, SCENES), *map(Image.fromarray, load_sample_images().images)]),
        "Textures": with_quarters(map(sample, TEXTURES)),
        "Documents": with_quarters([sample("page"), sample("text"), *map(typed_page, (14, 20, 32))]),
        "Blank frames": blanks(),
        "Other medical images": with_quarters(map(sample, MEDICAL)),
    }


if __name__ == "__main__":
    model, sets = dermtail.load(sys.argv[1]), kinds()
    for ham in sys.argv[2:3]:
        sets["The test part"] = [Path(ham, f"images/{each}.jpg") for each in pd.read_csv(model.path / "test.csv").image]
    for kind, images in (sets | {folder: folder for folder in sys.argv[3:]}).items():
        predictions = model.predict(images)
        print(f"| {kind} | {len(predictions):,} | {len(predictions.unfamiliar())} |", flush=True)
