"""Time, peak memory and disk of the commands, on many synthetic images.

Each step is a process of its own, with an empty cache. `train` has a tiny frozen backbone, and `predict`, `embed` and
`evaluate` need its model. `heads` trains on a file of random embeddings, 768 wide. Linux.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.runner import TINY, TINY_BACKBONE, flags
from dermtail.data.tables.table import write_table
from dermtail.files import in_units, size_of

QUICK = {"sizes": (12,), "steps": ("split", "audit")}
STEPS = ("audit", "train", "predict", "embed", "evaluate", "heads")


def write_images(folder, n, size):
    """Blotches at three scales, with a long tail of seven classes and two images a lesion. Size 0: only labels."""
    (folder / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for at in range(n if size else 0):
        grids = (Image.fromarray(rng.standard_normal((side, side), np.float32)) for side in (5, 14, 56))
        shade = sum(np.asarray(grid.resize((size, size), Image.Resampling.BICUBIC)) for grid in grids)
        bands = [Image.fromarray(np.clip(mean + 15 * shade, 0, 255).astype(np.uint8)) for mean in (170, 130, 110)]
        Image.merge("RGB", bands).save(folder / "images" / f"synthetic_{at}.jpg")
    classes = np.minimum(rng.geometric(0.5, n), 7) if n > 1000 else np.arange(n) % 2
    rows = ((f"synthetic_{at}", f"lesion_{at // 2}", f"synthetic-{classes[at // 2]}") for at in range(n))
    write_table(folder / "labels.csv", ("image", "lesion_id", "label"), rows)


def note_size(folder, sizes, _):
    sizes.append(size_of(folder))


def write_embeddings(file, n):
    values = np.random.default_rng(0).standard_normal((n, 768), np.float32)
    np.savez(file, image=[f"synthetic_{at}" for at in range(n)], embedding=values)
    print(f"{file.name}: {file.stat().st_size / 2**30:.2f} GiB")


def main(run, sizes=(40_000, 400_000), steps=STEPS, side=64, backbone="none"):
    for n in sizes:
        with tempfile.TemporaryDirectory(dir=run.out) as scratch:
            write_images(folder := Path(scratch), n, side if set(steps) != {"heads"} else 0)
            images, labels, model = folder / "images", ["--labels", folder / "labels.csv"], folder / "train"
            heads = {key: value for key, value in TINY.items() if key not in TINY_BACKBONE}
            commands = {
                "split": ["split", images, *labels, "--out", folder / "split"],
                "audit": ["audit", images, *labels, "--backbone", backbone, "--out", folder / "audit"],
                "train": ["train", images, *labels, "--recipe", "quick", *flags(TINY), "--out", model],
                "predict": ["predict", model, images, "--out", folder / "predict.csv"],
                "embed": ["embed", model, images, "--out", folder / "embed.npz"],
                "evaluate": ["evaluate", folder / "all.csv", "--truth", labels[1]],
                "heads": [
                    "train",
                    folder / "e.npz",
                    *labels,
                    "--recipe",
                    "quick",
                    *flags(heads),
                    "--out",
                    folder / "heads",
                ],
            }
            for step in steps:
                if step == "heads":
                    write_embeddings(folder / "e.npz", n)
                if step == "evaluate":  # Or it would leave out the images that the model trained on.
                    pd.read_csv(folder / "predict.csv").drop(columns="seen").to_csv(folder / "all.csv", index=False)
                cache, sizes_seen = folder / f"{step}-cache", [0]
                usage = run.command(*commands[step], cache=cache, watch=partial(note_size, cache, sizes_seen), every=10)
                disk = f"{in_units(size_of(cache))} of cache left, {in_units(max(*sizes_seen, size_of(cache)))} at most"
                print(f"{n:,} images, {step}: {usage}; {disk}", flush=True)
