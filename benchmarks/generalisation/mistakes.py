"""Why an arm of recipes.toml errs on MILK10k: by its decision rule, by pigment, or by the detail in the images."""

import numpy as np
import pandas as pd
from PIL import Image

import dermtail
from benchmarks.generalisation.recipes import arm_named, scores, trained
from benchmarks.runner import records, row
from benchmarks.stand_ins import CLASSES

QUICK = {"arm": "quick"}


def with_fitted_offsets(table):
    """Decide by an offset for each class, which a coordinate search fits to the table's own labels."""
    logits, truth = np.log(table[list(CLASSES)].to_numpy() + 1e-12), table.label.map(CLASSES.index).to_numpy()
    weights, offsets = 1 / np.bincount(truth)[truth], -logits.mean(axis=0)
    for step in np.tile(np.eye(len(CLASSES)), (10, 1)):
        trials = offsets + np.linspace(-4, 4, 161)[:, None] * step
        offsets = max(trials, key=lambda trial: weights @ ((logits + trial).argmax(axis=1) == truth))
    return table.assign(decision=np.array(CLASSES)[(logits + offsets).argmax(axis=1)])


def predicted_from_small_copies(run, model, milk):
    """HAM10000's copies came through 168 by 126 pixels, and so do these."""
    (folder := run.out / "enlarged").mkdir(exist_ok=True)
    for file in milk.file:
        with Image.open(file) as image:
            image.resize((168, 126)).resize(image.size).save(folder / f"{file.stem}.png")
    dermtail.predict(model, folder, out=run.out / "enlarged.csv")
    return milk.merge(pd.read_csv(run.out / "enlarged.csv"), on="image")


def show(title, table):
    found, figures = (table.decision == table.label).groupby(table.label).mean(), scores(table)
    sensitivities = (f"{found[name]:.0%}" for name in CLASSES)
    row(title, f"{figures['balanced_accuracy']:.3f}", f"{figures['macro_auroc']:.3f}", *sensitivities)


def main(run, arm="quick-seed-1"):
    model, milk, held_out = trained(run, arm), run.milk_table(), "milk" in arm_named(arm)["hold_out"]
    table = pd.read_csv(records(model) / ("test.csv" if held_out else "val.csv"))
    table = milk.merge(table.assign(image=table.image.str.removeprefix("milk/")), on="image")
    pigment = pd.read_csv(run.milk / "MILK10k_Training_Metadata.csv", index_col="isic_id").MONET_pigmented
    third = pd.cut(table.image.map(pigment).groupby(table.label).rank(pct=True), [0, 1 / 3, 2 / 3, 1], labels=False)
    row("", "Balanced accuracy", "Macro AUROC", *CLASSES)
    show("As they are", table)
    show("With fitted offsets", with_fitted_offsets(table))
    show("Least pigmented third", table[third == 0])
    show("Most pigmented third", table[third == 2])
    if held_out:
        show("Enlarged from 168 pixels", predicted_from_small_copies(run, model, milk))
