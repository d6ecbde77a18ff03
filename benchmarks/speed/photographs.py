"""Synthetic JPEG files of HAM10000's size, 600 × 450, with enough grain to be as slow to decode as photographs."""

import numpy as np
from PIL import Image

from dermtail.data.tables.table import write_table

CLASSES = 7


def write_photographs(folder, train, held_out, small):
    """Writes ``images/``, and their table, which has a column ``split``. Quick mode has ``small`` images."""
    (folder / "images").mkdir(parents=True)
    rng, rows = np.random.default_rng(0), []
    width, height = (24, 18) if small else (600, 450)
    grain = rng.integers(-6, 7, (height, width, 3))
    for at, part in enumerate(["train"] * train + ["val"] * held_out):
        blotches = Image.fromarray(rng.integers(60, 220, (9, 12, 3), np.uint8)).resize((width, height))
        Image.fromarray((blotches + grain).astype(np.uint8)).save(folder / "images" / f"{at}.jpg", quality=95)
        rows.append((at, f"lesion_{at}", f"synthetic-{at % CLASSES}", part))
    write_table(folder / "labels.csv", ("image", "lesion_id", "label", "split"), rows)
