"""Cross-validated accuracy against processor time, for the recipes and for a plain timm script given the same times.

It runs on the sample of ingredients.py, in the same five folds for all. Finished points are kept, so a stopped run goes
on. Every recipe starts from an empty cache but `best`, which takes the features of `quick` and is charged for them.
"""

import json
import shutil
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

import dermtail
from benchmarks.accuracy.ingredients import rows_of
from benchmarks.accuracy.plain_timm import cross_validate
from benchmarks.runner import records

RECIPES = ("draft", "quick", "best")


def train(images, out, name, recipe, settings):
    start = time.process_time()
    dermtail.train(images, out / "labels.csv", recipe=recipe, settings=settings, out=out / name, overwrite=True)
    return time.process_time() - start


def timed_training(run, out, recipe, cache, name):
    settings = run.settings(split_shares=[1, 0, 0])
    return run.apart(train, run.ham / "images", out, name, recipe, settings, cache=out / f"cache-{cache}").result


def keep(out, name, seconds, predictions):
    scores = dermtail.evaluate(predictions, out / "labels.csv")
    point = {"minutes": seconds / 60, "auroc": scores.auroc.value, **vars(scores.balanced_accuracy)}
    (out / f"{name}.json").write_text(json.dumps(point))
    print(name, point, flush=True)


def point(out, name):
    return json.loads((out / f"{name}.json").read_text())


def recipes(run, out):
    for recipe in RECIPES:
        if (out / f"{recipe}.json").exists():
            continue
        seconds = 0
        if recipe == "best":
            seconds = 60 * point(out, "quick")["minutes"] - timed_training(run, out, "quick", "quick", "again")
        else:
            shutil.rmtree(out / f"cache-{recipe}", ignore_errors=True)
        seconds += timed_training(run, out, recipe, "quick" if recipe == "best" else recipe, recipe)
        keep(out, recipe, seconds, records(out / recipe) / "val.csv")


def timm(run, out):
    seen = pd.read_csv(records(out / "draft") / "seen.csv")
    classes, targets = np.unique(seen.label, return_inverse=True)
    folds = [(np.flatnonzero(seen.fold != at), np.flatnonzero(seen.fold == at)) for at in sorted(set(seen.fold))]
    files = [run.ham / f"images/{image}.jpg" for image in seen.image]
    for recipe in RECIPES:
        if not (out / f"timm-{recipe}.json").exists():
            start = time.process_time()
            budget = (0.05, "test_resnet", 16, False) if run.quick else (60 * point(out, recipe)["minutes"],)
            probabilities = cross_validate(files, targets, folds, *budget)
            pd.DataFrame(probabilities, seen.image, classes).to_csv(file := out / f"timm-{recipe}.csv")
            keep(out, f"timm-{recipe}", time.process_time() - start, file)


def plot(run, out):
    axes = (figure := Figure(figsize=(6, 3.8), layout="constrained")).subplots()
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


def main(run, steps=("recipes", "timm", "plot")):
    rows_of(run, "sample").to_csv(run.out / "labels.csv", index=False)
    for step in steps:
        {"recipes": recipes, "timm": timm, "plot": plot}[step](run, run.out)
