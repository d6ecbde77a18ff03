"""Cross-validated accuracy against processor time, for the recipes and for a plain timm script given the same times.

    python benchmarks/accuracy_by_time.py HAM10000_FOLDER OUT_FOLDER [recipes|timm|plot ...]

It runs on the sample of ingredients.py, in the same five folds for all. Finished points are kept, so a stopped run goes
on. Every recipe starts from an empty cache but `best`, which takes the features of `quick` and is charged for them.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ingredients import rows_of
from matplotlib import pyplot
from matplotlib.ticker import NullFormatter
from plain_timm import cross_validate

import dermtail
from dermtail.allocator import keep_freed_memory

RECIPES = ("draft", "quick", "best")


def timed_training(data, out, recipe, cache, name):
    os.environ["DERMTAIL_CACHE"] = str(out / f"cache-{cache}")
    settings, start = {"split_shares": [1, 0, 0]}, time.process_time()
    dermtail.train(
        data / "images", out / "labels.csv", recipe=recipe, settings=settings, out=out / name, overwrite=True
    )
    return time.process_time() - start


def keep(out, name, seconds, predictions):
    scores = dermtail.evaluate(predictions, out / "labels.csv")
    point = {"minutes": seconds / 60, "auroc": scores.auroc.value, **vars(scores.balanced_accuracy)}
    (out / f"{name}.json").write_text(json.dumps(point))
    print(name, point, flush=True)


def point(out, name):
    return json.loads((out / f"{name}.json").read_text())


def recipes(data, out):
    for recipe in RECIPES:
        if (out / f"{recipe}.json").exists():
            continue
        seconds = 0
        if recipe == "best":
            seconds = 60 * point(out, "quick")["minutes"] - timed_training(data, out, "quick", "quick", "again")
        else:
            shutil.rmtree(out / f"cache-{recipe}", ignore_errors=True)
        seconds += timed_training(data, out, recipe, "quick" if recipe == "best" else recipe, recipe)
        keep(out, recipe, seconds, out / recipe / "val.csv")


def timm(data, out):
    seen = pd.read_csv(out / "draft/seen.csv")
    classes, targets = np.unique(seen.label, return_inverse=True)
    folds = [(np.flatnonzero(seen.fold != at), np.flatnonzero(seen.fold == at)) for at in sorted(set(seen.fold))]
    files = [data / f"images/{image}.jpg" for image in seen.image]
    for recipe in RECIPES:
        if not (out / f"timm-{recipe}.json").exists():
            start = time.process_time()
            probabilities = cross_validate(files, targets, folds, 60 * point(out, recipe)["minutes"])
            pd.DataFrame(probabilities, seen.image, classes).to_csv(file := out / f"timm-{recipe}.csv")
            keep(out, f"timm-{recipe}", time.process_time() - start, file)


def plot(data, out):
    figure, axes = pyplot.subplots(figsize=(6, 3.8), layout="constrained")
    lines = {"dermtail's recipes": ("", "o", "#005e96"), "A plain timm script: ConvNeXt-T": ("timm-", "s", "#c05600")}
    for label, (prefix, marker, colour) in lines.items():
        points = pd.DataFrame([point(out, prefix + recipe) for recipe in RECIPES])
        errors = [points.value - points.low, points.high - points.value]
        axes.errorbar(points.minutes, points.value, errors, marker=marker, color=colour, capsize=3, label=label)
    for recipe in RECIPES:
        own = point(out, recipe)
        axes.annotate(recipe, (own["minutes"], own["high"]), (0, 4), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Processor time for all five folds (minutes)", ylabel="Balanced accuracy")
    axes.set_xticks(ticks := [2, 5, 10, 20], map(str, ticks))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_title(f"Cross-validation on {len(pd.read_csv(out / 'labels.csv')):,} lesions of HAM10000", fontsize=10)
    axes.margins(0.08, 0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(out / "accuracy-by-time.png", dpi=160)


if __name__ == "__main__":
    keep_freed_memory()
    images, folder = Path(sys.argv[1]), Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    rows_of(images, "sample").to_csv(folder / "labels.csv", index=False)
    for step in sys.argv[3:] or ("recipes", "timm", "plot"):
        {"recipes": recipes, "timm": timm, "plot": plot}[step](images, folder)
