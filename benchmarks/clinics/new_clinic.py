"""How often `predict`'s test of a batch fires: on HAM10000's test set at many prevalences, and on MILK10k.

Images are drawn with replacement, and copies count once, as in `predict`. They are embedded once, for all the draws.
"""

import numpy as np
import pandas as pd
import torch

from benchmarks.runner import row
from dermtail.explain.image_check import ImageCheck
from dermtail.explain.shift import LEAST_IMAGES

QUICK = {"draws": 2, "sizes": (20,)}


def fired(reference, points, labels, mixes, size, draws):
    """``mixes`` draws each batch's class shares; ``None`` is the images' own mix."""
    rng, classes, shifts = np.random.default_rng(0), pd.factorize(labels, sort=True)[0], []
    for _ in range(draws):
        chances = None if mixes is None else (mixes(rng, classes.max() + 1) / np.bincount(classes))[classes]
        batch = np.unique(rng.choice(len(points), size if mixes else min(size, len(points)), bool(mixes), chances))
        if len(batch) >= LEAST_IMAGES:
            shifts.append(reference.shift(points[batch]))
    if not shifts:
        return size, 0, "", ""
    low, high = np.percentile(shifts, [5, 95])
    return size, len(shifts), f"{np.mean(np.array(shifts) > 1):.1%}", f"{low:.2f} to {high:.2f}"


def main(run, draws=500, sizes=(20, 50, 100, 500)):
    model, ham, milk = run.embedded()
    check = ImageCheck.load(min(model.glob("members/*/*/familiarity.safetensors")))
    tested = run.ham_rows("test")
    row("Batch", "Images", "Draws tested", "Fired", "Statistic, 5% to 95%")
    for name, file, table in (("HAM10000", ham, tested), ("MILK10k", milk, run.milk_table().head(1000))):
        with np.load(file) as stored:
            features = stored["embedding"][pd.Index(stored["image"]).get_indexer(table.image)]
        points = check.features.coordinates(torch.from_numpy(features)).numpy()
        batches = [("own prevalence", None, size) for size in sizes]
        batches.append(("even mix", lambda rng, m: np.full(m, 1 / m), 100))
        batches.append(("random mixes", lambda rng, m: rng.dirichlet(np.full(m, 0.5)), 100))
        for at, each in enumerate(sorted(set(table.label))):
            batches.append((f"90% {each}", lambda rng, m, at=at: 0.9 * np.eye(m)[at] + 0.1 / m, 100))
        for title, mixes, size in batches:
            row(f"{name}, {title}", *fired(check.reference, points, table.label, mixes, size, draws))
