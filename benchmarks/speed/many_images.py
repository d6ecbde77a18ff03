"""Time and peak memory of `split` and `audit`, on synthetic images of 224 pixels.

Each step is a process of its own, with an empty cache. Linux.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.data.tables.table import write_table

QUICK = {"sizes": (12,)}


def write_images(folder, n):
    """Blotches at three scales, with a long tail of seven classes and two images a lesion."""
    (folder / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for at in range(n):
        grids = (Image.fromarray(rng.standard_normal((side, side), np.float32)) for side in (5, 14, 56))
        shade = sum(np.asarray(grid.resize((224, 224), Image.Resampling.BICUBIC)) for grid in grids)
        bands = [Image.fromarray(np.clip(mean + 15 * shade, 0, 255).astype(np.uint8)) for mean in (170, 130, 110)]
        Image.merge("RGB", bands).save(folder / "images" / f"synthetic_{at}.jpg")
    classes = np.minimum(rng.geometric(0.5, n), 7) if n > 1000 else np.arange(n) % 2
    rows = ((f"synthetic_{at}", f"lesion_{at // 2}", f"synthetic-{classes[at // 2]}") for at in range(n))
    write_table(folder / "labels.csv", ("image", "lesion_id", "label"), rows)


def main(run, sizes=(10_000,), steps=("split", "audit")):
    for n in sizes:
        with tempfile.TemporaryDirectory(dir=run.out) as scratch:
            write_images(folder := Path(scratch), n)
            data = [folder / "images", "--labels", folder / "labels.csv"]
            for step in steps:
                usage = run.command(step, *data, "--out", folder / step, cache=folder / f"{step}-cache")
                print(f"{n:,} images, {step}: {usage}", flush=True)
