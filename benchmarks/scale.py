"""Time and peak memory of `split`, the pixel cache and `audit`, on synthetic images of 224 pixels.

    python benchmarks/scale.py WORK_FOLDER 10000 100000

Each size starts from an empty cache, and each step is a process of its own. 100,000 images need 30 GB of disk. Linux.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dermtail.data.tables.table import write_table

FILL_CACHE = """
import sys
from pathlib import Path
from dermtail.data.cache import cached_pixels
from dermtail.data.images.files import content_hash
from dermtail.data.images.preprocessing import Preprocessing
from dermtail.progress import silent
paths = sorted(Path(sys.argv[1]).iterdir())
cached_pixels(paths, [content_hash(path) for path in paths], Preprocessing(224, "gray-world"), silent)
"""


def write_images(folder, n):
    """Blotches at three scales, with a long tail of seven classes and two images a lesion."""
    (folder / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for at in range(n):
        grids = (Image.fromarray(rng.standard_normal((side, side), np.float32)) for side in (5, 14, 56))
        shade = sum(np.asarray(grid.resize((224, 224), Image.Resampling.BICUBIC)) for grid in grids)
        bands = [Image.fromarray(np.clip(mean + 15 * shade, 0, 255).astype(np.uint8)) for mean in (170, 130, 110)]
        Image.merge("RGB", bands).save(folder / "images" / f"synthetic_{at}.jpg")
    classes = np.minimum(rng.geometric(0.5, n), 7)
    rows = ((f"synthetic_{at}", f"lesion_{at // 2}", f"synthetic-{classes[at // 2]}") for at in range(n))
    write_table(folder / "labels.csv", ("image", "lesion_id", "label"), rows)


def measure(folder, arguments):
    environment, start = os.environ | {"DERMTAIL_CACHE": str(folder / "cache")}, time.perf_counter()
    run = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit("The run failed.")
    processor = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start:.0f} s, {processor:.0f} s of processor, {usage.ru_maxrss / 2**20:.2f} GiB"


def main(work, sizes):
    for n in sizes:
        write_images(folder := work / str(n), n)
        data = [folder / "images", "--labels", folder / "labels.csv"]
        for step, arguments in {
            "split": ["-m", "dermtail", "split", *data, "--out", folder / "split.csv"],
            "cache": ["-c", FILL_CACHE, folder / "images"],
            "audit": ["-m", "dermtail", "audit", *data, "--split", folder / "split.csv", "--out", folder / "audit"],
        }.items():
            print(f"{n:,} images, {step}: {measure(folder, arguments)}", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), map(int, sys.argv[2:]))
