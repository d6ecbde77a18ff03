"""How often `predict`'s test of a batch fires: on HAM10000's test set at many prevalences, and on MILK10k.

Images are drawn with replacement, and copies count once, as in `predict`. They are embedded once, for all the draws.
"""

import numpy as np
import pandas as pd

import dermtail
from benchmarks.runner import row

QUICK = {"draws": 1, "sizes": (40,)}


def fired(model, embeddings, table, mixes, size, draws):
    """``mixes`` draws each batch's class shares; ``None`` is the images' own."""
    rng, classes, found = np.random.default_rng(0), pd.factorize(table.label, sort=True)[0], []
    for _ in range(draws):
        chances = None if mixes is None else (mixes(rng, classes.max() + 1) / np.bincount(classes))[classes]
        batch = np.unique(rng.choice(len(table), size if mixes else min(size, len(table)), bool(mixes), chances))
        found.append(model.predict(embeddings.loc[table.image.iloc[batch]].reset_index()).shifted)
    tested = pd.Series(found).dropna().astype(bool)
    return size, len(tested), f"{tested.mean():.1%}"


def main(run, draws=500, sizes=(20, 50, 100, 500)):
    folder, ham, milk = run.embedded()
    model = dermtail.load(folder)
    row("Batch", "Images", "Draws tested", "Fired")
    for name, file, table in (("HAM10000", ham, run.ham_rows("test")), ("MILK10k", milk, run.milk_table().head(1000))):
        with np.load(file) as stored:
            embeddings = pd.DataFrame(stored["embedding"], pd.Index(stored["image"], name="image")).add_prefix("f")
        batches = [("own mix", None, size) for size in sizes]
        batches.append(("even mix", lambda rng, m: np.full(m, 1 / m), 100))
        batches.append(("random mixes", lambda rng, m: rng.dirichlet(np.full(m, 0.5)), 100))
        for at, each in enumerate(sorted(set(table.label))):
            batches.append((f"90% {each}", lambda rng, m, at=at: 0.9 * np.eye(m)[at] + 0.1 / m, 100))
        for title, mixes, size in batches:
            row(f"{name}, {title}", *fired(model, embeddings, table, mixes, size, draws))
