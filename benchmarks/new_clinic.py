"""How often `predict`'s test of a batch fires: on HAM10000's test part at many class mixes, and on MILK10k.

    python benchmarks/new_clinic.py HAM_MODEL HAM10000_FOLDER MILK10K_FOLDER

Images are drawn with replacement, and copies count once, as in `predict`. Their features come from the cache.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from adapting import dermoscopic

from dermtail.data.scan import scan_images
from dermtail.explain.shift import LEAST_IMAGES
from dermtail.model.ensemble import load_ensemble
from dermtail.model.folder import ModelFolder
from dermtail.networks.runtime import choose_runtime
from dermtail.progress import silent
from dermtail.training.features import cached_features

DRAWS = 500


def places(encoder, check, files):
    hashes = scan_images(files, silent)[0].hashes
    (cached,) = cached_features(encoder, files, hashes, 1, choose_runtime(), silent)
    return check.features.coordinates(torch.from_numpy(cached.take(np.arange(len(files))))).numpy()


def row(title, reference, points, labels, mixes, size=100):
    """``mixes`` draws each batch's class shares; ``None`` is the images' own mix."""
    rng, classes, shifts = np.random.default_rng(0), pd.factorize(labels, sort=True)[0], []
    for _ in range(DRAWS):
        chances = None if mixes is None else (mixes(rng, classes.max() + 1) / np.bincount(classes))[classes]
        batch = np.unique(rng.choice(len(points), size, replace=mixes is not None, p=chances))
        if len(batch) >= LEAST_IMAGES:
            shifts.append(reference.shift(points[batch]))
    low, high = np.percentile(shifts, [5, 95])
    print(f"| {title} | {size} | {len(shifts)} | {np.mean(np.array(shifts) > 1):.1%} | {low:.2f} to {high:.2f} |")


if __name__ == "__main__":
    model, ham, milk = map(Path, sys.argv[1:])
    folder = ModelFolder(model)
    ((encoder, check),) = load_ensemble(model, folder.manifest.members, len(folder.classes)).checks().values()
    tested = pd.read_csv(model / "seen.csv").query("split == 'test'")
    foreign = dermoscopic(milk, folder.classes).head(1000)
    sets = {
        "HAM10000": ([ham / f"images/{image}.jpg" for image in tested.image], tested.label),
        "MILK10k": ([milk / f"images/{image}.jpg" for image in foreign.isic_id], foreign.label),
    }
    print("| Batch | Images | Draws tested | Fired | Statistic, 5% to 95% |")
    for name, (files, labels) in sets.items():
        given = (check.reference, places(encoder, check, files), labels)
        for size in (20, 50, 100, 500):
            row(f"{name}, own mix", *given, None, size)
        row(f"{name}, even mix", *given, lambda rng, m: np.full(m, 1 / m))
        row(f"{name}, random mixes", *given, lambda rng, m: rng.dirichlet(np.full(m, 0.5)))
        for at, each in enumerate(sorted(set(labels))):
            row(f"{name}, 90% {each}", *given, lambda rng, m, at=at: 0.9 * np.eye(m)[at] + 0.1 / m)
