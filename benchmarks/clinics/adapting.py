"""`dermtail adapt` from a HAM10000 model to MILK10k's dermoscopic images: what it gains, and how long it takes.

Each draw takes lesions at random, at the clinic's own prevalence, and the adapted model is scored on all the others.
The images are embedded once, for all the draws. `--time MODEL` instead times `predict` and `adapt` from empty caches.
"""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

import dermtail
from dermtail.evaluation.metrics import calibration_error, confidence_bins

QUICK = {"sizes": (28,), "draws": 1}
ENOUGH = 9


def by_class_error(probabilities, targets):
    """Each class's gap between its probability and its frequency, over ten bins, averaged over the classes."""
    gaps = probabilities - np.eye(probabilities.shape[1])[targets]
    sums = [np.bincount(confidence_bins(own), gap) for own, gap in zip(probabilities.T, gaps.T, strict=True)]
    return np.mean([abs(each).sum() / len(targets) for each in sums])


def figures(model, embeddings, rest):
    table = dermtail.predict(model, embeddings, cost="balanced", coverage=0.9)
    table = table.take(pd.Index(table.ids).get_indexer(rest.image))
    targets = rest.label.map(table.classes.index).to_numpy()
    found = recall_score(targets, table.calls(), labels=range(len(table.classes)), average=None, zero_division=np.nan)
    row = {"balanced accuracy": found.mean(), "calibration error": calibration_error(table.probabilities, targets)}
    row["calibration error by class"] = by_class_error(table.probabilities, targets)
    row["set size"] = table.sets.sum(axis=1).mean()
    for at, name in enumerate(table.classes):
        row |= {f"sensitivity {name}": found[at], f"coverage {name}": pd.Series(table.sets[targets == at, at]).mean()}
    return row


def gains(run, table, sizes, draws):
    model, _, embeddings = run.embedded()
    before = figures(model, embeddings, table)
    columns = {"Before": pd.Series(before)}
    for size in sizes:
        rows, ways = [], Counter()
        for draw in range(draws):
            local = table.sample(size, random_state=1000 * size + draw)
            result = dermtail.adapt(model, embeddings, local.drop(columns="file"), out=run.out / "new", overwrite=True)
            row, counts = figures(result.model, embeddings, table.drop(local.index)), local.label.value_counts()
            for name in set(table.label):
                if counts.get(name, 0) < ENOUGH:  # Such a class is in every set.
                    row[f"coverage {name}"] = np.nan
            row["gain"] = row["balanced accuracy"] - before["balanced accuracy"]
            row["gain in its own report"] = result.differences.balanced_accuracy.value
            rows.append(row)
            ways[result.way] += 1
        found = pd.DataFrame(rows)
        spread = {
            "gain: standard error": found.gain.sem(),
            "least gain": found.gain.min(),
            "most gain": found.gain.max(),
        }
        columns[size] = pd.concat([found.mean(), pd.Series(spread), pd.Series(ways)])
        print(pd.DataFrame(columns).round(3).to_string(), flush=True)


def times(run, model, table, sizes):
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            local, work = table.sample(size, random_state=size), Path(scratch)
            local.drop(columns="file").to_csv(work / "local.csv", index=False)
            commands = {
                "predict": [*local.file, "--out", work / "predictions.csv"],
                "adapt": [run.milk / "images", "--labels", work / "local.csv", "--out", work / "model"],
            }
            for name, arguments in commands.items():
                print(f"{size} images, {name}: {run.command(name, model, *arguments, cache=work / name)}", flush=True)


def main(run, sizes=(50, 200, 500), draws=10, time=""):
    if time:
        times(run, run.model(time), run.milk_table(), sizes)
    else:
        gains(run, run.milk_table(), sizes, draws)
