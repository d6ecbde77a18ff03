"""`dermtail adapt` from a HAM10000 model to MILK10k's dermoscopic images: what it gains, and how long it takes.

    python benchmarks/adapting.py HAM_MODEL MILK10K_FOLDER WORK_FOLDER [--time]

Each draw takes lesions at random, at the clinic's own class mix, and the adapted folder is scored on all the others.
Their features come from the cache. `--time` instead runs both commands on 200 and 500 images, from empty caches.
"""

import logging
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

import dermtail
from dermtail.adaptation.heads import LocalHeads
from dermtail.adaptation.local_cases import local_images
from dermtail.data.labels.options import Reading
from dermtail.data.preparation import DataOptions
from dermtail.evaluation.metrics import calibration_error, confidence_bins
from dermtail.model.folder import ModelFolder
from dermtail.model.options import DecisionOptions, decision_rules
from dermtail.pipeline import model_report
from dermtail.progress import silent

SIZES, DRAWS, ENOUGH = (50, 200, 500), 10, 9


def dermoscopic(milk, classes):
    """One row a lesion, for the model's classes."""
    truth = pd.read_csv(milk / "MILK10k_Training_GroundTruth.csv", index_col="lesion_id").idxmax(axis=1).str.lower()
    table = pd.read_csv(milk / "MILK10k_Training_Metadata.csv").query("image_type == 'dermoscopic'")
    table = table.assign(label=table.lesion_id.map(truth))[["isic_id", "lesion_id", "label"]]
    return table[table.label.isin(classes)]


def by_class_error(probabilities, targets):
    """Each class's gap between its probability and its frequency, over ten bins, averaged over the classes."""
    gaps = probabilities - np.eye(probabilities.shape[1])[targets]
    sums = [np.bincount(confidence_bins(own), gap) for own, gap in zip(probabilities.T, gaps.T, strict=True)]
    return np.mean([abs(each).sum() / len(targets) for each in sums])


def figures(model, everything, local):
    """On the lesions that are not ``local``, with the folder's own heads, fusion and sets."""
    folder = ModelFolder(model)
    probabilities = folder.manifest.fusion.probabilities(LocalHeads(folder, everything, silent).unchanged)
    (rule,) = decision_rules(folder, DecisionOptions(coverage=0.9))
    rest = ~np.isin(everything.labels.ids, local.isic_id)
    table, targets = rule.tabulate([""] * rest.sum(), probabilities[rest]), everything.labels.targets[rest]
    found = recall_score(targets, table.calls(), average=None)
    row = {"balanced accuracy": found.mean(), "calibration error": calibration_error(table.probabilities, targets)}
    row["calibration error by class"] = by_class_error(table.probabilities, targets)
    row["set size"] = table.sets.sum(axis=1).mean()
    for at, name in enumerate(folder.classes):
        row |= {f"sensitivity {name}": found[at], f"coverage {name}": table.sets[targets == at, at].mean()}
    return row


def gains(model, milk, work, table):
    table.to_csv(work / "all.csv", index=False)
    data = DataOptions(milk / "images", [work / "all.csv"], Reading())
    everything = local_images(ModelFolder(model), data, silent)
    before = figures(model, everything, table.head(0))
    columns = {"Before": pd.Series(before)}
    for size in SIZES:
        rows, ways = [], Counter()
        for draw in range(DRAWS):
            local = table.sample(size, random_state=1000 * size + draw)
            local.to_csv(work / "local.csv", index=False)
            result = dermtail.adapt(model, milk / "images", work / "local.csv", out=work / "new", overwrite=True)
            row, counts = figures(result.model, everything, local), local.label.value_counts()
            for name in everything.labels.classes:
                if counts.get(name, 0) < ENOUGH:  # Such a class is in every set.
                    row[f"coverage {name}"] = np.nan
            row["gain"] = row["balanced accuracy"] - before["balanced accuracy"]
            row["gain in its own report"] = result.differences.balanced_accuracy.value
            rows.append(row)
            ways[result.way] += 1
        draws = pd.DataFrame(rows)
        spread = {
            "gain: standard error": draws.gain.sem(),
            "least gain": draws.gain.min(),
            "most gain": draws.gain.max(),
        }
        columns[size] = pd.concat([draws.mean(), pd.Series(spread), pd.Series(ways)])
        print(pd.DataFrame(columns).round(3).to_string(), flush=True)


def times(model, milk, work, table):
    for size in SIZES[1:]:
        local, seconds = table.sample(size, random_state=size), {}
        local.to_csv(work / "local.csv", index=False)
        (images := work / f"images-{size}").mkdir()
        for image in local.isic_id:
            shutil.copyfile(milk / f"images/{image}.jpg", images / f"{image}.jpg")
        commands = {
            "predict": ["--out", work / f"{size}.csv"],
            "adapt": ["--labels", work / "local.csv", "--out", work / str(size)],
        }
        for name, options in commands.items():
            start, environment = time.perf_counter(), os.environ | {"DERMTAIL_CACHE": str(work / f"cache-{size}")}
            command = [sys.executable, "-m", "dermtail", name, model, images, *options]
            subprocess.run(command, env=environment, check=True, capture_output=True)
            seconds[name] = time.perf_counter() - start
        print(size, "images:", ", ".join(f"{name} {each:.0f} s" for name, each in seconds.items()), flush=True)


if __name__ == "__main__":
    model, milk, work = map(Path, sys.argv[1:4])
    work.mkdir(parents=True)
    logging.getLogger("dermtail").setLevel(logging.ERROR)
    with mock.patch.object(model_report, "write_comparison"):  # The draws' pages are never read.
        (times if "--time" in sys.argv else gains)(model, milk, work, dermoscopic(milk, dermtail.load(model).classes))
